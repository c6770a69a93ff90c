#ifndef SHARDKIT_SHARD_CHECKPOINT_CATALOG_GAPS_H_
#define SHARDKIT_SHARD_CHECKPOINT_CATALOG_GAPS_H_

#include <cstddef>
#include <vector>

#include "shardkit/shard/checkpoint/catalog/catalog.h"
#include "shardkit/tensor/box.h"

namespace shardkit::internal {

// The first `limit` boxes of the tensor that none of its shards holds. The
// shards must be indexed, disjoint and inside the tensor.
std::vector<Box> FindGaps(const StoredTensor& tensor, size_t limit);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_CATALOG_GAPS_H_
