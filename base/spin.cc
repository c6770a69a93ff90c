#include "shardkit/base/spin.h"

#include <sched.h>

#include <algorithm>

namespace shardkit::internal {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kPollsPerYield = 32;
// On a core of its own, a thread yields and sleeps this many times later.
// Either would only delay its answer: a yield by more than a small call takes.
constexpr int kPatienceAlone = 10;
constexpr std::chrono::microseconds kSpinTimeWithoutYielding{10};

// A yield to a program that computes costs a whole time slice, whereas a
// sleeper runs as soon as it is woken. So slow yields are rationed.
class Yielder {
 public:
  bool MayYield(Clock::time_point now) const {
    return debt_until_ < now + kAllowance;
  }

  // Whether no other thread has wanted the core lately.
  bool HasCoreToItself() const { return in_vain_ == kSureInVain; }

  void Yield(Clock::time_point start) {
    sched_yield();
    const Clock::duration lost = Clock::now() - start;
    in_vain_ = lost < kQuick ? std::min(in_vain_ + 1, kSureInVain) : 0;
    if (lost < kSlow) return;
    debt_until_ =
        std::max(debt_until_, start) + kRation * std::min(lost, kLongest);
  }

 private:
  // No other thread can have run in so short a time.
  static constexpr Clock::duration kQuick = std::chrono::nanoseconds(1500);
  static constexpr int kSureInVain = 16;
  static constexpr Clock::duration kSlow = std::chrono::microseconds(500);
  static constexpr Clock::duration kLongest = std::chrono::milliseconds(5);
  // Beyond the allowance, slow yields get one part in this many of the time.
  static constexpr int kRation = 16;
  static constexpr Clock::duration kAllowance = 2 * kRation * kLongest;

  Clock::time_point debt_until_;  // When those so far are paid for.
  int in_vain_ = 0;               // How many of the latest were quick.
};

void Relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

bool SpinUntil(absl::FunctionRef<bool()> done,
               std::chrono::microseconds limit) {
  thread_local Yielder yielder;
  for (Clock::time_point start;;) {
    const int patience = yielder.HasCoreToItself() ? kPatienceAlone : 1;
    for (int poll = 0; poll < patience * kPollsPerYield; ++poll, Relax()) {
      if (done()) return true;
    }
    const Clock::time_point now = Clock::now();
    if (start == Clock::time_point()) start = now;
    const bool yield = yielder.MayYield(now);
    if (now - start >= (yield ? patience * limit : kSpinTimeWithoutYielding))
      return false;
    if (yield) yielder.Yield(now);
  }
}

}  // namespace shardkit::internal
