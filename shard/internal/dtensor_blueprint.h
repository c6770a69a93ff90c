#ifndef SHARDKIT_SHARD_INTERNAL_DTENSOR_BLUEPRINT_H_
#define SHARDKIT_SHARD_INTERNAL_DTENSOR_BLUEPRINT_H_

#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "shardkit/shard/dtensor.h"
#include "shardkit/shard/internal/move_tensors.h"

namespace shardkit::internal {

// Everything about one rank's DTensor but its data, checked locally.
class DTensorBlueprint {
 public:
  static absl::StatusOr<DTensorBlueprint> Create(const MeshShardingSpec& spec,
                                                 const Shape& shape,
                                                 TensorProperties properties,
                                                 GlobalRank rank);

  const MeshShardingSpec& spec() const { return spec_; }
  const Layout& layout() const { return layout_; }
  Target target() const;

  // `locals` has one tensor, or none outside the mesh.
  DTensor Build(std::vector<Tensor> locals) const;

 private:
  DTensorBlueprint(MeshShardingSpec spec, Layout layout,
                   TensorProperties properties, GlobalRank rank, Tensor nothing)
      : spec_(std::move(spec)),
        layout_(std::move(layout)),
        properties_(properties),
        rank_(rank),
        nothing_(std::move(nothing)) {}

  MeshShardingSpec spec_;
  Layout layout_;
  TensorProperties properties_;
  GlobalRank rank_;
  Tensor nothing_;  // The local tensor outside the mesh.
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_INTERNAL_DTENSOR_BLUEPRINT_H_
