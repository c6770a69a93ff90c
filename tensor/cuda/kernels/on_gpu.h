#ifndef SHARDKIT_TENSOR_CUDA_KERNELS_ON_GPU_H_
#define SHARDKIT_TENSOR_CUDA_KERNELS_ON_GPU_H_

#include <cuda_runtime_api.h>

#include "shardkit/tensor/cuda/kernels/launches.h"

namespace shardkit::internal {

// Both act on the current device.
cudaError_t LoadKernelsOnGpu();
cudaError_t LaunchOnGpu(const KernelLaunch& launch, cudaStream_t stream);

}  // namespace shardkit::internal

#endif  // SHARDKIT_TENSOR_CUDA_KERNELS_ON_GPU_H_
