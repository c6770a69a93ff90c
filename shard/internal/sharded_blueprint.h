#ifndef SHARDKIT_SHARD_INTERNAL_SHARDED_BLUEPRINT_H_
#define SHARDKIT_SHARD_INTERNAL_SHARDED_BLUEPRINT_H_

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "shardkit/collectives/call/signature.h"
#include "shardkit/shard/internal/move_tensors.h"
#include "shardkit/shard/sharded_tensor.h"

namespace shardkit::internal {

// Everything about one rank's ShardedTensor but its data, checked locally.
class ShardedBlueprint {
 public:
  static absl::StatusOr<ShardedBlueprint> FromSpec(
      ShardingSpec spec, const Shape& shape, TensorProperties properties,
      absl::Span<const std::string> dim_names, GlobalRank rank);
  static absl::StatusOr<ShardedBlueprint> FromMetadata(
      ShardedTensorMetadata metadata, GlobalRank rank);

  const Layout& layout() const { return layout_; }
  // This blueprint, or a copy of it, must outlive the target.
  Target target() const;
  void Describe(Signature& signature) const;

  // The tensors of `shards` in the metadata's order, if they are exactly this
  // rank's.
  absl::StatusOr<std::vector<Tensor>> Match(
      const std::vector<LocalShard>& shards) const;

  ShardedTensor Build(std::vector<Tensor> locals) const {
    return ShardedTensor(global_, layout_, rank_, std::move(locals));
  }

 private:
  static absl::StatusOr<ShardedBlueprint> Create(ShardedTensorMetadata metadata,
                                                 ShardingSpec spec,
                                                 GlobalRank rank);

  ShardedBlueprint(std::shared_ptr<const ShardedTensor::Global> global,
                   Layout layout, GlobalRank rank)
      : global_(std::move(global)), layout_(std::move(layout)), rank_(rank) {}

  std::shared_ptr<const ShardedTensor::Global> global_;
  Layout layout_;
  GlobalRank rank_;
};

// Checks that a shard's tensor is as its metadata says, and on `rank`.
absl::Status CheckLocalShard(const LocalShard& shard, DType dtype,
                             GlobalRank rank);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_INTERNAL_SHARDED_BLUEPRINT_H_
