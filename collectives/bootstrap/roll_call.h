#ifndef SHARDKIT_COLLECTIVES_BOOTSTRAP_ROLL_CALL_H_
#define SHARDKIT_COLLECTIVES_BOOTSTRAP_ROLL_CALL_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "shardkit/collectives/group_options.h"
#include "shardkit/collectives/rendezvous/store.h"

namespace shardkit::internal {

// The roll call is the first step in forming a group. Each process writes its
// rank and settings to the store, and rank 0 checks that they make one job.

// What one process says about itself.
struct Attendee {
  int rank = 0;
  int size = 0;
  // Must be equal on all ranks. Shown to the user if it is not.
  std::string settings;
  // Equal for processes that share a loopback interface.
  std::string host;
  // Why this process cannot join at all, if it cannot.
  absl::Status problem;
  // Why it cannot join ranks on other hosts, if it cannot.
  absl::Status remote_problem;
};

struct Roll {
  // The same on all ranks; see session_keys.h.
  std::string session;
  bool one_host = false;
};

// Waits until each rank is present exactly once, and gives all of them the same
// verdict. Keys that earlier groups or runs of this name have left do no
// harm: rank 0 opens a new session each time, and the others follow it there.
absl::StatusOr<Roll> CallRoll(Store& store, const GroupOptions& options,
                              const Attendee& self, absl::Time deadline);

// For rank 0, once every rank is connected to it. Deletes the session's keys,
// and those that a failed attempt before it has left. Takes a few seconds at
// most.
absl::Status DeleteKeysOfFormedGroup(Store& store, const std::string& name,
                                     const std::string& session);

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_BOOTSTRAP_ROLL_CALL_H_
