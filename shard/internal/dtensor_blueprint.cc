#include "shardkit/shard/internal/dtensor_blueprint.h"

#include <variant>

#include "shardkit/base/status_macros.h"
#include "shardkit/tensor/kernels/reduce.h"

namespace shardkit::internal {

absl::StatusOr<DTensorBlueprint> DTensorBlueprint::Create(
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
  SHARDKIT_ASSIGN_OR_RETURN(Tensor nothing,
                            Tensor::Empty(properties.dtype, {0}));
  return DTensorBlueprint(std::move(normal), std::move(layout), properties,
                          rank, std::move(nothing));
}

Target DTensorBlueprint::target() const {
  Target target(layout_);
  target.spec = [spec = spec_] { return spec.ToString(); };
  return target;
}

DTensor DTensorBlueprint::Build(std::vector<Tensor> locals) const {
  Tensor local = locals.empty() ? nothing_ : locals.front();
  return DTensor(properties_, layout_, rank_, std::move(locals), spec_,
                 std::move(local));
}

}  // namespace shardkit::internal
