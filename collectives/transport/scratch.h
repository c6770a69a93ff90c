#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_SCRATCH_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_SCRATCH_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "shardkit/tensor/memory/allocator.h"

namespace shardkit::internal {

// A group's scratch memory. The group runs one call at a time, so a call shares
// the block of earlier ones if that is large enough. Thread-safe.
class ScratchPool {
 public:
  struct Share {
    Block block;  // Freed when its last user drops it.
    int64_t bytes = 0;
  };

  // A block of at least that size.
  absl::StatusOr<Share> Get(int64_t bytes);

 private:
  std::mutex mutex_;
  std::weak_ptr<std::byte> latest_;
  int64_t latest_bytes_ = 0;
};

// Equal slots of scratch memory, taken and given back in the same order.
class ScratchSlots {
 public:
  // Null if all are taken.
  std::byte* Take() {
    if (taken_ == count_) return nullptr;
    ++taken_;
    std::byte* const slot = at(next_);
    next_ = (next_ + 1) % count_;
    return slot;
  }
  void GiveBack() { --taken_; }

  bool Contains(const std::byte* data) const {
    const auto offset =
        reinterpret_cast<uintptr_t>(data) - reinterpret_cast<uintptr_t>(first_);
    return offset < static_cast<uintptr_t>(count_ * slot_bytes_);
  }

  // Slots lie side by side.
  std::byte* at(int index) const { return first_ + index * slot_bytes_; }

 private:
  friend class Scratch;

  int count_ = 0;
  int64_t slot_bytes_ = 0;
  std::byte* first_ = nullptr;
  int next_ = 0;
  int taken_ = 0;
};

// The scratch memory of one call: some slots for each queue of StreamUse.
class Scratch {
 public:
  explicit Scratch(ScratchPool& pool) : pool_(pool) {}

  // Forgets what was required, but keeps the memory for the next Allocate.
  void Clear(int64_t chunk_bytes);

  // The slots of `queue`, which will be at least this many and this large. They
  // may be used after Allocate.
  ScratchSlots& Require(int queue, int count, int64_t slot_bytes);
  absl::Status Allocate();

  // Drops the memory if there is more than this, and returns whether it did.
  // Allocate must then follow.
  bool Trim(int64_t bytes_to_keep);

 private:
  ScratchPool& pool_;
  int64_t chunk_bytes_ = 0;
  std::vector<std::unique_ptr<ScratchSlots>> queues_;
  ScratchPool::Share share_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_SCRATCH_H_
