#ifndef SHARDKIT_TENSOR_CUDA_KERNELS_PLANNING_H_
#define SHARDKIT_TENSOR_CUDA_KERNELS_PLANNING_H_

// Turns copies, casts and reductions into launches of kernels.

#include <cstddef>
#include <cstdint>
#include <optional>

#include "absl/functional/function_ref.h"
#include "shardkit/tensor/cuda/kernels/launches.h"
#include "shardkit/tensor/dtype.h"
#include "shardkit/tensor/kernels/copy_loop.h"
#include "shardkit/tensor/kernels/reduce.h"

namespace shardkit::internal {

// The dtypes of a copy's two sides, for which CanCast holds. Its loop counts
// bytes as if both sides were of `loop`.
struct CopyDTypes {
  DType loop = DType::kU8;
  DType from = DType::kU8;
  DType to = DType::kU8;

  bool casts() const { return from != to; }
};

// Passes on the launches that carry out `loop` in its own order, with the
// widest words that it allows. There is one, unless the loop has more axes than
// the kernel. `from` is null for a fill.
void PlanCopy(const CopyLoop& loop, CopyDTypes dtypes, const std::byte* from,
              std::byte* to, absl::FunctionRef<void(KernelCopy&)> launch);

// The same work in tiles, if it is a transpose that gains by them.
std::optional<KernelTiles> AsTiles(const KernelCopy& copy);

// The same work as part of a batch, if it is small and simple enough.
std::optional<KernelBatch::Job> AsJob(const KernelCopy& copy);

// The arguments after `reducer` are those of its Step.
KernelReduce PlanReduce(const Reducer& reducer, const std::byte* lhs,
                        const std::byte* rhs, std::byte* out, int64_t count,
                        bool first, bool last, int64_t divisor);

}  // namespace shardkit::internal

#endif  // SHARDKIT_TENSOR_CUDA_KERNELS_PLANNING_H_
