#include "shardkit/shard/checkpoint/read/slabs.h"

#include <algorithm>
#include <cstdint>

namespace shardkit::internal {

Dims SlabSizes(const Box& box, DType dtype, int64_t limit_bytes) {
  const int bits = BitWidth(dtype);
  const int64_t limit = limit_bytes * 8 / bits;
  Dims sizes = box.sizes;
  int64_t inner = box.num_elements();
  for (int dim = 0; dim < box.ndim() && inner > limit; ++dim) {
    inner /= sizes[dim];
    const int64_t step = inner % 8 * bits % 8 == 0 ? 1 : 4;
    sizes[dim] =
        std::min(sizes[dim], std::max(limit / inner / step, int64_t{1}) * step);
    if (step > 1) break;
  }
  return sizes;
}

bool NextSlab(const Box& box, const Dims& sizes, Box& slab) {
  for (int dim = box.ndim() - 1; dim >= 0; --dim) {
    slab.offsets[dim] += slab.sizes[dim];
    const int64_t left = box.offsets[dim] + box.sizes[dim] - slab.offsets[dim];
    slab.sizes[dim] = std::min(sizes[dim], left);
    if (left > 0) return true;
    slab.offsets[dim] = box.offsets[dim];
    slab.sizes[dim] = sizes[dim];
  }
  return false;
}

}  // namespace shardkit::internal
