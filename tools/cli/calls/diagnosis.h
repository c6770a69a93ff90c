#ifndef SHARDKIT_TOOLS_CLI_CALLS_DIAGNOSIS_H_
#define SHARDKIT_TOOLS_CLI_CALLS_DIAGNOSIS_H_

#include <string>
#include <vector>

#include "shardkit/tools/cli/calls/records.h"

namespace shardkit::cli {

// Says where the ranks of one job part, and who waits for whom. Then it lists
// each rank's `last` calls.
std::string Diagnose(const std::vector<Record>& job, int last);

}  // namespace shardkit::cli

#endif  // SHARDKIT_TOOLS_CLI_CALLS_DIAGNOSIS_H_
