#include "shardkit/shard/checkpoint/catalog/weights_name.h"

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/checkpoint/format/file_names.h"
#include "shardkit/shard/checkpoint/io/damaged.h"

namespace shardkit::internal {
namespace {

constexpr size_t kNowhere = absl::string_view::npos;
constexpr char kDecimalDigits[] = "0123456789";

// Removes the one to nine digits that start `text`.
std::optional<int> ConsumeDigits(absl::string_view& text) {
  const absl::string_view digits =
      text.substr(0, text.find_first_not_of(kDecimalDigits));
  int number = 0;
  if (digits.size() > 9 || !absl::SimpleAtoi(digits, &number))
    return std::nullopt;
  text.remove_prefix(digits.size());
  return number;
}

// The lowest numbers from `first` to `last` that are absent, up to `limit`.
std::vector<int> AbsentNumbers(const std::set<int>& present, int first,
                               int last, size_t limit = 1) {
  std::vector<int> absent;
  for (int number = first; number <= last && absent.size() < limit; ++number) {
    if (present.count(number) == 0) absent.push_back(number);
  }
  return absent;
}

// The two numbers of vLLM's "model-rank-R-part-P.safetensors".
std::optional<std::pair<int, int>> VllmRankAndPart(absl::string_view name) {
  if (!absl::ConsumePrefix(&name, "model-rank-")) return std::nullopt;
  const std::optional<int> rank = ConsumeDigits(name);
  if (!rank || !absl::ConsumePrefix(&name, "-part-")) return std::nullopt;
  const std::optional<int> part = ConsumeDigits(name);
  if (!part || name != ".safetensors") return std::nullopt;
  return std::pair(*rank, *part);
}

// As in "rank0", "mp_rank_00_model_states", "consolidated.00" and "model0-mp8".
std::optional<int> RankInName(absl::string_view name) {
  for (const absl::string_view word : {"rank", "consolidated", "tp", "model"}) {
    const size_t at = name.find(word);
    if (at == kNowhere || (at > 0 && absl::ascii_isalpha(name[at - 1])) ||
        (word == "model" && !absl::StrContains(name, "-mp"))) {
      continue;
    }
    absl::string_view rest = name.substr(at + word.size());
    if (rest.find_first_of("-_.") == 0) rest.remove_prefix(1);
    const std::optional<int> rank = ConsumeDigits(rest);
    if (rank && !absl::StartsWith(rest, "-of-")) return rank;
  }
  return std::nullopt;
}

// Each of vLLM's ranks writes parts that count from 0.
absl::Status CheckNoVllmPartLost(const FileNames& files) {
  std::map<int, std::set<int>> parts;
  for (const std::string& name : files) {
    if (const auto numbers = VllmRankAndPart(name))
      parts[numbers->first].insert(numbers->second);
  }
  int rank = 0;
  for (const auto& [found, numbers] : parts) {
    const std::vector<int> absent =
        found == rank ? AbsentNumbers(numbers, 0, *numbers.rbegin())
                      : std::vector<int>{0};
    if (!absent.empty()) {
      return Damaged("the file \"model-rank-", rank, "-part-", absent[0],
                     ".safetensors\" of vLLM's sharded_state, a per-rank dump ",
                     "with no offsets, is missing");
    }
    ++rank;
  }
  return absl::OkStatus();
}

std::string ListNumbers(const std::vector<int>& numbers, size_t shown,
                        absl::string_view before, absl::string_view after) {
  std::vector<std::string> items;
  items.reserve(numbers.size());
  for (const int number : numbers) {
    items.push_back(
        items.size() == shown
            ? "more"
            : absl::StrCat(before, absl::Dec(number, absl::kZeroPad5), after));
  }
  return absl::StrJoin(items, ", ");
}

}  // namespace

bool HasName(const FileNames& names, const std::string& name) {
  return std::binary_search(names.begin(), names.end(), name);
}

WeightsName::WeightsName(absl::string_view name) {
  const absl::string_view body = name.substr(0, name.rfind('.'));
  extension = std::string(name.substr(body.size()));
  stem = std::string(body);

  const size_t of = body.rfind("-of-");
  const size_t dash =
      of == kNowhere || of == 0 ? kNowhere : body.rfind('-', of - 1);
  if (dash != kNowhere) {
    absl::string_view rest = body.substr(dash + 1);
    const std::optional<int> number = ConsumeDigits(rest);
    const std::optional<int> total =
        absl::ConsumePrefix(&rest, "-of-") ? ConsumeDigits(rest) : std::nullopt;
    const std::string unnumbered = absl::StrCat(body.substr(0, dash), rest);
    // "epoch-3-of-10" is no part.
    const bool is_padded = of - dash > 3;
    if (number && total && (rest.empty() || rest.front() == '.') &&
        (is_padded || absl::EndsWith(body.substr(0, dash), "model"))) {
      stem = unnumbered;
      part = number;
      count = *total;
      before = std::string(name.substr(0, dash + 1));
      digits = std::string(name.substr(dash + 1, of - dash - 1));
      after = std::string(name.substr(of));
    }
  }
  // Some have "model.safetensors-00001-of-00002.safetensors".
  stem = std::string(absl::StripSuffix(stem, extension));
  // The dot of "llama-3.1" starts no variant.
  if (const size_t dot = stem.rfind('.'); dot != kNowhere &&
                                          dot + 1 < stem.size() &&
                                          absl::ascii_isalpha(stem[dot + 1])) {
    variant = stem.substr(dot + 1);
    stem.resize(dot);
  }
}

std::string WeightsName::OfPart(int other) const {
  const std::string number = absl::StrCat(other);
  const size_t zeros =
      digits.front() == '0'
          ? digits.size() - std::min(digits.size(), number.size())
          : 0;
  return absl::StrCat(before, std::string(zeros, '0'), number, after);
}

bool IsIndexName(absl::string_view name) {
  return absl::EndsWith(name, ".json") && absl::StrContains(name, ".index.") &&
         !absl::StartsWith(name, "._");
}

WeightsName ModelOfIndex(absl::string_view index) {
  const size_t at = index.rfind(".index.");
  const absl::string_view later =
      absl::StripSuffix(index.substr(at + sizeof ".index" - 1), ".json");
  WeightsName model(index.substr(0, at));
  if (!later.empty()) model.variant = std::string(later.substr(1));
  // In "model.safetensors.fp16.index.json" the two are the other way round.
  if (model.variant == "safetensors" || model.variant == "bin") {
    std::string variant = model.extension.substr(1);
    model.extension = "." + std::exchange(model.variant, std::move(variant));
  }
  return model;
}

bool IsTorchName(absl::string_view name) {
  const auto ends = [&](const char* end) { return absl::EndsWith(name, end); };
  return !absl::StartsWith(name, "._") &&
         (ends(".bin") || ends(".pt") || ends(".pth") || ends(".ckpt") ||
          ends(".pth.tar"));
}

bool IsTrainerFile(absl::string_view name) {
  const auto starts = {"training_args", "optimizer", "scheduler",    "scaler",
                       "sampler",       "rng_state", "random_states"};
  return std::any_of(starts.begin(), starts.end(), [&](const char* start) {
    return absl::StartsWith(name, start);
  });
}

bool IsUsualVariant(absl::string_view variant) {
  for (const absl::string_view type : {"fp", "bf", "int", "float", "bfloat"}) {
    if (absl::StartsWith(variant, type) && variant.size() > type.size() &&
        absl::ascii_isdigit(variant[type.size()])) {
      return true;
    }
  }
  return variant == "ema" || variant == "non_ema" || variant == "no_ema";
}

bool DifferOnlyInNumbers(absl::string_view a, absl::string_view b) {
  while (!a.empty() && !b.empty()) {
    if (absl::ascii_isdigit(a.front()) && absl::ascii_isdigit(b.front())) {
      a.remove_prefix(std::min(a.find_first_not_of(kDecimalDigits), a.size()));
      b.remove_prefix(std::min(b.find_first_not_of(kDecimalDigits), b.size()));
    } else if (a.front() == b.front()) {
      a.remove_prefix(1);
      b.remove_prefix(1);
    } else {
      return false;
    }
  }
  return a == b;
}

FileNames WithoutVariants(const FileNames& files) {
  std::set<std::string> plain_stems;
  for (const std::string& file : files) {
    WeightsName name(file);
    if (name.variant.empty()) plain_stems.insert(std::move(name.stem));
  }
  return SelectNames(files, [&](const std::string& file) {
    const WeightsName name(file);
    return name.variant.empty() || plain_stems.count(name.stem) == 0;
  });
}

absl::Status CheckNoPartLost(const FileNames& files) {
  // By stem, variant and count: one part's name, and the numbers of all.
  std::map<std::tuple<std::string, std::string, int>,
           std::pair<WeightsName, std::set<int>>>
      models;
  for (const std::string& file : files) {
    const WeightsName name(file);
    if (!name.part || IsRankFile(file)) continue;
    models
        .try_emplace({name.stem, name.variant, name.count}, name,
                     std::set<int>())
        .first->second.second.insert(*name.part);
  }
  for (const auto& [key, model] : models) {
    const auto& [name, parts] = model;
    // Some models have parts 0 to N "of N", and a few go beyond.
    const int last = std::max(name.count - static_cast<int>(parts.count(0)),
                              std::min(*parts.rbegin(), name.count + 1));
    const std::vector<int> absent = AbsentNumbers(parts, 1, last);
    if (absent.empty()) continue;
    return Damaged("the file ", Quote(name.OfPart(absent[0])),
                   " is missing; copy or download it again");
  }
  return CheckNoVllmPartLost(files);
}

std::optional<std::string> DescribeAbsentRanks(const FileNames& files) {
  constexpr size_t kShown = 16;
  std::set<int> ranks;
  std::set<int> parts;
  int count = 0;
  for (const std::string& file : SelectNames(files, IsRankFile)) {
    absl::string_view rest = absl::StripPrefix(file, "shard-");
    ranks.insert(ConsumeDigits(rest).value_or(0));
    const WeightsName name(file);
    parts.insert(name.part.value_or(0));
    count = std::max(count, name.count);
  }
  if (ranks.empty()) return std::nullopt;
  std::string absent =
      ListNumbers(AbsentNumbers(ranks, 1, *ranks.rbegin(), kShown + 1), kShown,
                  "shard-", "-*");
  if (absent.empty()) {
    absent = ListNumbers(AbsentNumbers(parts, 1, count, kShown + 1), kShown,
                         "shard-*-model-", "-of-*");
  }
  if (absent.empty()) return std::nullopt;
  return absl::StrCat(
      "there is no file ", absent,
      ": either a rank had nothing to save in it, or it is lost, and with it "
      "whole tensors such as a pipeline stage's; check that every tensor is "
      "listed, and if not, copy the file again");
}

std::optional<std::string> DescribeRankDump(const FileNames& files) {
  std::map<int, std::string> firsts;  // Of each rank's files.
  bool is_vllm = false;
  for (const std::string& name : files) {
    if (const auto rank = RankInName(name)) firsts.try_emplace(*rank, name);
    is_vllm = is_vllm || VllmRankAndPart(name).has_value();
  }
  // "lora-rank16" and "lora-rank32" are no dump.
  if (!is_vllm && (firsts.size() < 2 || firsts.begin()->first > 1))
    return std::nullopt;
  return absl::StrCat(
      "files such as ", Quote(firsts.begin()->second), " are a per-rank dump",
      is_vllm ? " (vLLM's sharded_state)" : "",
      ": each has one rank's slices of the tensors, with no offsets to say "
      "where they belong, so they cannot be joined; use the model that they "
      "were made from, or merge them with the program that wrote them");
}

}  // namespace shardkit::internal
