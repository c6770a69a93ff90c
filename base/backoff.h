#ifndef SHARDKIT_BASE_BACKOFF_H_
#define SHARDKIT_BASE_BACKOFF_H_

#include <algorithm>

#include "absl/time/clock.h"
#include "absl/time/time.h"

namespace shardkit::internal {

// Paces a polling loop: quick at first, then light on the store.
class Backoff {
 public:
  explicit Backoff(absl::Time deadline) : deadline_(deadline) {}

  // For a loop that all the ranks of a job run against one store. Together they
  // then poll no more than 2,000 times a second.
  static Backoff ForRanks(int ranks, absl::Time deadline) {
    Backoff backoff(deadline);
    backoff.longest_ = LongestPause(ranks);
    backoff.pause_ = std::max(backoff.pause_, ranks * absl::Microseconds(100));
    return backoff;
  }
  static absl::Duration LongestPause(int ranks) {
    return std::max(ranks, 100) * absl::Microseconds(500);
  }

  // Returns false, without sleeping, once the deadline has passed.
  bool Sleep() {
    const absl::Duration left = deadline_ - absl::Now();
    if (left <= absl::ZeroDuration()) return false;
    absl::SleepFor(std::min(pause_, left));
    pause_ = std::min(pause_ * 1.25, longest_);
    return true;
  }

 private:
  absl::Time deadline_;
  absl::Duration longest_ = LongestPause(1);
  absl::Duration pause_ = absl::Microseconds(500);
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_BASE_BACKOFF_H_
