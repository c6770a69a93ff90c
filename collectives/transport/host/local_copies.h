#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_HOST_LOCAL_COPIES_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_HOST_LOCAL_COPIES_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <vector>

#include "shardkit/collectives/exchange/exchange.h"
#include "shardkit/collectives/transport/host/copy_thread.h"

namespace shardkit::internal {

// Does a stage's copies within this rank's host memory, in slices that fit
// between messages.
class LocalCopies {
 public:
  // Whether a second thread should take slices too. In a large shard or gather
  // the root has twice the work of any other rank, whose cores are then idle.
  static bool WantsHelp(const Stage& stage);

  // Looks at each copy once, for all runs. `exchange` must stay as it is.
  void Prepare(const Exchange& exchange);

  // `stage` is one of that exchange's. `helper` may be null. The last argument
  // is as for CopyThread::Help.
  void Begin(const Stage& stage, CopyThread* helper, bool with_kept_thread);

  // Drops the slices that nobody has taken, and waits for the others.
  void End();

  // Whether every slice has been taken.
  bool done() const { return done_.load(std::memory_order_relaxed); }

  bool has_helper() const { return helper_ != nullptr; }

  // Copies about this much, or whatever is left.
  void Copy(int64_t bytes);

 private:
  struct Job {
    const Stage::LocalCopy* copy;
    int64_t bytes;
    bool can_be_sliced;
    bool is_short_run;  // So that memcpy is all it takes.
  };

  const Stage* stages_ = nullptr;
  std::vector<Job> jobs_;
  std::vector<size_t> first_jobs_;  // Of each stage.
  size_t end_ = 0;                  // Of the present stage's jobs.
  CopyThread* helper_ = nullptr;
  std::atomic<bool> done_{true};
  std::mutex mutex_;  // Guards the next two, if there is a helper.
  size_t next_ = 0;
  int64_t offset_ = 0;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_HOST_LOCAL_COPIES_H_
