#ifndef SHARDKIT_TENSOR_CUDA_COPY_QUEUE_H_
#define SHARDKIT_TENSOR_CUDA_COPY_QUEUE_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "shardkit/tensor/cuda/stream_pool.h"
#include "shardkit/tensor/kernels/byte_view.h"
#include "shardkit/tensor/memory/allocator.h"
#include "shardkit/tensor/strided_array.h"

namespace shardkit::internal {

// Copies that run in the background, in order on each device. Arrays have
// passed CheckAccessible, and the caller's stream has been awaited. For one
// thread.
//
// The first error is kept, and later work is dropped. Destroying the queue
// waits for what has been started.
class CopyQueue {
 public:
  // A point in the queue: Mark returns one, and Wait blocks until the copies
  // before it are done. Fence 0 lies before all of them.
  using Fence = uint64_t;

  // As the methods of ByteView, to and from memory of LeasePinned. A view in
  // host memory is copied at once. The host does all casts, so for a view on a
  // device that casts, they wait for the device.
  void Pack(const ByteView& view, int64_t begin, int64_t count, std::byte* out);
  void Unpack(const ByteView& view, int64_t begin, int64_t count,
              const std::byte* in);

  // Gets the pinned memory for such casts now, rather than at the first one.
  absl::Status ReserveForCasts();

  // Takes two arrays of one dtype on one device, with any strides. It also
  // takes contiguous arrays of which one is on a device, and the other pinned
  // or on a second.
  void Copy(const StridedArray& from, const StridedArray& to);

  // Repeats `size` bytes, a power of two up to 16, over an array on a device.
  void Fill(const StridedArray& to, const std::byte* element, int64_t size);

  Fence Mark();
  void Wait(Fence fence);
  void WaitForAll() { Wait(Mark()); }

  const absl::Status& status() const { return status_; }

 private:
  // The queue's CUDA stream on one device.
  struct Lane {
    PooledStream::Lease stream;
    bool unmarked = false;  // Whether it has had work since the last Mark.
  };

  struct Marker {
    Fence fence;
    PooledStream* stream;
    CudaRuntime::Event event;
  };

  void Submit(int device, absl::FunctionRef<absl::Status(PooledStream&)> work);
  void Start(int device, const CopyLoop& loop, const std::byte* from,
             std::byte* to, bool within_device);

  // Calls visit(at, count) for pieces of `count` of a view's bytes, each of
  // which fits `uncast_`.
  void ForEachCastPiece(
      const ByteView& view, int64_t count,
      absl::FunctionRef<void(int64_t at, int64_t count)> visit);

  Block uncast_;  // Elements as the device has them. Outlives the lanes.
  std::vector<Lane> lanes_;  // One for each device that has been used.
  std::deque<Marker> markers_;
  Fence last_fence_ = 0;
  absl::Status status_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_TENSOR_CUDA_COPY_QUEUE_H_
