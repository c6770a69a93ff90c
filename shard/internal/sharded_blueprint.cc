#include "shardkit/shard/internal/sharded_blueprint.h"

#include <map>
#include <variant>

#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/exchange/buffer_checks.h"
#include "shardkit/shard/internal/describe.h"
#include "shardkit/tensor/cuda/cuda.h"

namespace shardkit::internal {

absl::StatusOr<ShardedBlueprint> ShardedBlueprint::FromSpec(
    ShardingSpec spec, const Shape& shape, TensorProperties properties,
    absl::Span<const std::string> dim_names, GlobalRank rank) {
  SHARDKIT_ASSIGN_OR_RETURN(ShardedTensorMetadata metadata,
                            BuildMetadata(spec, shape, properties, dim_names));
  const auto* chunks = std::get_if<ChunkShardingSpec>(&spec);
  if (chunks == nullptr || chunks->dim_name().empty()) {
    return Create(std::move(metadata), std::move(spec), rank);
  }
  SHARDKIT_ASSIGN_OR_RETURN(ChunkShardingSpec resolved,
                            chunks->Resolve(dim_names));
  return Create(std::move(metadata), std::move(resolved), rank);
}

absl::StatusOr<ShardedBlueprint> ShardedBlueprint::FromMetadata(
    ShardedTensorMetadata metadata, GlobalRank rank) {
  SHARDKIT_ASSIGN_OR_RETURN(ShardingSpec spec, InferShardingSpec(metadata));
  return Create(std::move(metadata), std::move(spec), rank);
}

absl::StatusOr<ShardedBlueprint> ShardedBlueprint::Create(
    ShardedTensorMetadata metadata, ShardingSpec spec, GlobalRank rank) {
  // Building the one from the other has checked the metadata.
  SHARDKIT_ASSIGN_OR_RETURN(Layout layout, LayoutOfValid(metadata));
  return ShardedBlueprint(
      std::make_shared<const ShardedTensor::Global>(
          ShardedTensor::Global{std::move(metadata), std::move(spec)}),
      std::move(layout), rank);
}

Target ShardedBlueprint::target() const {
  Target target(layout_);
  target.spec = [global = global_.get()] { return ToString(global->spec); };
  return target;
}

void ShardedBlueprint::Describe(Signature& signature) const {
  signature.Add("the shape", layout_.shape().dims());
  DescribeProperties(signature, global_->metadata.properties);
  if (signature.wants_text())
    signature.Explain("the spec", ToString(global_->spec));
  DescribeLayout(signature, "the shards", layout_);
}

absl::StatusOr<std::vector<Tensor>> ShardedBlueprint::Match(
    const std::vector<LocalShard>& shards) const {
  const ShardedTensorMetadata& metadata = global_->metadata;
  std::multimap<std::string, Tensor> unused;
  for (const LocalShard& shard : shards) {
    SHARDKIT_RETURN_IF_ERROR(
        CheckLocalShard(shard, metadata.properties.dtype, rank_));
    if (metadata.properties.pin_memory && shard.tensor.device().is_cpu() &&
        shard.tensor.num_elements() > 0 && !IsPinned(shard.tensor.data())) {
      return Invalid("the metadata has pin_memory, but the local shard ",
                     shard.metadata.ToString(), " is not in pinned memory");
    }
    unused.emplace(shard.metadata.ToString(), shard.tensor);
  }
  std::vector<Tensor> locals;
  for (const ShardMetadata& shard : metadata.shards) {
    if (shard.placement().rank() != rank_) continue;
    const auto found = unused.find(shard.ToString());
    if (found == unused.end()) {
      return Invalid("the metadata has the shard ", shard.ToString(),
                     ", which this rank did not pass");
    }
    locals.push_back(std::move(found->second));
    unused.erase(found);
  }
  if (!unused.empty()) {
    return Invalid("the local shard ", unused.begin()->first,
                   " is not in the metadata");
  }
  return locals;
}

absl::Status CheckLocalShard(const LocalShard& shard, DType dtype,
                             GlobalRank rank) {
  const auto check = [&]() -> absl::Status {
    const Placement here(rank, shard.tensor.device());
    const Placement& named = shard.metadata.placement();
    const bool any_gpu =
        here.device().is_cuda() && named == Placement(rank, Device::Cuda());
    if (named != here && !any_gpu) {
      return Invalid("its tensor is on ", here.ToString());
    }
    SHARDKIT_ASSIGN_OR_RETURN(Shape shape,
                              Shape::Create(shard.metadata.sizes()));
    SHARDKIT_RETURN_IF_ERROR(
        CheckType("its tensor", shard.tensor, {dtype, std::move(shape)}));
    if (shard.tensor.is_contiguous()) return absl::OkStatus();
    return Invalid("its tensor is not contiguous");
  };
  absl::Status status = check();
  if (status.ok()) return status;
  return Annotate(status, "the local shard ", shard.metadata.ToString());
}

}  // namespace shardkit::internal
