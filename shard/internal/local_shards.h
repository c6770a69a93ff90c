#ifndef SHARDKIT_SHARD_INTERNAL_LOCAL_SHARDS_H_
#define SHARDKIT_SHARD_INTERNAL_LOCAL_SHARDS_H_

// Checks the shards that a caller brings to ShardedTensor::FromLocalShards.

#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "shardkit/base/rank.h"
#include "shardkit/shard/sharded_tensor.h"

namespace shardkit::internal {

// Checks that a shard's tensor is as its metadata says, and on `rank`.
absl::Status CheckLocalShard(const LocalShard& shard, DType dtype,
                             GlobalRank rank);

// Returns the tensors of `shards` in the metadata's order, or InvalidArgument
// unless they are exactly the shards that it places on `rank`.
absl::StatusOr<std::vector<Tensor>> MatchLocalShards(
    const ShardedTensorMetadata& metadata,
    const std::vector<LocalShard>& shards, GlobalRank rank);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_INTERNAL_LOCAL_SHARDS_H_
