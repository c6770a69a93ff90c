#ifndef SHARDKIT_TENSOR_KERNELS_REDUCE_KERNELS_H_
#define SHARDKIT_TENSOR_KERNELS_REDUCE_KERNELS_H_

#include <cstddef>
#include <cstdint>

#include "shardkit/tensor/dtype.h"
#include "shardkit/tensor/reduce_op.h"

namespace shardkit::internal {

// Which vector instructions to use. The results have the same bits.
enum class InstructionSet : uint8_t {
  kBest,      // AVX2 and F16C if this processor has them.
  kPortable,  // What the compiler may assume, such as SSE2 or NEON.
};

// The loops of one reduction. They take unaligned memory and count in elements.
struct ReduceKernels {
  // On accumulators. `out` may be exactly `lhs` or `rhs`. Null if the operation
  // is not defined for the dtype.
  void (*combine)(const std::byte* lhs, const std::byte* rhs, std::byte* out,
                  int64_t count) = nullptr;
  // On accumulators, in place. Null for integers and BOOL.
  void (*divide)(std::byte* values, int64_t count, int64_t divisor) = nullptr;
  // From the dtype to accumulators, and back. Null if they are the same type.
  void (*widen)(const std::byte* in, std::byte* out, int64_t count) = nullptr;
  void (*narrow)(const std::byte* in, std::byte* out, int64_t count) = nullptr;
};

ReduceKernels FindReduceKernels(DType dtype, ReduceOp op, InstructionSet set);

}  // namespace shardkit::internal

#endif  // SHARDKIT_TENSOR_KERNELS_REDUCE_KERNELS_H_
