#ifndef SHARDKIT_SHARD_CHECKPOINT_READ_SLABS_H_
#define SHARDKIT_SHARD_CHECKPOINT_READ_SLABS_H_

// Cuts a large box into slabs: smaller boxes that follow each other in the
// order of its bytes, so that it can be read or written with little memory.

#include <cstdint>

#include "shardkit/tensor/box.h"
#include "shardkit/tensor/dtype.h"
#include "shardkit/tensor/shape.h"

namespace shardkit::internal {

// The sizes of slabs of about `limit_bytes`. They are 1 in the box's outer
// dimensions and whole in its inner ones. A slab never ends inside a byte.
Dims SlabSizes(const Box& box, DType dtype, int64_t limit_bytes);

// Moves `slab` on through `box` in row-major order. Returns false at the end.
bool NextSlab(const Box& box, const Dims& sizes, Box& slab);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_READ_SLABS_H_
