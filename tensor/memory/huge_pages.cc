#include "shardkit/tensor/memory/huge_pages.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>

namespace shardkit::internal {
namespace {

constexpr int64_t kMaxCachedPages = kMaxCachedBytes / kHugePageBytes;

// A lock that nobody waits for: whoever finds it taken goes to the system
// instead. So a child forked while another thread held it cannot hang.
class TryLock {
 public:
  bool try_lock() { return !taken_.exchange(true, std::memory_order_acquire); }
  void unlock() { taken_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> taken_{false};
};

// The pages freed most recently. Has no destructor, so tensors may be freed
// during exit.
class PageCache {
 public:
  // Returns null unless `count` consecutive pages are at hand.
  std::byte* Take(int64_t count) {
    const std::unique_lock<TryLock> hold(lock_, std::try_to_lock);
    if (!hold.owns_lock() || count > size_) return nullptr;
    for (int64_t i = size_ - 1; i >= 0; --i) {
      // Tries the run that ends with this page: runs are put in rising order.
      const uintptr_t last = reinterpret_cast<uintptr_t>(pages_[i]);
      const auto in_run = [&](std::byte* page) {
        return last - reinterpret_cast<uintptr_t>(page) <
               static_cast<uintptr_t>(count * kHugePageBytes);
      };
      if (std::count_if(pages_, pages_ + size_, in_run) == count) {
        std::byte* const first = pages_[i] - (count - 1) * kHugePageBytes;
        size_ = std::remove_if(pages_, pages_ + size_, in_run) - pages_;
        return first;
      }
    }
    return nullptr;
  }

  // Unmaps the oldest pages to make room. Returns false if it takes nothing.
  bool Put(std::byte* first, int64_t count) {
    if (count > kMaxCachedPages) return false;
    const std::unique_lock<TryLock> hold(lock_, std::try_to_lock);
    if (!hold.owns_lock()) return false;
    const int64_t excess = size_ + count - kMaxCachedPages;
    if (excess > 0) {
      for (int64_t i = 0; i < excess; ++i) munmap(pages_[i], kHugePageBytes);
      size_ = std::copy(pages_ + excess, pages_ + size_, pages_) - pages_;
    }
    for (int64_t i = 0; i < count; ++i) {
      pages_[size_++] = first + i * kHugePageBytes;
    }
    return true;
  }

 private:
  TryLock lock_;
  std::byte* pages_[kMaxCachedPages] = {};  // Oldest first.
  int64_t size_ = 0;
};

PageCache cache;

std::byte* Map(int64_t bytes) {
  // Maps one page too many, and trims both ends to get the alignment.
  void* const mapping =
      mmap(nullptr, bytes + kHugePageBytes, PROT_READ | PROT_WRITE,
           MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  const size_t head = -reinterpret_cast<uintptr_t>(mapping) % kHugePageBytes;
  std::byte* const first = static_cast<std::byte*>(mapping) + head;
  if (head > 0) munmap(mapping, head);
  munmap(first + bytes, kHugePageBytes - head);
#ifdef MADV_HUGEPAGE
  madvise(first, bytes, MADV_HUGEPAGE);  // Only a hint, so failure is harmless.
#endif
  return first;
}

}  // namespace

std::byte* AcquireHugePages(int64_t count) {
  std::byte* const cached = cache.Take(count);
  return cached != nullptr ? cached : Map(count * kHugePageBytes);
}

void ReleaseHugePages(std::byte* first, int64_t count) {
  if (!cache.Put(first, count)) munmap(first, count * kHugePageBytes);
}

}  // namespace shardkit::internal
