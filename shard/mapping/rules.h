#ifndef SHARDKIT_SHARD_MAPPING_RULES_H_
#define SHARDKIT_SHARD_MAPPING_RULES_H_

// A mapping's rules, once they have been checked by themselves.

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "shardkit/shard/mapping.h"
#include "shardkit/shard/mapping/error_list.h"
#include "shardkit/shard/mapping/pattern.h"

namespace shardkit::internal {

inline constexpr size_t kMaxMappingRules = 1'000'000;
inline constexpr size_t kMaxRuleNames = 1 << 16;  // In `from`, and in `to`.
inline constexpr size_t kMaxRuleSteps = 64;
// Of all the rules' sources and fallbacks, those that have placeholders.
inline constexpr size_t kMaxOpenPatterns = 10'000;

// By Step::Kind, as the JSON form spells them.
inline constexpr std::array<absl::string_view, 7> kStepNames = {
    "concat", "split", "stack", "reshape", "permute", "cast", "pad"};

struct CheckedRule;

// Reaches the private parts of Mapping.
struct MappingAccess {
  using Step = Mapping::Rule::Step;
  using Range = Mapping::Rule::Range;

  // Keeps `errors`, and those that it finds, in the mapping. Lowering then
  // lists them along with its own.
  static Mapping Build(std::vector<Mapping::Rule> rules, Mapping::Others others,
                       MappingErrors errors);

  static const MappingRules& RulesOf(const Mapping& mapping);

 private:
  static CheckedRule Check(Mapping::Rule rule, int index,
                           MappingErrors& errors);
};

struct CheckedRule {
  std::string first_name;  // Of `from`, for messages.
  std::vector<std::string> placeholders;
  std::vector<NamePattern> from;
  std::vector<std::optional<NamePattern>> fallbacks;  // One for each of `from`.
  std::vector<NamePattern> to;
  std::vector<MappingAccess::Step> steps;
  std::vector<MappingAccess::Range> ranges;

  // Placeholders, as bits: all of those in `from`, and those that are stacked.
  uint32_t bound = 0;
  uint32_t stacked = 0;

  // Whether it drops each source that it matches, whatever else exists.
  bool only_drops() const { return to.empty() && steps.empty(); }

  // The number of a placeholder in `from`, or -1.
  int Find(absl::string_view placeholder) const;
};

struct MappingRules {
  std::vector<CheckedRule> rules;
  Mapping::Others others = Mapping::Others::kKeep;
  // A rule that has one still takes its sources, but makes nothing.
  MappingErrors errors;
};

absl::StatusOr<int64_t> ValueOf(const Mapping::Number& number,
                                const Mapping& mapping);

// Returns InvalidArgument unless it is one of the dtypes that can be cast.
absl::Status CheckCastable(DType dtype);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_MAPPING_RULES_H_
