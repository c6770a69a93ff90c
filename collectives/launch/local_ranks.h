#ifndef SHARDKIT_COLLECTIVES_LAUNCH_LOCAL_RANKS_H_
#define SHARDKIT_COLLECTIVES_LAUNCH_LOCAL_RANKS_H_

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "shardkit/collectives/group_options.h"
#include "shardkit/collectives/process_group.h"

namespace shardkit {

struct LocalRanksOptions {
  GroupOptions group;

  // After this long, all ranks are killed and the result is DeadlineExceeded.
  absl::Duration timeout = absl::InfiniteDuration();

  // After one rank fails, the others get this long to end before being killed.
  absl::Duration grace = absl::Seconds(5);
};

// Runs `function` in `ranks` new processes that form one group, and waits for
// them all. Returns OK if each returned OK. Otherwise it names the rank that
// failed first, whether by an error, an exception, a signal or an exit. Returns
// ResourceExhausted if there is no memory, or a process or thread cannot start.
//
// The processes are forked. They see the caller's memory as it was, but their
// changes to it are their own; they have none of its threads, so call this
// while no other thread holds a lock that `function` needs. They end without
// running exit handlers, and are killed if the caller dies.
absl::Status RunLocalRanks(
    int ranks, absl::FunctionRef<absl::Status(const ProcessGroup&)> function,
    const LocalRanksOptions& options = {});

}  // namespace shardkit

#endif  // SHARDKIT_COLLECTIVES_LAUNCH_LOCAL_RANKS_H_
