#include "shardkit/collectives/operation/signature.h"

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

namespace shardkit::internal {
namespace {

std::string OneField(absl::string_view text) {
  return absl::StrReplaceAll(text, {{"\n", "\\n"}, {"\t", "\\t"}});
}

}  // namespace

void Signature::Add(absl::string_view what, absl::string_view value) {
  Mix(what);
  Mix(value);
  if (wants_text()) Explain(what, value);
}

void Signature::Add(absl::string_view what, int64_t value) {
  Mix(what);
  Mix(static_cast<uint64_t>(value));
  if (wants_text()) Explain(what, absl::StrCat(value));
}

void Signature::Add(absl::string_view what, absl::Span<const int64_t> values) {
  Mix(what);
  Mix(values);
  if (wants_text()) {
    Explain(what, absl::StrCat("[", absl::StrJoin(values, ", "), "]"));
  }
}

void Signature::SetSubject(absl::string_view subject) {
  if (!wants_text()) return;
  subject_ = subject.empty() ? "" : absl::StrCat(" of ", OneField(subject));
}

void Signature::Mix(absl::Span<const int64_t> words) {
  Mix(words.size());
  for (const int64_t word : words) Mix(static_cast<uint64_t>(word));
}

void Signature::Mix(absl::string_view text) {
  Mix(text.size());
  uint64_t word = 0;
  for (; text.size() >= sizeof(word); text.remove_prefix(sizeof(word))) {
    std::memcpy(&word, text.data(), sizeof(word));
    Mix(word);
  }
  word = 0;
  for (const char c : text) word = word << 8 | static_cast<uint8_t>(c);
  if (!text.empty()) Mix(word);
}

void Signature::Explain(absl::string_view what, absl::string_view value) {
  absl::StrAppend(&text_, what, subject_, "\t", OneField(value), "\n");
}

std::string FirstDifference(int rank_a, absl::string_view text_a, int rank_b,
                            absl::string_view text_b) {
  using Fact = std::pair<absl::string_view, absl::string_view>;
  const std::vector<absl::string_view> a = absl::StrSplit(text_a, '\n');
  const std::vector<absl::string_view> b = absl::StrSplit(text_b, '\n');
  const auto [line_a, line_b] =
      std::mismatch(a.begin(), a.end(), b.begin(), b.end());
  if (line_a == a.end() || line_b == b.end()) {
    return absl::StrCat("ranks ", rank_a, " and ", rank_b,
                        " disagree on the arguments");
  }
  const Fact fact_a = absl::StrSplit(*line_a, '\t');
  const Fact fact_b = absl::StrSplit(*line_b, '\t');
  const bool same_topic = fact_a.first == fact_b.first;
  const auto claim = [&](int rank, const Fact& fact) {
    if (fact.first.empty()) return absl::StrCat("rank ", rank, " has no more");
    return absl::StrCat("rank ", rank, " has ", fact.second,
                        same_topic ? "" : " as ", same_topic ? "" : fact.first);
  };
  return absl::StrCat("ranks disagree on ",
                      same_topic ? fact_a.first : "the arguments", ": ",
                      claim(rank_a, fact_a), ", but ", claim(rank_b, fact_b));
}

}  // namespace shardkit::internal
