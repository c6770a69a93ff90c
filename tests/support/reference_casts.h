#ifndef SHARDKIT_TESTS_SUPPORT_REFERENCE_CASTS_H_
#define SHARDKIT_TESTS_SUPPORT_REFERENCE_CASTS_H_

// Casts by plain arithmetic, an element at a time, with none of the library's
// kernels.

#include <cstdint>

#include "shardkit/tensor/tensor.h"

namespace shardkit {

inline constexpr DType kCastDTypes[] = {DType::kF64,    DType::kF32,
                                        DType::kF16,    DType::kBF16,
                                        DType::kF8E4M3, DType::kF8E5M2};

// The number that an element of one of those stands for.
double ValueOfBits(DType dtype, uint64_t bits);

// A contiguous copy of a tensor in host memory, with the very bits that the
// library's cast must give, those of NaNs too.
Tensor ReferenceCast(const ConstTensorView& from, DType to);

}  // namespace shardkit

#endif  // SHARDKIT_TESTS_SUPPORT_REFERENCE_CASTS_H_
