#ifndef SHARDKIT_SHARD_MAPPING_RULE_RUN_H_
#define SHARDKIT_SHARD_MAPPING_RULE_RUN_H_

// Gathers the sources that belong together under one rule, and takes its steps.

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "shardkit/shard/mapping.h"
#include "shardkit/shard/mapping/error_list.h"
#include "shardkit/shard/mapping/lowering.h"
#include "shardkit/shard/mapping/matching.h"
#include "shardkit/shard/mapping/steps.h"

namespace shardkit::internal {

struct RuleInput {
  const Mapping& mapping;
  int rule;  // It has no errors so far.
  absl::Span<const LoweredMapping::Source> sources;
  const Matches& matches;
  std::vector<bool>& used;  // Set for each source that the rule reads.
  MappingErrors& errors;
};

// For each operand of some drafts, which source it is.
struct Operands {
  std::vector<int> sources;
  std::vector<TensorType> types;
};

// What a rule makes for one value of its placeholders, such as one layer.
struct RuleOutput {
  Operands operands;
  std::vector<Draft> drafts;
  std::vector<std::string> names;
};

void RunRule(const RuleInput& input, absl::FunctionRef<void(RuleOutput)> emit);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_MAPPING_RULE_RUN_H_
