#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_CUDA_PINNED_SLOTS_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_CUDA_PINNED_SLOTS_H_

#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/tensor/cuda/memory.h"
#include "shardkit/tensor/memory/allocator.h"

namespace shardkit::internal {

// A ring of equal slots in pinned memory, leased for one run of a call.
class PinnedSlots {
 public:
  absl::Status Allocate(int count, int64_t slot_bytes) {
    slot_bytes_ = (slot_bytes + 63) / 64 * 64;
    SHARDKIT_ASSIGN_OR_RETURN(memory_, LeasePinned(count * slot_bytes_));
    count_ = count;
    return absl::OkStatus();
  }

  int count() const { return count_; }

  std::byte* Next() {
    std::byte* const slot = memory_.get() + next_ * slot_bytes_;
    next_ = (next_ + 1) % count_;
    return slot;
  }

  size_t IndexOf(const std::byte* slot) const {
    return (slot - memory_.get()) / slot_bytes_;
  }

 private:
  Block memory_;
  int64_t slot_bytes_ = 0;
  int count_ = 0;
  int next_ = 0;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_CUDA_PINNED_SLOTS_H_
