#ifndef SHARDKIT_TENSOR_KERNELS_ALIASING_H_
#define SHARDKIT_TENSOR_KERNELS_ALIASING_H_

#include "shardkit/tensor/strided_array.h"

namespace shardkit::internal {

// Whether two elements of `array` may lie at one address. False for whatever
// slicing, stepping and permuting a contiguous array can give; true for a
// stride of 0, and for dimensions that interleave even if they never collide.
bool MayAliasItself(const StridedArray& array);

// Never false for arrays that share a byte. Exact for boxes of one tensor, such
// as two blocks of columns, but may be true for disjoint arrays with unrelated
// strides. Compares addresses only, whatever the devices.
bool MayShareMemory(const StridedArray& a, const StridedArray& b);

}  // namespace shardkit::internal

#endif  // SHARDKIT_TENSOR_KERNELS_ALIASING_H_
