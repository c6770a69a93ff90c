#ifndef SHARDKIT_TENSOR_KERNELS_CAST_KERNELS_H_
#define SHARDKIT_TENSOR_KERNELS_CAST_KERNELS_H_

#include <cstddef>
#include <cstdint>

#include "shardkit/tensor/dtype.h"
#include "shardkit/tensor/kernels/instruction_set.h"

namespace shardkit::internal {

// The loops between one dtype and F32, through which every cast goes. They take
// unaligned memory, count in elements, and need a DefaultFloatMode.
struct CastKernels {
  using Loop = void (*)(const std::byte* in, std::byte* out, int64_t count);

  Loop to_f32 = nullptr;
  Loop from_f32 = nullptr;
};

// Both are null for F32 itself, and for a dtype that has no casts.
CastKernels FindCastKernels(DType dtype, InstructionSet set);

}  // namespace shardkit::internal

#endif  // SHARDKIT_TENSOR_KERNELS_CAST_KERNELS_H_
