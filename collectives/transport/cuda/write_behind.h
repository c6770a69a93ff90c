#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_CUDA_WRITE_BEHIND_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_CUDA_WRITE_BEHIND_H_

#include <cstddef>
#include <vector>

#include "absl/status/status.h"
#include "shardkit/collectives/exchange/stream.h"
#include "shardkit/collectives/transport/cuda/pinned_slots.h"
#include "shardkit/tensor/cuda/copy_queue.h"

namespace shardkit::internal {

// Copies messages from pinned slots to a device while the next ones arrive.
class WriteBehind {
 public:
  PinnedSlots& slots() { return slots_; }

  // Waits until the next slot has been read. Fewer slots than there are may be
  // reserved at a time, and they are uploaded in order.
  std::byte* Reserve();

  void Upload(const Stream& stream, const Stream::Message& message,
              const std::byte* slot);

  void WaitForAll() { queue_.WaitForAll(); }

  absl::Status status() const { return queue_.status(); }

 private:
  PinnedSlots slots_;  // Outlives the queue.
  CopyQueue queue_;
  std::vector<CopyQueue::Fence> emptied_;  // For each slot.
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_CUDA_WRITE_BEHIND_H_
