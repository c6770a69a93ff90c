#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_SAME_HOST_RESIDENT_PAGES_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_SAME_HOST_RESIDENT_PAGES_H_

#include <atomic>
#include <chrono>
#include <cstdint>

namespace shardkit::internal {

// Memory whose contents matter only for a while after each use, such as a ring.
// A process keeps the pages of the few that it used last, and gives the others
// back to the system, so that an idle subgroup costs little. If one is needed
// again within a second of its last use, it is in rotation with many others. It
// then keeps its pages until it has been idle for that long.
//
// One thread at a time uses each; different ones may be on different threads.
class ResidentPages {
 public:
  static constexpr int kMostKept = 8;

  ResidentPages(const ResidentPages&) = delete;
  ResidentPages& operator=(const ResidentPages&) = delete;

 protected:
  ResidentPages() = default;
  ~ResidentPages() = default;

  // TryRelease is not called between these two. Either may be repeated. Neither
  // allocates, and BeginUse takes a lock only if the pages were given back.
  void BeginUse() {
    if (!in_use_) Claim();
  }
  void EndUse();

  // The derived class's destructor must call this.
  void Forget();

  // Gives the pages back, or returns false if their contents still matter.
  // Called from any thread.
  virtual bool TryRelease() = 0;

 private:
  enum class State : uint8_t { kReleased, kIdle, kClaimed };
  struct Registry;
  using Clock = std::chrono::steady_clock;

  void Claim();

  bool in_use_ = false;
  std::atomic<State> state_{State::kReleased};
  std::atomic<Clock::time_point> last_use_{Clock::time_point::min()};
  // Guarded by the registry's lock.
  bool in_rotation_ = false;
  ResidentPages* next_ = nullptr;  // In the registry, unless released.
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_SAME_HOST_RESIDENT_PAGES_H_
