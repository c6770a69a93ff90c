#ifndef SHARDKIT_TENSOR_CUDA_RUNTIME_H_
#define SHARDKIT_TENSOR_CUDA_RUNTIME_H_

#include <array>
#include <cstddef>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "shardkit/tensor/cuda/kernels/launches.h"

namespace shardkit::internal {

// A cudaStream_t. Null is the current device's legacy default stream.
using CudaStream = void*;

// All that Shardkit asks of CUDA, mostly a method for each call, with the
// semantics of the CUDA runtime. Thread-safe. A lack of memory is
// ResourceExhausted; of a driver or a GPU, FailedPrecondition; and any other
// error is Internal.
class CudaRuntime {
 public:
  using Event = void*;
  using IpcHandle = std::array<std::byte, 64>;

  enum class Memory : uint8_t { kPageable, kPinned, kDevice, kManaged };

  struct Location {
    Memory memory;
    int device;  // For kDevice.
  };

  virtual absl::StatusOr<int> CountDevices() = 0;
  virtual absl::StatusOr<int> GetDevice() = 0;
  virtual absl::Status SetDevice(int device) = 0;
  virtual absl::StatusOr<int64_t> MaxPitch(int device) = 0;

  // Loads our kernels onto the current device now. CUDA would otherwise load
  // each at its first launch, and might stall a transfer to do so.
  virtual absl::Status LoadKernels() = 0;

  // From and to the current device's pool. Any stream may use the memory at
  // once. Free returns without waiting, and the memory is reused only after all
  // the work that was then queued on the device.
  virtual absl::StatusOr<std::byte*> Allocate(int64_t bytes) = 0;
  virtual absl::Status Free(std::byte* memory) = 0;

  // Memory on the current device that other processes can open, unlike the
  // pool's. It cannot be freed.
  virtual absl::StatusOr<std::byte*> AllocateExported(int64_t bytes,
                                                      IpcHandle& handle) = 0;
  // Maps another process's, so that the current device can read it.
  virtual absl::StatusOr<std::byte*> Import(const IpcHandle& handle) = 0;
  virtual absl::Status CloseImport(std::byte* memory) = 0;

  // Pinned memory has one address on the host and on every device. Freeing it
  // may wait for a whole device.
  virtual absl::StatusOr<std::byte*> AllocatePinned(int64_t bytes) = 0;
  virtual absl::Status FreePinned(std::byte* memory) = 0;
  virtual absl::StatusOr<Location> Locate(const std::byte* address) = 0;

  // These belong to the current device. A stream is not ordered with any other,
  // and an event is recorded only in a stream of its own device.
  virtual absl::StatusOr<CudaStream> CreateStream() = 0;
  virtual absl::Status SynchronizeStream(CudaStream stream) = 0;
  virtual absl::StatusOr<Event> CreateEvent() = 0;
  virtual absl::Status RecordEvent(Event event, CudaStream stream) = 0;
  virtual absl::StatusOr<bool> QueryEvent(Event event) = 0;
  virtual absl::Status SynchronizeEvent(Event event) = 0;

  // These return before the work is done, and are never given pageable memory,
  // with which they might not. A pitch is from `width` to MaxPitch. A kernel
  // runs on the current device, and reaches only its memory, its imports and
  // pinned memory. Only CopyBetween may be given two devices.
  virtual absl::Status Copy(const std::byte* from, std::byte* to, int64_t bytes,
                            CudaStream stream) = 0;
  virtual absl::Status Copy2D(const std::byte* from, int64_t from_pitch,
                              std::byte* to, int64_t to_pitch, int64_t width,
                              int64_t height, CudaStream stream) = 0;
  virtual absl::Status CopyBetween(const std::byte* from, int from_device,
                                   std::byte* to, int to_device, int64_t bytes,
                                   CudaStream stream) = 0;
  virtual absl::Status Launch(const KernelLaunch& launch,
                              CudaStream stream) = 0;

 protected:
  ~CudaRuntime() = default;
};

// Returns Unimplemented in a build without CUDA, and FailedPrecondition in the
// forked child of a process that has called this.
absl::StatusOr<CudaRuntime*> GetCudaRuntime();

// Call this before any use of CUDA. `runtime` must live for ever.
void SetCudaRuntimeForTesting(CudaRuntime* runtime);

// Runs `work` with `device` current, and then restores the caller's.
absl::Status OnDevice(int device,
                      absl::FunctionRef<absl::Status(CudaRuntime&)> work);

}  // namespace shardkit::internal

#endif  // SHARDKIT_TENSOR_CUDA_RUNTIME_H_
