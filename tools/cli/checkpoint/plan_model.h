#ifndef SHARDKIT_TOOLS_CLI_CHECKPOINT_PLAN_MODEL_H_
#define SHARDKIT_TOOLS_CLI_CHECKPOINT_PLAN_MODEL_H_

#include <string>

#include "absl/types/span.h"

namespace shardkit::cli {

// `shardkit plan CHECKPOINT ...`. Returns the exit status.
int PlanModel(absl::Span<const std::string> args);

}  // namespace shardkit::cli

#endif  // SHARDKIT_TOOLS_CLI_CHECKPOINT_PLAN_MODEL_H_
