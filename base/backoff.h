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

  // Returns false, without sleeping, once the deadline has passed.
  bool Sleep() {
    const absl::Duration left = deadline_ - absl::Now();
    if (left <= absl::ZeroDuration()) return false;
    absl::SleepFor(std::min(pause_, left));
    pause_ = std::min(pause_ * 1.25, absl::Milliseconds(50));
    return true;
  }

 private:
  absl::Time deadline_;
  absl::Duration pause_ = absl::Microseconds(500);
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_BASE_BACKOFF_H_
