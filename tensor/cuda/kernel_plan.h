#ifndef SHARDKIT_TENSOR_CUDA_KERNEL_PLAN_H_
#define SHARDKIT_TENSOR_CUDA_KERNEL_PLAN_H_

#include <cstddef>

#include "absl/functional/function_ref.h"
#include "shardkit/tensor/cuda/kernel_copy.h"
#include "shardkit/tensor/kernels/copy_loop.h"

namespace shardkit::internal {

// Passes on the launches that carry out `loop` in its own order, with the
// widest words that its addresses allow. There is one, unless the loop has more
// axes than the kernel. `from` is null for a fill.
void PlanKernels(const CopyLoop& loop, const std::byte* from, std::byte* to,
                 absl::FunctionRef<void(KernelCopy&)> launch);

}  // namespace shardkit::internal

#endif  // SHARDKIT_TENSOR_CUDA_KERNEL_PLAN_H_
