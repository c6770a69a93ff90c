#ifndef SHARDKIT_TOOLS_CLI_CALLS_CALLS_H_
#define SHARDKIT_TOOLS_CLI_CALLS_CALLS_H_

#include "shardkit/tools/cli/command.h"

namespace shardkit::cli {

extern const Command kCallsCommand;

}  // namespace shardkit::cli

#endif  // SHARDKIT_TOOLS_CLI_CALLS_CALLS_H_
