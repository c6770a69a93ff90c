#include "shardkit/base/stopwatch.h"

#include <algorithm>
#include <ratio>

namespace shardkit::internal {

// The counted ticks enclose the timed span, so an interruption can only make a
// tick seem shorter, and the longest is the best.
double Stopwatch::MeasureTick() {
  using Steady = std::chrono::steady_clock;
  constexpr int kTries = 3;
  constexpr std::chrono::microseconds kSpan{100};
  double longest = 0;
  for (int i = 0; i < kTries; ++i) {
    const uint64_t first = Ticks();
    const Steady::time_point start = Steady::now();
    std::chrono::duration<double, std::nano> span{};
    while (span < kSpan) span = Steady::now() - start;
    longest =
        std::max(longest, span.count() / static_cast<double>(Ticks() - first));
  }
  return longest;
}

}  // namespace shardkit::internal
