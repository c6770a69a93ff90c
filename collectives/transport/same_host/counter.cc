#include "shardkit/collectives/transport/same_host/counter.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <ctime>

#include "shardkit/base/spin.h"

namespace shardkit::internal {

static_assert(std::atomic<uint32_t>::is_always_lock_free);

void Counter::Raise(const Flag& asleep) {
  value_.store(value() + 1);
  if (asleep.load() != 0)
    syscall(SYS_futex, &value_, FUTEX_WAKE, 1, nullptr, nullptr, 0);
}

bool Counter::Spin(uint32_t target) const {
  return SpinUntil([&] { return Reached(target); },
                   std::chrono::microseconds(200));
}

bool Counter::Sleep(uint32_t target, Flag& asleep) const {
  constexpr timespec kTick{0, 10'000'000};
  asleep.store(1);
  const uint32_t seen = value_.load();
  if (!Covers(seen, target)) {
    syscall(SYS_futex, &value_, FUTEX_WAIT, seen, &kTick, nullptr, 0);
  }
  asleep.store(0, std::memory_order_relaxed);
  return Reached(target);
}

}  // namespace shardkit::internal
