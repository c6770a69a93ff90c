#include "shardkit/shard/internal/tensor_factory.h"

#include <variant>

#include "shardkit/tensor/kernels/reduce.h"

namespace shardkit::internal {

absl::StatusOr<ShardedTensor> TensorFactory::WithoutLocals(
    ShardingSpec spec, const Shape& shape, TensorProperties properties,
    GlobalRank rank, absl::Span<const std::string> dim_names) {
  SHARDKIT_ASSIGN_OR_RETURN(ShardedTensorMetadata metadata,
                            BuildMetadata(spec, shape, properties, dim_names));
  const auto* chunks = std::get_if<ChunkShardingSpec>(&spec);
  if (chunks == nullptr || chunks->dim_name().empty()) {
    return FromChecked(std::move(metadata), std::move(spec), rank);
  }
  SHARDKIT_ASSIGN_OR_RETURN(ChunkShardingSpec resolved,
                            chunks->Resolve(dim_names));
  return FromChecked(std::move(metadata), std::move(resolved), rank);
}

absl::StatusOr<ShardedTensor> TensorFactory::WithoutLocals(
    ShardedTensorMetadata metadata, GlobalRank rank) {
  SHARDKIT_ASSIGN_OR_RETURN(ShardingSpec spec, InferShardingSpec(metadata));
  return FromChecked(std::move(metadata), std::move(spec), rank);
}

absl::StatusOr<ShardedTensor> TensorFactory::FromChecked(
    ShardedTensorMetadata metadata, ShardingSpec spec, GlobalRank rank) {
  SHARDKIT_ASSIGN_OR_RETURN(Layout layout, LayoutOfValid(metadata));
  return ShardedTensor(
      std::make_shared<const ShardedTensor::Global>(
          ShardedTensor::Global{std::move(metadata), std::move(spec)}),
      std::move(layout), rank);
}

absl::StatusOr<DTensor> TensorFactory::WithoutLocals(
    const MeshShardingSpec& spec, const Shape& shape,
    TensorProperties properties, GlobalRank rank) {
  for (const MeshPlacement& placement : spec.placements()) {
    if (const auto* partial = std::get_if<Partial>(&placement)) {
      SHARDKIT_RETURN_IF_ERROR(
          Reducer::Create(properties.dtype, partial->op).status());
    }
  }
  SHARDKIT_ASSIGN_OR_RETURN(MeshShardingSpec normal, spec.Normalize(shape));
  SHARDKIT_ASSIGN_OR_RETURN(Layout layout, normal.BuildLayout(shape));
  DTensor tensor(properties, std::move(layout), rank, std::move(normal));
  if (tensor.layout().tiling().LocalsOf(rank).empty()) {  // Outside the mesh.
    SHARDKIT_ASSIGN_OR_RETURN(tensor.local_,
                              Tensor::Empty(properties.dtype, {0}));
  }
  return tensor;
}

void TensorFactory::SetLocals(ShardedTensor& tensor,
                              std::vector<Tensor> locals) {
  tensor.local_tensors_ = std::move(locals);
  auto local = tensor.local_tensors_.begin();
  for (const ShardMetadata& shard : tensor.metadata().shards) {
    if (shard.placement().rank() != tensor.rank()) continue;
    tensor.local_shards_.push_back({*local++, shard});
  }
}

void TensorFactory::SetLocals(DTensor& tensor, std::vector<Tensor> locals) {
  if (!locals.empty()) tensor.local_ = locals.front();
  tensor.local_tensors_ = std::move(locals);
}

DistributedDictView TensorFactory::UnnamedView(
    const DistributedTensor& tensor) {
  const auto list = [](const void* borrowed) -> std::vector<NamedTensor> {
    static const std::string no_name;
    return {{&no_name, static_cast<const DistributedTensor*>(borrowed)}};
  };
  return {&tensor, list};
}

}  // namespace shardkit::internal
