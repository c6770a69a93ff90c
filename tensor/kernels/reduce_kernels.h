#ifndef SHARDKIT_TENSOR_KERNELS_REDUCE_KERNELS_H_
#define SHARDKIT_TENSOR_KERNELS_REDUCE_KERNELS_H_

#include <cstddef>
#include <cstdint>

#include "shardkit/tensor/dtype.h"
#include "shardkit/tensor/kernels/instruction_set.h"
#include "shardkit/tensor/reduce_op.h"

namespace shardkit::internal {

// The loops of one reduction. They take unaligned memory and count in elements.
struct ReduceKernels {
  // On accumulators. `out` may be exactly `lhs` or `rhs`.
  void (*combine)(const std::byte* lhs, const std::byte* rhs, std::byte* out,
                  int64_t count) = nullptr;
  // On accumulators, in place. Null for integers and BOOL.
  void (*divide)(std::byte* values, int64_t count, int64_t divisor) = nullptr;
  // As `combine`, but all three are of a dtype that accumulates in F32: a whole
  // reduction of two addends in one pass. May be null.
  void (*combine_halves)(const std::byte* lhs, const std::byte* rhs,
                         std::byte* out, int64_t count) = nullptr;
};

// Null if the operation is not defined for the dtype.
const ReduceKernels* FindReduceKernels(DType dtype, ReduceOp op,
                                       InstructionSet set);

}  // namespace shardkit::internal

#endif  // SHARDKIT_TENSOR_KERNELS_REDUCE_KERNELS_H_
