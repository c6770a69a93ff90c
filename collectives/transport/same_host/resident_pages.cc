#include "shardkit/collectives/transport/same_host/resident_pages.h"

#include <pthread.h>

#include <mutex>
#include <new>

namespace shardkit::internal {

// All those that have their pages.
struct ResidentPages::Registry {
  static Registry& Get() {
    static Registry registry;
    // A forked child has none of its parent's segments, and perhaps not the
    // thread that held the lock.
    [[maybe_unused]] static const int registered =
        pthread_atfork(nullptr, nullptr, [] { new (&registry) Registry; });
    return registry;
  }

  void Remove(const ResidentPages& pages) {
    for (ResidentPages** link = &first; *link != nullptr;
         link = &(*link)->next_) {
      if (*link != &pages) continue;
      *link = pages.next_;
      --count;
      return;
    }
  }

  static bool WasUsedRecently(const ResidentPages& pages) {
    return pages.last_use_.load() > Clock::now() - std::chrono::seconds(1);
  }

  // The least recently used of those that may be released.
  ResidentPages* OldestUsedAfter(Clock::time_point time) const {
    ResidentPages* oldest = nullptr;
    for (ResidentPages* pages = first; pages != nullptr; pages = pages->next_) {
      if (pages->state_ != State::kIdle || pages->last_use_.load() <= time ||
          (pages->in_rotation_ && WasUsedRecently(*pages))) {
        continue;
      }
      if (oldest == nullptr ||
          pages->last_use_.load() < oldest->last_use_.load()) {
        oldest = pages;
      }
    }
    return oldest;
  }

  void MakeRoom() {
    Clock::time_point tried = Clock::time_point::min();
    for (int tries = count; tries > 0 && count >= kMostKept; --tries) {
      ResidentPages* const pages = OldestUsedAfter(tried);
      if (pages == nullptr) return;
      tried = pages->last_use_;
      State idle = State::kIdle;
      if (!pages->state_.compare_exchange_strong(idle, State::kClaimed))
        continue;
      const bool released = pages->TryRelease();
      if (released) Remove(*pages);
      pages->state_ = released ? State::kReleased : State::kIdle;
    }
  }

  std::mutex mutex;
  ResidentPages* first = nullptr;
  int count = 0;
};

void ResidentPages::Claim() {
  in_use_ = true;
  State idle = State::kIdle;
  if (state_.compare_exchange_strong(idle, State::kClaimed)) return;
  Registry& registry = Registry::Get();
  // This also waits for another thread's attempt to release the pages.
  const std::lock_guard lock(registry.mutex);
  if (state_.exchange(State::kClaimed) != State::kReleased) return;
  in_rotation_ = Registry::WasUsedRecently(*this);
  registry.MakeRoom();
  next_ = registry.first;
  registry.first = this;
  ++registry.count;
}

void ResidentPages::EndUse() {
  if (!in_use_) return;
  in_use_ = false;
  last_use_.store(Clock::now(), std::memory_order_relaxed);
  state_.store(State::kIdle, std::memory_order_release);
}

void ResidentPages::Forget() {
  Registry& registry = Registry::Get();
  const std::lock_guard lock(registry.mutex);
  registry.Remove(*this);
}

}  // namespace shardkit::internal
