#include "shardkit/shard/checkpoint/format/file_names.h"

#include <cstddef>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace shardkit::internal {
namespace {

constexpr char kSuffix[] = ".safetensors";

// Removes a '-' and the five to nine digits after it from the end.
bool ConsumeNumber(absl::string_view& name, int& number) {
  size_t start = name.size();
  while (start > 0 && absl::ascii_isdigit(name[start - 1])) --start;
  const absl::string_view digits = name.substr(start);
  name = name.substr(0, start);
  return digits.size() >= 5 && digits.size() <= 9 &&
         absl::SimpleAtoi(digits, &number) && absl::ConsumeSuffix(&name, "-");
}

}  // namespace

std::optional<NumberedName> NumberedName::Parse(absl::string_view name) {
  NumberedName parsed;
  if (!absl::ConsumeSuffix(&name, kSuffix) ||
      !ConsumeNumber(name, parsed.count) ||
      !absl::ConsumeSuffix(&name, "-of") ||
      !ConsumeNumber(name, parsed.number)) {
    return std::nullopt;
  }
  parsed.stem = std::string(name);
  return parsed;
}

std::string NumberedName::ToString() const {
  return absl::StrCat(stem, "-", absl::Dec(number, absl::kZeroPad5), "-of-",
                      absl::Dec(count, absl::kZeroPad5), kSuffix);
}

std::string RankStem(int rank) {
  return absl::StrCat("shard-", absl::Dec(rank + 1, absl::kZeroPad5), "-model");
}

bool IsRankFile(absl::string_view name) {
  const std::optional<NumberedName> parsed = NumberedName::Parse(name);
  if (!parsed) return false;
  absl::string_view stem = parsed->stem;
  int rank = 0;
  return absl::ConsumeSuffix(&stem, "-model") && ConsumeNumber(stem, rank) &&
         stem == "shard";
}

bool IsSafetensorsName(absl::string_view name) {
  return absl::EndsWith(name, kSuffix) && !absl::StartsWith(name, "._");
}

bool IsCheckpointName(absl::string_view name) {
  const std::optional<NumberedName> parsed = NumberedName::Parse(name);
  return name == kManifestName || name == kModelName || name == kIndexName ||
         IsRankFile(name) || (parsed && parsed->stem == "model");
}

bool StaysInside(absl::string_view path) {
  if (path.empty() || path.front() == '/' ||
      path.find('\0') != absl::string_view::npos) {
    return false;
  }
  for (const absl::string_view part : absl::StrSplit(path, '/')) {
    if (part == "..") return false;
  }
  return true;
}

}  // namespace shardkit::internal
