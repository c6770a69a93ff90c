#include "shardkit/collectives/transport/host/copy_thread.h"

#include <system_error>

#include "shardkit/base/signals_blocked.h"
#include "shardkit/collectives/transport/host/local_copies.h"

namespace shardkit::internal {

CopyThread::~CopyThread() {
  if (!thread_.joinable()) return;
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

bool CopyThread::EnsureStarted() {
  const std::lock_guard lock(mutex_);
  if (thread_.joinable()) return true;
  try {
    const AllSignalsBlocked inherited_by_the_thread;
    thread_ = std::thread(&CopyThread::Run, this);
  } catch (const std::system_error&) {
    return false;
  }
  return true;
}

void CopyThread::Help(LocalCopies& copies) {
  {
    const std::lock_guard lock(mutex_);
    work_ = &copies;
  }
  changed_.notify_all();
}

void CopyThread::Join() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return work_ == nullptr; });
}

void CopyThread::Run() {
  constexpr int64_t kSliceBytes = 2 << 20;
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return work_ != nullptr || stopping_; });
    if (stopping_) return;
    LocalCopies& copies = *work_;
    lock.unlock();
    while (!copies.done()) copies.Copy(kSliceBytes);
    lock.lock();
    work_ = nullptr;
    changed_.notify_all();
  }
}

}  // namespace shardkit::internal
