#ifndef SHARDKIT_TOOLS_CLI_LAUNCH_PROCESSES_H_
#define SHARDKIT_TOOLS_CLI_LAUNCH_PROCESSES_H_

#include <sys/types.h>

#include <csignal>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace shardkit::cli {

struct SpawnRequest {
  std::vector<std::string> argv;       // PATH is searched for the first.
  std::vector<std::string> variables;  // "NAME=VALUE", besides our own.
  int out = 1;                         // Its standard output,
  int error = 2;                       // and its standard error.
  sigset_t blocked{};
};

// Starts a program that reads /dev/null, leads a new session and process group,
// and is killed if the calling thread ends. Fails if it cannot be executed.
absl::StatusOr<pid_t> Spawn(const SpawnRequest& program);

// This process's children, alive or not yet reaped.
std::set<pid_t> ListChildren();

// Kills and reaps every child but `spared`, until there are none. In a child
// subreaper that ends all descendants, whatever session they have moved to.
void KillChildren(std::set<pid_t> spared);

}  // namespace shardkit::cli

#endif  // SHARDKIT_TOOLS_CLI_LAUNCH_PROCESSES_H_
