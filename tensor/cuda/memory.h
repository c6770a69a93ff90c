#ifndef SHARDKIT_TENSOR_CUDA_MEMORY_H_
#define SHARDKIT_TENSOR_CUDA_MEMORY_H_

#include <cstdint>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "shardkit/tensor/cuda/runtime.h"
#include "shardkit/tensor/device.h"
#include "shardkit/tensor/memory/allocator.h"
#include "shardkit/tensor/strided_array.h"

namespace shardkit::internal {

// Checks that a CUDA device exists. One with no index is the current one.
absl::StatusOr<Device> ResolveCudaDevice(Device device);

// `device` must come from ResolveCudaDevice.
absl::StatusOr<Block> AllocateOnCuda(Device device, int64_t bytes);

// Another process's memory, for `device` to read.
absl::StatusOr<Block> ImportOnCuda(int device,
                                   const CudaRuntime::IpcHandle& handle);

absl::StatusOr<Block> AllocatePinned(int64_t bytes);

// Pinned memory that goes back to a pool, since pinning is slow and unpinning
// waits for the device. Sizes are powers of two and a block serves any smaller
// request, so the pool holds little more than the most ever in use at once.
absl::StatusOr<Block> LeasePinned(int64_t bytes);

// Says whether `device` is stuck. CUDA may wait for a device before it frees
// memory, so while one is stuck, freeing is put off. Otherwise a call that has
// timed out would hang as it released its buffers.
void DeferFreeing(int device, bool stuck);

// Returns an error unless Shardkit can read and write the array: it is on the
// cpu, or it lies in the memory of the CUDA device that it names. A kernel that
// was given any other address would ruin the device for the whole process.
absl::Status CheckAccessible(const StridedArray& array);

}  // namespace shardkit::internal

#endif  // SHARDKIT_TENSOR_CUDA_MEMORY_H_
