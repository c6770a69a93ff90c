#ifndef SHARDKIT_TENSOR_KERNELS_CAST_H_
#define SHARDKIT_TENSOR_KERNELS_CAST_H_

// Casts among F64, F32, F16, BF16, F8_E4M3 and F8_E5M2, with PyTorch's bits:
//  - They round to nearest, ties to even, and keep subnormals and signed zeros.
//  - F64 is rounded to F32 first, whatever the target.
//  - F8_E4M3 saturates at 448. The others overflow to infinity.
//  - A NaN becomes a quiet NaN.
// The bits depend on neither the processor nor the floating-point mode. Memory
// may be unaligned, the two sides must not overlap, and nothing is allocated.

#include <cstddef>
#include <cstdint>

#include "shardkit/tensor/dtype.h"
#include "shardkit/tensor/kernels/copy_loop.h"
#include "shardkit/tensor/kernels/instruction_set.h"
#include "shardkit/tensor/strided_array.h"

namespace shardkit::internal {

// Whether both are among those six, or are equal. All below require this.
bool CanCast(DType from, DType to);

// The dtype in which a cast's elements travel: the smaller one, and `to` if
// they are as wide. A receiver can then pass on exactly what it got.
inline DType WireDType(DType from, DType to) {
  return BitWidth(from) < BitWidth(to) ? from : to;
}

// Copies between arrays of one shape in host memory, with any strides. Equal
// dtypes are copied bit for bit. CopyAnywhere (cuda/device_copy.h) does the
// same on any device.
void CastCopy(const StridedArray& from, const StridedArray& to);

// Casts what `loop` visits, between dtypes that differ. The loop is in bytes as
// if both sides were of `loop_dtype`.
void StridedCast(CopyLoop&& loop, DType loop_dtype, DType from,
                 const std::byte* in, DType to, std::byte* out);

// Casts `count` consecutive elements, between dtypes that differ.
void CastElements(DType from, const std::byte* in, DType to, std::byte* out,
                  int64_t count, InstructionSet set = BestInstructionSet());

}  // namespace shardkit::internal

#endif  // SHARDKIT_TENSOR_KERNELS_CAST_H_
