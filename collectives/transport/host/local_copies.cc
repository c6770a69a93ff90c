#include "shardkit/collectives/transport/host/local_copies.h"

#include <cstring>

#include "shardkit/tensor/kernels/byte_view.h"
#include "shardkit/tensor/kernels/uncached_stores.h"

namespace shardkit::internal {

bool LocalCopies::WantsHelp(const Stage& stage) {
  constexpr int64_t kWorthAThreadBytes = 8 << 20;
  if (stage.outgoing().empty() == stage.incoming().empty()) return false;
  int64_t bytes = 0;
  for (const Stage::LocalCopy& copy : stage.host_copies()) {
    bytes += copy.from.num_bytes();
  }
  return bytes >= kWorthAThreadBytes;
}

void LocalCopies::Prepare(const Exchange& exchange) {
  stages_ = exchange.stages().begin();
  jobs_.clear();
  first_jobs_.clear();
  for (const Stage& stage : exchange.stages()) {
    first_jobs_.push_back(jobs_.size());
    for (const Stage::LocalCopy& copy : stage.host_copies()) {
      const int64_t bytes = copy.from.num_bytes();
      const bool from_run = copy.from.is_contiguous();
      const bool to_run = copy.to.is_contiguous();
      jobs_.push_back({&copy, bytes, from_run || to_run,
                       from_run && to_run && bytes < kMinUncachedBytes &&
                           copy.from.dtype() == copy.to.dtype()});
    }
  }
}

void LocalCopies::Begin(const Stage& stage, CopyThread* helper,
                        bool with_kept_thread) {
  next_ = first_jobs_[&stage - stages_];
  end_ = next_ + stage.host_copies().size();
  offset_ = 0;
  done_.store(next_ == end_, std::memory_order_relaxed);
  helper_ = helper;
  if (has_helper()) helper_->Help(*this, with_kept_thread);
}

void LocalCopies::End() {
  done_.store(true, std::memory_order_relaxed);
  if (has_helper()) helper_->Join();
  helper_ = nullptr;
}

void LocalCopies::Copy(int64_t bytes) {
  while (bytes > 0 && !done()) {
    std::unique_lock lock(mutex_, std::defer_lock);
    if (has_helper()) lock.lock();
    if (next_ == end_) return;
    const Job& job = jobs_[next_];
    const auto& [from, to] = *job.copy;
    const int64_t begin = offset_;
    const int64_t left = job.bytes - begin;
    const bool sliced = bytes < left && job.can_be_sliced;
    const int64_t count = sliced ? bytes : left;
    offset_ = sliced ? begin + count : 0;
    if (!sliced && ++next_ == end_) {
      done_.store(true, std::memory_order_relaxed);
    }
    if (has_helper()) lock.unlock();
    if (job.is_short_run) {
      std::memcpy(MutableData(to) + begin, from.data() + begin, count);
    } else if (count == job.bytes) {
      CopyUnchecked(from, to);
    } else {
      CopySliceUnchecked(from, to, begin, count);
    }
    bytes -= count;
  }
}

}  // namespace shardkit::internal
