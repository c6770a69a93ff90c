#include "shardkit/collectives/transport/host/local_copies.h"

#include <algorithm>
#include <system_error>

#include "shardkit/base/signals_blocked.h"
#include "shardkit/tensor/kernels/byte_view.h"

namespace shardkit::internal {
namespace {

constexpr int64_t kWorthAThreadBytes = 8 << 20;
constexpr int64_t kHelperSliceBytes = 2 << 20;

bool IsLopsided(const Stage& stage) {
  if (stage.outgoing().empty() == stage.incoming().empty()) return false;
  int64_t bytes = 0;
  for (const Stage::LocalCopy& copy : stage.copies())
    bytes += copy.from.num_bytes();
  return bytes >= kWorthAThreadBytes;
}

}  // namespace

LocalWork::LocalWork(const Stage& stage)
    : copies_(stage.copies()), done_(copies_.empty()) {
  if (!IsLopsided(stage)) return;
  try {
    const AllSignalsBlocked inherited_by_the_thread;
    helper_ = std::thread([this] {
      while (!done()) Copy(kHelperSliceBytes);
    });
  } catch (const std::system_error&) {
    return;  // The calling thread takes every slice.
  }
}

LocalWork::~LocalWork() {
  done_.store(true, std::memory_order_relaxed);
  if (helper_.joinable()) helper_.join();
}

void LocalWork::Copy(int64_t bytes) {
  while (bytes > 0 && !done()) {
    std::unique_lock lock(mutex_);
    if (next_ == copies_.size()) return;
    const auto& [from, to] = copies_[next_];
    const int64_t begin = offset_;
    const int64_t left = from.num_bytes() - begin;
    const bool sliced = from.is_contiguous() || to.is_contiguous();
    const int64_t count = sliced ? std::min(bytes, left) : left;
    offset_ = count == left ? 0 : begin + count;
    if (count == left && ++next_ == copies_.size()) {
      done_.store(true, std::memory_order_relaxed);
    }
    lock.unlock();
    if (count == from.num_bytes()) {
      CopyUnchecked(from, to);
    } else {
      CopySliceUnchecked(from, to, begin, count);
    }
    bytes -= count;
  }
}

}  // namespace shardkit::internal
