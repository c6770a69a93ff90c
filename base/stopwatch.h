#ifndef SHARDKIT_BASE_STOPWATCH_H_
#define SHARDKIT_BASE_STOPWATCH_H_

#include <chrono>
#include <cstdint>

namespace shardkit::internal {

// Measures elapsed time by the processor's own counter, which is read in a
// fraction of the system clock's time. It may be low by a thousandth.
class Stopwatch {
 public:
  Stopwatch() = default;
  explicit Stopwatch(uint64_t start) : start_(start) {}
  uint64_t start() const { return start_; }

  std::chrono::nanoseconds Elapsed() const {
    const auto ticks = static_cast<int64_t>(Ticks() - start_);
    static const double nanoseconds_per_tick = MeasureTick();
    // A thread can move to a core whose counter is behind.
    return std::chrono::nanoseconds(static_cast<int64_t>(
        ticks > 0 ? static_cast<double>(ticks) * nanoseconds_per_tick : 0));
  }

 private:
  static uint64_t Ticks() {
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#else
    return std::chrono::steady_clock::now().time_since_epoch().count();
#endif
  }

  static double MeasureTick();

  uint64_t start_ = Ticks();
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_BASE_STOPWATCH_H_
