#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_SAME_HOST_COUNTER_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_SAME_HOST_COUNTER_H_

#include <atomic>
#include <cstdint>

namespace shardkit::internal {

// A count in shared memory that one process raises and one other waits for. It
// may wrap. What is written before Raise is visible after Reached.
//
// The waiter cannot write to it, so it says in a flag of its own that it
// sleeps. Both sides store and then load in sequentially consistent order, so
// on any processor at least one of them sees the other and no wake-up is lost.
class Counter {
 public:
  using Flag = std::atomic<uint32_t>;

  // For the process that raises it.
  uint32_t value() const { return value_.load(std::memory_order_relaxed); }
  void Raise(const Flag& asleep);

  bool Reached(uint32_t target) const {
    return Covers(value_.load(std::memory_order_acquire), target);
  }

  // Each returns whether `target` was reached. The first polls for about as
  // long as a wake-up takes, offering the core to others; the second sleeps for
  // at most 10 ms.
  bool Spin(uint32_t target) const;
  bool Sleep(uint32_t target, Flag& asleep) const;

  // Whether a count of `value` has reached `target`.
  static bool Covers(uint32_t value, uint32_t target) {
    return static_cast<int32_t>(value - target) >= 0;
  }

 private:
  std::atomic<uint32_t> value_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_SAME_HOST_COUNTER_H_
