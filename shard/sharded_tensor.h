#ifndef SHARDKIT_SHARD_SHARDED_TENSOR_H_
#define SHARDKIT_SHARD_SHARDED_TENSOR_H_

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/shard/distributed_tensor.h"
#include "shardkit/shard/spec/shard_metadata.h"
#include "shardkit/shard/spec/sharding_spec.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit {

// One of a rank's shards, and where it lies in the global tensor.
struct LocalShard {
  Tensor tensor;
  ShardMetadata metadata;
};

// A tensor cut into boxes that do not overlap, each held by one rank. A rank
// may hold several or none. To split a whole tensor or change the cuts, see
// sharding.h; to put it back together, gather.h.
//
// The factories are collective, with the errors of process_group.h. Placements
// hold global ranks, which must be in the group.
class ShardedTensor : public DistributedTensor {
 public:
  // New shards that are uninitialised, zero, or copies of the one element of
  // `scalar`.
  static absl::StatusOr<ShardedTensor> Empty(const ProcessGroup& group,
                                             const ShardingSpec& spec,
                                             const Shape& shape,
                                             TensorProperties properties = {});
  static absl::StatusOr<ShardedTensor> Zeros(const ProcessGroup& group,
                                             const ShardingSpec& spec,
                                             const Shape& shape,
                                             TensorProperties properties = {});
  static absl::StatusOr<ShardedTensor> Full(const ProcessGroup& group,
                                            const ShardingSpec& spec,
                                            const Shape& shape,
                                            const ConstTensorView& scalar,
                                            bool requires_grad = false);

  // The rest keep the caller's tensors without copying. Each must be
  // contiguous, and of the shape, rank and device that its metadata gives.

  // Learns the other ranks' shards from them. Together they must be of one
  // dtype and cover `shape` exactly; some ranks may pass none, but not all. The
  // metadata is in offset order if it makes a chunk spec, else in rank order.
  static absl::StatusOr<ShardedTensor> FromLocalShards(
      const ProcessGroup& group, const std::vector<LocalShard>& shards,
      const Shape& shape, bool requires_grad = false);

  // With the same global metadata on every rank. `shards` are exactly those
  // that it places on this rank, in any order.
  static absl::StatusOr<ShardedTensor> FromLocalShards(
      const ProcessGroup& group, const std::vector<LocalShard>& shards,
      const ShardedTensorMetadata& metadata);

  // Stacks one tensor from each rank along dimension 0, in group order.
  static absl::StatusOr<ShardedTensor> FromStackedShards(
      const ProcessGroup& group, const Tensor& shard,
      bool requires_grad = false);

  const ShardedTensorMetadata& metadata() const { return global_->metadata; }

  // The spec that it was made with, or the one inferred from its shards.
  const ShardingSpec& spec() const { return global_->spec; }

  // This rank's shards, empty ones included, in the order of the metadata.
  const std::vector<LocalShard>& local_shards() const { return local_shards_; }

 private:
  friend class internal::TensorFactory;

  struct Global {
    ShardedTensorMetadata metadata;
    ShardingSpec spec;
  };

  ShardedTensor(std::shared_ptr<const Global> global, Layout layout,
                GlobalRank rank)
      : DistributedTensor(global->metadata.properties, std::move(layout), rank,
                          {}),
        global_(std::move(global)) {}

  std::shared_ptr<const Global> global_;
  std::vector<LocalShard> local_shards_;
};

using ShardedTensorDict = std::map<std::string, ShardedTensor>;

}  // namespace shardkit

#endif  // SHARDKIT_SHARD_SHARDED_TENSOR_H_
