#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_HOST_LOCAL_COPIES_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_HOST_LOCAL_COPIES_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

#include "shardkit/collectives/exchange/exchange.h"

namespace shardkit::internal {

// A stage's copies within this rank, in slices that fit between messages.
//
// In a large shard or gather the root has twice the work of any other rank,
// whose cores then idle. So there a second thread takes slices too.
class LocalWork {
 public:
  explicit LocalWork(const Stage& stage);

  // Drops the slices that nobody has taken, and waits for the others.
  ~LocalWork();

  // Whether every slice has been taken.
  bool done() const { return done_.load(std::memory_order_relaxed); }

  bool has_helper() const { return helper_.joinable(); }

  // Copies about this much, or whatever is left.
  void Copy(int64_t bytes);

 private:
  const std::vector<Stage::LocalCopy>& copies_;
  std::atomic<bool> done_;
  std::mutex mutex_;
  size_t next_ = 0;
  int64_t offset_ = 0;
  std::thread helper_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_HOST_LOCAL_COPIES_H_
