#include "shardkit/tests/support/ranks.h"

#include <sched.h>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "shardkit/collectives/launch/local_ranks.h"
#include "shardkit/tests/support/sanitizers.h"
#include "shardkit/tests/support/status_matchers.h"

namespace shardkit {
namespace {

// While this lives, the processes that this thread forks take turns on a core:
// a thread that wakes does not displace the one that runs. Otherwise Gloo's
// thread displaces the holder of a lock that it needs, and then polls for that
// lock, which makes many ranks on few cores ten times slower.
class TakeTurns {
 public:
  TakeTurns() { SetPolicy(SCHED_BATCH); }
  ~TakeTurns() { SetPolicy(before_); }

 private:
  // A refusal costs only time.
  static void SetPolicy(int policy) {
    const sched_param no_priority{};
    sched_setscheduler(0, policy, &no_priority);
  }

  const int before_ = sched_getscheduler(0);
};

}  // namespace

void OnRanks(int ranks, absl::FunctionRef<void(const ProcessGroup&)> body,
             const GroupOptions& options) {
  LocalRanksOptions launch;
  launch.group = options;
  launch.timeout = absl::Minutes(4);
  const auto run = [&](const ProcessGroup& group) {
    SCOPED_TRACE(absl::StrCat("on rank ", group.rank().value(), " of ", ranks));
    body(group);
    EXPECT_FALSE(HasLeaked());
    return ::testing::Test::HasFailure()
               ? absl::InternalError("an assertion failed; see above")
               : absl::OkStatus();
  };
  const TakeTurns turns;
  EXPECT_OK(RunLocalRanks(ranks, run, launch));
}

GroupOptions Cramped() {
  GroupOptions options;
  options.chunk_bytes = 64;
  options.window = 1;
  return options;
}

void OnGroupsOf(std::initializer_list<int> sizes,
                absl::FunctionRef<void(const ProcessGroup&)> body) {
  for (const int size : sizes) {
    for (const bool cramped : {false, true}) {
      SCOPED_TRACE(cramped ? "cramped" : "with the default options");
      OnRanks(size, body, cramped ? Cramped() : GroupOptions());
      if (::testing::Test::HasFailure()) return;
    }
  }
}

}  // namespace shardkit
