#ifndef SHARDKIT_COLLECTIVES_BOOTSTRAP_ROLL_CALL_H_
#define SHARDKIT_COLLECTIVES_BOOTSTRAP_ROLL_CALL_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "shardkit/collectives/rendezvous/store.h"

namespace shardkit::internal {

// What one process brings to the roll call.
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
  // A store prefix that is new, and the same on all ranks.
  std::string session;
  bool one_host = false;
};

// Waits until each rank is present exactly once, and gives all of them the same
// verdict. Keys that earlier groups or runs left under `prefix` do no harm:
// rank 0 opens a new random session each time, and the others follow it there.
absl::StatusOr<Roll> CallRoll(Store& store, const std::string& prefix,
                              const Attendee& self, absl::Time deadline);

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_BOOTSTRAP_ROLL_CALL_H_
