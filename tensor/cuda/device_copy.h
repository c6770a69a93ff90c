#ifndef SHARDKIT_TENSOR_CUDA_DEVICE_COPY_H_
#define SHARDKIT_TENSOR_CUDA_DEVICE_COPY_H_

// Copies of which at least one side is on a CUDA device. Arrays have passed
// CheckAccessible, and do not share memory. If their dtypes differ, CanCast
// holds.

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "shardkit/tensor/cuda/copy_queue.h"
#include "shardkit/tensor/kernels/byte_view.h"
#include "shardkit/tensor/memory/allocator.h"
#include "shardkit/tensor/strided_array.h"

namespace shardkit::internal {

// Carries out copies a little at a time, once the caller's streams have been
// awaited. What CUDA cannot copy in one go passes through pinned chunks.
class DeviceCopier {
 public:
  // Gets whatever memory this copy will need. Call it before Add.
  absl::Status Reserve(const StridedArray& from, const StridedArray& to);

  void Add(const StridedArray& from, const StridedArray& to);

  // Starts the small copies that are waiting to share a launch.
  void Launch() { direct_.Mark(); }

  // Moves on by one chunk. Returns false if no work was left for the host.
  bool Step();

  // Completes every copy, or returns the first error.
  absl::Status Finish();

 private:
  static constexpr int kSlots = 3;

  struct Job {
    ByteView from;
    ByteView to;
    int64_t begun = 0;
  };

  struct Chunk {
    ByteView to;
    int64_t begin;
    int64_t count;
    int slot;
    CopyQueue::Fence filled;
  };

  std::optional<Chunk> StartChunk();

  Block slots_;  // Outlives the queues.
  CopyQueue direct_;
  CopyQueue reads_;
  CopyQueue writes_;
  std::deque<Job> jobs_;
  std::optional<Chunk> reading_;
  std::array<CopyQueue::Fence, kSlots> emptied_{};
  int next_slot_ = 0;
};

// AwaitCallerStream, if the array is on a device.
absl::Status AwaitCallerOf(const StridedArray& array);

// These await the caller's streams, and return once they are complete.

// This one also takes two arrays in host memory.
absl::Status CopyAnywhere(const StridedArray& from, const StridedArray& to);

// As CopyQueue::Fill.
absl::Status FillOnDevice(const StridedArray& to, const std::byte* element,
                          int64_t size);

// Passes on an array's bytes in row-major order, a chunk of host memory at a
// time, while the next one is being copied.
absl::Status ReadFromDevice(
    const StridedArray& from,
    absl::FunctionRef<absl::Status(const std::byte*, int64_t size)> consume);

}  // namespace shardkit::internal

#endif  // SHARDKIT_TENSOR_CUDA_DEVICE_COPY_H_
