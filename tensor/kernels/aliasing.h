#ifndef SHARDKIT_TENSOR_KERNELS_ALIASING_H_
#define SHARDKIT_TENSOR_KERNELS_ALIASING_H_

#include <cstddef>
#include <optional>
#include <utility>

#include "absl/types/span.h"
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

// An array that a call reads, or writes.
struct ArrayUse {
  const StridedArray* array;
  bool written;
};

// The indices of two arrays that MayShareMemory, of which at least one is
// written, or nothing if there are none. The lower address comes first. Takes
// near-linear time for separate arrays and for boxes of one, such as its
// columns, and uses no heap for up to 8 arrays.
std::optional<std::pair<size_t, size_t>> FindSharedMemory(
    absl::Span<const ArrayUse> uses);

}  // namespace shardkit::internal

#endif  // SHARDKIT_TENSOR_KERNELS_ALIASING_H_
