#include <algorithm>

#include "shardkit/tensor/cuda/kernels/kernels.h"
#include "shardkit/tensor/cuda/kernels/on_gpu.h"

namespace shardkit::internal {
namespace {

struct GpuBlock {
  template <typename Work>
  __device__ __forceinline__ void ForEachThread(Work work) const {
    work(static_cast<int>(threadIdx.x));
  }
  __device__ __forceinline__ void Synchronize() const { __syncthreads(); }
};

// Asking for room for 4 blocks keeps a thread to 64 registers.
template <typename Kernel>
__global__ void __launch_bounds__(kernel::kBlockThreads, 4)
    RunOnGpu(const __grid_constant__ typename Kernel::Launch launch,
             int64_t tasks) {
  __shared__ typename Kernel::Shared shared;
  kernel::RunBlock<Kernel>(launch, tasks, blockIdx.x, gridDim.x, GpuBlock(),
                           shared);
}

}  // namespace

cudaError_t LoadKernelsOnGpu() {
  cudaError_t error = cudaSuccess;
  kernel::ForEachKernel([&](const KernelLaunch& launch) {
    if (error != cudaSuccess) return;
    error = kernel::WithKernel(launch, [](auto body, const auto&) {
      cudaFuncAttributes unused;
      return cudaFuncGetAttributes(&unused, RunOnGpu<decltype(body)>);
    });
  });
  return error;
}

cudaError_t LaunchOnGpu(const KernelLaunch& launch, cudaStream_t stream) {
  return kernel::WithKernel(launch, [&](auto body, const auto& arguments) {
    using Kernel = decltype(body);
    int64_t tasks = Kernel::Tasks(arguments);
    void* pointers[] = {const_cast<typename Kernel::Launch*>(&arguments),
                        &tasks};
    // Unlike <<<>>>, this tells its own error from an earlier one of the
    // user's.
    return cudaLaunchKernel(
        RunOnGpu<Kernel>,
        dim3(static_cast<unsigned>(std::min(tasks, kernel::kMaxBlocks))),
        dim3(kernel::kBlockThreads), pointers, 0, stream);
  });
}

}  // namespace shardkit::internal
