#ifndef SHARDKIT_COLLECTIVES_CALL_USAGE_COUNTERS_H_
#define SHARDKIT_COLLECTIVES_CALL_USAGE_COUNTERS_H_

#include <atomic>
#include <chrono>
#include <cstdint>

#include "absl/time/time.h"
#include "shardkit/collectives/exchange/exchange.h"
#include "shardkit/collectives/process_group.h"

namespace shardkit::internal {

// GroupCounters without a lock. The thread that is in a call adds to them, and
// any thread may read them.
class UsageCounters {
 public:
  void AddCall(bool ok, const Exchange::Totals& moved,
               std::chrono::nanoseconds time) {
    Add(failed_calls_, ok ? 0 : 1);
    Add(bytes_sent_, moved.bytes_sent);
    Add(bytes_received_, moved.bytes_received);
    Add(nanoseconds_, time.count());
    Add(calls_, 1);
  }

  void Reset() {
    calls_ = failed_calls_ = bytes_sent_ = bytes_received_ = nanoseconds_ = 0;
  }

  GroupCounters Read() const {
    return {calls_, failed_calls_, bytes_sent_, bytes_received_,
            absl::Nanoseconds(nanoseconds_.load())};
  }

 private:
  using Count = std::atomic<int64_t>;

  static void Add(Count& count, int64_t more) {
    count.store(count.load(std::memory_order_relaxed) + more,
                std::memory_order_release);
  }

  Count calls_{0};
  Count failed_calls_{0};
  Count bytes_sent_{0};
  Count bytes_received_{0};
  Count nanoseconds_{0};
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_CALL_USAGE_COUNTERS_H_
