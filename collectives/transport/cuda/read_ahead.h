#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_CUDA_READ_AHEAD_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_CUDA_READ_AHEAD_H_

#include <cstddef>
#include <cstdint>
#include <deque>

#include "absl/status/status.h"
#include "shardkit/collectives/exchange/stream.h"
#include "shardkit/collectives/transport/cuda/pinned_slots.h"
#include "shardkit/tensor/cuda/copy_queue.h"

namespace shardkit::internal {

// Copies messages from a device into pinned slots before they are asked for.
// Streams take turns, a message at a time, in the order of Announce.
class ReadAhead {
 public:
  explicit ReadAhead(int64_t chunk_bytes) : chunk_bytes_(chunk_bytes) {}

  PinnedSlots& slots() { return slots_; }

  // The stream will be read from `first` to its end.
  void Announce(const Stream& stream, const Stream::Message& first);

  // Starts copies into the free slots.
  void Refill();

  // Waits for the next message, which must be this one. Its slot is valid until
  // it is released. Some slot must be free, or hold a message not yet taken.
  std::byte* Take(const Stream& stream, const Stream::Message& message);

  // Frees the slot that was taken first, and refills.
  void Release();

  absl::Status status() const;

 private:
  struct Read {
    const Stream* stream;
    Stream::Message message;
    std::byte* slot = nullptr;
    CopyQueue::Fence filled = 0;
  };

  const int64_t chunk_bytes_;
  PinnedSlots slots_;  // Outlives the queue.
  CopyQueue queue_;
  std::deque<Read> announced_;
  std::deque<Read> started_;
  int taken_ = 0;
  absl::Status order_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_CUDA_READ_AHEAD_H_
