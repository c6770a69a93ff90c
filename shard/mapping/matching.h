#ifndef SHARDKIT_SHARD_MAPPING_MATCHING_H_
#define SHARDKIT_SHARD_MAPPING_MATCHING_H_

// Decides which rule takes each source, by names alone.

#include <cstdint>
#include <optional>
#include <set>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "shardkit/shard/mapping.h"
#include "shardkit/shard/mapping/error_list.h"
#include "shardkit/shard/mapping/lowering.h"
#include "shardkit/shard/mapping/pattern.h"

namespace shardkit::internal {

// The number that `text` spells in decimal digits, if it is below 10^18.
std::optional<int64_t> DecimalOf(absl::string_view text);

// The place of a source in the list, or -1.
int FindSource(absl::Span<const LoweredMapping::Source> sources,
               absl::string_view name);

struct RuleMatches {
  struct Range {
    int placeholder;
    int64_t begin;
    int64_t end;
    int64_t offset;
  };

  // Applies the offsets.
  Captures Renumber(Captures captures) const;

  std::vector<Range> ranges;
  bool matched = false;
  // Each way in which its placeholders were all filled.
  std::set<Captures> captures;
};

struct Matches {
  std::vector<int> takers;  // For each source: a rule, or kNoRule.
  std::vector<RuleMatches> rules;
};

// A name is tried only against the patterns that begin and end as it does.
Matches MatchSources(const Mapping& mapping,
                     absl::Span<const LoweredMapping::Source> sources,
                     MappingErrors& errors);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_MAPPING_MATCHING_H_
