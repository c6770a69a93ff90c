#include "shardkit/tensor/kernels/copy_loop.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

namespace shardkit::internal {

void MergeAxes(CopyLoop& loop) {
  auto& axes = loop.axes;
  size_t kept = 0;
  for (const Axis axis : axes) {
    if (axis.size == 1) continue;
    Axis* const outer = kept > 0 ? &axes[kept - 1] : nullptr;
    if (outer != nullptr &&
        outer->from_stride == axis.size * axis.from_stride &&
        outer->to_stride == axis.size * axis.to_stride) {
      *outer = {outer->size * axis.size, axis.from_stride, axis.to_stride};
    } else {
      axes[kept++] = axis;
    }
  }
  if (kept > 0 && axes[kept - 1].from_stride == loop.run &&
      axes[kept - 1].to_stride == loop.run) {
    loop.run *= axes[--kept].size;
  }
  axes.resize(kept);
}

void SortByTarget(CopyLoop& loop) {
  std::sort(
      loop.axes.begin(), loop.axes.end(),
      [](const Axis& a, const Axis& b) { return a.to_stride > b.to_stride; });
  MergeAxes(loop);
}

void Reverse(CopyLoop& loop) {
  for (Axis& axis : loop.axes) std::swap(axis.from_stride, axis.to_stride);
}

CopyLoop MakeCopyLoop(const StridedArray& from, const StridedArray& to) {
  CopyLoop loop;
  if (from.num_elements() == 0) return loop;
  // The run is found in elements, since packed ones make whole bytes only then.
  const Shape& shape = from.shape();
  int64_t run = 1;
  int outer = shape.ndim();
  for (; outer > 0; --outer) {
    const int dim = outer - 1;
    if (shape[dim] != 1 &&
        (from.strides()[dim] != run || to.strides()[dim] != run)) {
      break;
    }
    run *= shape[dim];
  }
  const int bits = BitWidth(from.dtype());
  loop.run = ElementsToBytes(run, bits);
  for (int dim = 0; dim < outer; ++dim) {
    if (shape[dim] == 1) continue;
    loop.axes.push_back({shape[dim], ElementsToBytes(from.strides()[dim], bits),
                         ElementsToBytes(to.strides()[dim], bits)});
  }
  MergeAxes(loop);
  return loop;
}

}  // namespace shardkit::internal
