#include "shardkit/shard/mapping/pattern.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/text/quoting.h"

namespace shardkit::internal {

// First works out, from the end, where each slot can stop so that the rest of
// the pattern fits. The search then turns back only for a repeated placeholder,
// or one that `accept` refuses.
class NamePattern::Search {
 public:
  Search(const NamePattern& pattern, absl::string_view name, Accept accept)
      : pattern_(pattern),
        name_(name),
        accept_(accept),
        tries_left_(kSpareTries + pattern.slots_.size() * name.size()),
        can_stop_(pattern.slots_.size() * (name.size() + 1)) {
    // Whether the slot after the present one can start at each place.
    std::vector<bool> can_start(name.size() + 1);
    can_start.back() = true;
    for (size_t slot = pattern.slots_.size(); slot-- > 0;) {
      const std::string& next = pattern.literals_[slot + 1];
      for (size_t at = 0; at + next.size() <= name.size(); ++at) {
        can_stop_[Cell(slot, at)] = can_start[at + next.size()] &&
                                    !InsideCharacter(at) &&
                                    absl::StartsWith(name.substr(at), next);
      }
      can_start.back() = false;
      for (size_t at = name.size(); at-- > 0;) {
        can_start[at] = (name[at] != '.' || pattern.slots_[slot].takes_dots) &&
                        (can_stop_[Cell(slot, at + 1)] || can_start[at + 1]);
      }
    }
  }

  // Whether the slots from this one on match the name from `begin` on.
  bool From(size_t index, size_t begin) {
    if (index == pattern_.slots_.size()) return true;
    const Slot& slot = pattern_.slots_[index];
    absl::string_view& captured = texts_[slot.placeholder];
    size_t end = name_.size();
    if (!slot.takes_dots) end = std::min(end, name_.find('.', begin));
    for (; end > begin && !gave_up(); --end) {
      --tries_left_;
      if (!can_stop_[Cell(index, end)]) continue;
      const absl::string_view text = name_.substr(begin, end - begin);
      if (slot.repeats ? text != captured : !accept_(slot.placeholder, text)) {
        continue;
      }
      captured = text;
      if (From(index + 1, end + pattern_.literals_[index + 1].size())) {
        return true;
      }
    }
    return false;
  }

  bool gave_up() const { return tries_left_ == 0; }
  absl::string_view text(int placeholder) const { return texts_[placeholder]; }

 private:
  static constexpr size_t kSpareTries = 1 << 14;

  size_t Cell(size_t slot, size_t at) const {
    return slot * (name_.size() + 1) + at;
  }

  bool InsideCharacter(size_t at) const {
    return at < name_.size() && (name_[at] & 0xC0) == 0x80;
  }

  const NamePattern& pattern_;
  const absl::string_view name_;
  const Accept accept_;
  size_t tries_left_;
  std::vector<bool> can_stop_;
  std::array<absl::string_view, kMaxPlaceholders> texts_;
};

absl::StatusOr<NamePattern> NamePattern::Parse(
    absl::string_view text, std::vector<std::string>& placeholders) {
  const auto refuse = [&](const auto&... cause) {
    return Invalid("the name ", Quote(text), " ", cause...);
  };
  if (text.empty()) return refuse("is empty");
  if (text.size() > kMaxPatternBytes) {
    return refuse("is longer than ", kMaxPatternBytes, " bytes");
  }
  NamePattern pattern;
  for (absl::string_view rest = text; !rest.empty();) {
    const char c = rest.front();
    if ((c != '{' && c != '}') || (rest.size() > 1 && rest[1] == c)) {
      pattern.literals_.back() += c;
      rest.remove_prefix(c == '{' || c == '}' ? 2 : 1);
      continue;
    }
    const size_t close = rest.find('}');
    if (c == '}' || close == absl::string_view::npos) {
      return refuse("has an unmatched brace; write {{ or }} for a plain one");
    }
    absl::string_view name = rest.substr(1, close - 1);
    const bool takes_dots = absl::ConsumeSuffix(&name, "*");
    if (name.empty() || !std::all_of(name.begin(), name.end(), [](char letter) {
          return absl::ascii_isalnum(letter) || letter == '_';
        })) {
      return refuse("has the placeholder ", Quote(rest.substr(0, close + 1)),
                    "; expected letters, digits or _, as in {n} or {rest*}");
    }
    const size_t number =
        std::find(placeholders.begin(), placeholders.end(), name) -
        placeholders.begin();
    if (std::max(number, pattern.slots_.size()) == kMaxPlaceholders) {
      return refuse("exceeds a rule's ", kMaxPlaceholders, " placeholders");
    }
    if (number == placeholders.size()) placeholders.emplace_back(name);
    const uint32_t bit = 1U << number;
    pattern.slots_.push_back({static_cast<int>(number), takes_dots,
                              (pattern.placeholders_ & bit) != 0});
    pattern.placeholders_ |= bit;
    pattern.literals_.emplace_back();
    rest.remove_prefix(close + 1);
  }
  return pattern;
}

absl::StatusOr<bool> NamePattern::Match(absl::string_view name, Accept accept,
                                        Captures& captures) const {
  if (slots_.empty()) return name == prefix();
  if (!absl::StartsWith(name, prefix())) return false;
  for (const std::string& literal : literals_) {
    if (!absl::StrContains(name, literal)) return false;
  }
  Search search(*this, name, accept);
  if (!search.From(0, prefix().size())) {
    if (!search.gave_up()) return false;
    return Invalid("there are too many ways to try matching ", Quote(name),
                   "; put more plain text between the placeholders");
  }
  for (const Slot& slot : slots_) {
    captures[slot.placeholder] = std::string(search.text(slot.placeholder));
  }
  return true;
}

std::string NamePattern::Substitute(const Captures& captures) const {
  std::string name = prefix();
  for (size_t i = 0; i < slots_.size(); ++i) {
    absl::StrAppend(&name, captures[slots_[i].placeholder], literals_[i + 1]);
  }
  return name;
}

}  // namespace shardkit::internal
