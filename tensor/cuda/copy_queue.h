#ifndef SHARDKIT_TENSOR_CUDA_COPY_QUEUE_H_
#define SHARDKIT_TENSOR_CUDA_COPY_QUEUE_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "shardkit/tensor/cuda/kernels/planning.h"
#include "shardkit/tensor/cuda/stream_pool.h"
#include "shardkit/tensor/kernels/byte_view.h"
#include "shardkit/tensor/strided_array.h"

namespace shardkit::internal {

// Copies and casts that run in the background. Arrays have passed
// CheckAccessible, and the caller's stream has been awaited. For one thread.
//
// On each device, a Mark or a Reduce comes after the work before it and before
// the work after it. The copies in between must not depend on each other, since
// small ones wait to share a launch.
//
// The first error is kept, and later work is dropped. Destroying the queue
// waits for what has been started.
class CopyQueue {
 public:
  // A point in the queue: Mark returns one, and Wait blocks until the copies
  // before it are done. Fence 0 lies before all of them.
  using Fence = uint64_t;

  // Where Pack and Unpack have their bytes: in memory of LeasePinned, or where
  // the view's device has or has imported it.
  enum class Packed : uint8_t { kPinned, kOnDevice };

  explicit CopyQueue(Packed packed = Packed::kPinned) : packed_(packed) {}

  // As the methods of ByteView. A view in host memory is copied at once.
  void Pack(const ByteView& view, int64_t begin, int64_t count, std::byte* out);
  void Unpack(const ByteView& view, int64_t begin, int64_t count,
              const std::byte* in);

  // Takes arrays of which one is on a device, and the other on the same or
  // pinned. Contiguous arrays of one dtype may also be on two devices.
  void Copy(const StridedArray& from, const StridedArray& to);

  void CopyBytes(int device, const std::byte* from, std::byte* to,
                 int64_t count);

  // Repeats `size` bytes, a power of two up to 16, over an array on a device.
  void Fill(const StridedArray& to, const std::byte* element, int64_t size);

  void Reduce(int device, const KernelReduce& step);

  Fence Mark();
  bool Reached(Fence fence);
  void Wait(Fence fence);
  void WaitForAll() { Wait(Mark()); }

  const absl::Status& status() const { return status_; }

 private:
  // The queue's CUDA stream on one device.
  struct Lane {
    PooledStream::Lease stream;
    bool unmarked = false;  // Whether it has had work since the last Mark.
    std::unique_ptr<KernelBatch> batch = nullptr;  // Not yet launched.
  };

  struct Marker {
    Fence fence;
    PooledStream* stream;
    CudaRuntime::Event event;
  };

  void Submit(int device, absl::FunctionRef<absl::Status(Lane&)> work);
  void Start(int device, CopyLoop& loop, CopyDTypes dtypes,
             const std::byte* from, std::byte* to, bool within_device);
  static absl::Status AddToBatch(Lane& lane, const KernelBatch::Job& job);
  static absl::Status LaunchBatch(Lane& lane);
  void Retire(const absl::Status& outcome);

  Packed packed_;
  std::vector<Lane> lanes_;  // One for each device that has been used.
  std::deque<Marker> markers_;
  Fence last_fence_ = 0;
  absl::Status status_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_TENSOR_CUDA_COPY_QUEUE_H_
