#include "shardkit/collectives/transport/host/copy_thread.h"

#include <system_error>

#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/signals_blocked.h"
#include "shardkit/collectives/transport/host/local_copies.h"

namespace shardkit::internal {
namespace {

void TakeSlices(LocalCopies& copies) {
  constexpr int64_t kSliceBytes = 2 << 20;
  while (!copies.done()) copies.Copy(kSliceBytes);
}

}  // namespace

CopyThread::~CopyThread() {
  if (!kept_.joinable()) return;
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  kept_.join();
}

bool CopyThread::EnsureKept() {
  const std::lock_guard lock(mutex_);
  if (kept_.joinable()) return true;
  try {
    const AllSignalsBlocked inherited_by_the_thread;
    kept_ = std::thread(&CopyThread::Run, this);
  } catch (const std::system_error&) {
    return false;
  }
  return true;
}

void CopyThread::Help(LocalCopies& copies, bool with_kept_thread) {
  if (!with_kept_thread) {
    IgnoreExceptions([&] {
      const AllSignalsBlocked inherited_by_the_thread;
      temporary_ = std::thread([&copies] { TakeSlices(copies); });
    });
    return;
  }
  {
    const std::lock_guard lock(mutex_);
    work_ = &copies;
  }
  changed_.notify_all();
}

void CopyThread::Join() {
  if (temporary_.joinable()) return temporary_.join();
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return work_ == nullptr; });
}

void CopyThread::Run() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return work_ != nullptr || stopping_; });
    if (stopping_) return;
    LocalCopies& copies = *work_;
    lock.unlock();
    TakeSlices(copies);
    lock.lock();
    work_ = nullptr;
    changed_.notify_all();
  }
}

}  // namespace shardkit::internal
