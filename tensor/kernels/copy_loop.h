#ifndef SHARDKIT_TENSOR_KERNELS_COPY_LOOP_H_
#define SHARDKIT_TENSOR_KERNELS_COPY_LOOP_H_

#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "shardkit/tensor/strided_array.h"

namespace shardkit::internal {

inline constexpr int64_t kCacheLineBytes = 64;

// One level of a copy's nest of loops. Strides are in bytes.
struct Axis {
  int64_t size = 1;
  int64_t from_stride = 0;
  int64_t to_stride = 0;
};

// A copy with the dtype forgotten: `run` consecutive bytes move for each
// combination of indices along `axes`, which are listed outermost first.
struct CopyLoop {
  // Large enough that no copy allocates, so keep a loop on the stack.
  absl::InlinedVector<Axis, Shape::kMaxDims> axes;
  int64_t run = 0;
};

// Folds into the run, or into each other, the neighbouring axes that are
// contiguous on both sides. Keeps the order in which bytes are visited.
void MergeAxes(CopyLoop& loop);

// Orders the axes as they lie in the target, and merges them. This also merges
// layouts that are permuted alike.
void SortByTarget(CopyLoop& loop);

// Swaps the source and the target.
void Reverse(CopyLoop& loop);

// The merged loop that visits two arrays of equal dtype and shape in row-major
// order. Empty arrays give a run of 0 and no axes.
CopyLoop MakeCopyLoop(const StridedArray& from, const StridedArray& to);

}  // namespace shardkit::internal

#endif  // SHARDKIT_TENSOR_KERNELS_COPY_LOOP_H_
