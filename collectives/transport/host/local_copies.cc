#include "shardkit/collectives/transport/host/local_copies.h"

#include "shardkit/tensor/kernels/byte_view.h"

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

void LocalCopies::Begin(const Stage& stage, CopyThread* helper,
                        bool with_kept_thread) {
  copies_ = &stage.host_copies();
  next_ = 0;
  offset_ = 0;
  done_.store(copies_->empty(), std::memory_order_relaxed);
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
    if (next_ == copies_->size()) return;
    const auto& [from, to] = (*copies_)[next_];
    const int64_t total = from.num_bytes();
    const int64_t begin = offset_;
    const int64_t left = total - begin;
    const bool sliced =
        bytes < left && (from.is_contiguous() || to.is_contiguous());
    const int64_t count = sliced ? bytes : left;
    offset_ = sliced ? begin + count : 0;
    if (!sliced && ++next_ == copies_->size()) {
      done_.store(true, std::memory_order_relaxed);
    }
    if (has_helper()) lock.unlock();
    if (count == total) {
      CopyUnchecked(from, to);
    } else {
      CopySliceUnchecked(from, to, begin, count);
    }
    bytes -= count;
  }
}

}  // namespace shardkit::internal
