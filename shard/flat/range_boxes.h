#ifndef SHARDKIT_SHARD_FLAT_RANGE_BOXES_H_
#define SHARDKIT_SHARD_FLAT_RANGE_BOXES_H_

#include <cstdint>
#include <vector>

#include "shardkit/tensor/box.h"
#include "shardkit/tensor/shape.h"

namespace shardkit::internal {

// The elements [begin, end) of a tensor, counted in row-major order, as boxes
// that follow one another in that order. Requires
// 0 <= begin <= end <= shape.num_elements().
std::vector<Box> BoxesOfRange(const Shape& shape, int64_t begin, int64_t end);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_FLAT_RANGE_BOXES_H_
