#include "shardkit/shard/internal/redistribute.h"

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "shardkit/base/status_macros.h"
#include "shardkit/shard/internal/move_tensors.h"
#include "shardkit/shard/internal/tensor_factory.h"
#include "shardkit/shard/plan/planner.h"

namespace shardkit::internal {
namespace {

// The mesh dimensions on which both specs have the same Partial.
std::vector<int> KeptPartials(const MeshShardingSpec& from,
                              const MeshShardingSpec& to) {
  std::vector<int> dims;
  if (from.mesh().shape() != to.mesh().shape() ||
      from.mesh().ranks() != to.mesh().ranks()) {
    return dims;
  }
  for (int i = 0; i < from.mesh().ndim(); ++i) {
    const MeshPlacement& placement = from.placements()[i];
    if (std::holds_alternative<Partial>(placement) &&
        placement == to.placements()[i]) {
      dims.push_back(i);
    }
  }
  return dims;
}

Dims Prepend(int64_t size, const Shape& shape) {
  Dims dims = {size};
  dims.insert(dims.end(), shape.dims().begin(), shape.dims().end());
  return dims;
}

// The layout of the addends stacked along a new dimension 0, which the `kept`
// mesh dimensions split.
absl::StatusOr<Layout> StackedLayout(const MeshShardingSpec& spec,
                                     const Shape& shape,
                                     const std::vector<int>& kept) {
  std::vector<MeshPlacement> placements = spec.placements();
  for (MeshPlacement& placement : placements) {
    if (auto* shard = std::get_if<Shard>(&placement)) ++shard->dim;
    if (auto* strided = std::get_if<StridedShard>(&placement)) ++strided->dim;
  }
  int64_t height = 1;
  for (const int dim : kept) {
    placements[dim] = Shard(0);
    height *= spec.mesh().shape()[dim];
  }
  SHARDKIT_ASSIGN_OR_RETURN(const Shape stack,
                            Shape::Create(Prepend(height, shape)));
  SHARDKIT_ASSIGN_OR_RETURN(
      const auto stacked,
      MeshShardingSpec::Create(spec.mesh(), std::move(placements)));
  return stacked.BuildLayout(stack);
}

// The planner reduces the addends of a Partial. But where the target has the
// same Partial, each addend must move by itself. So this rewrites the move as
// one of a larger tensor that is not Partial there: the addends, stacked.
//
// `source` and `target` are this rank's views, or null outside the mesh.
absl::Status KeepAddendsApart(const DTensor& from, const DTensor& to,
                              Move& move, ConstTensorView* source,
                              TensorView* target) {
  const std::vector<int> kept = KeptPartials(from.spec(), to.spec());
  if (kept.empty()) return absl::OkStatus();
  SHARDKIT_ASSIGN_OR_RETURN(move.from,
                            StackedLayout(from.spec(), from.shape(), kept));
  SHARDKIT_ASSIGN_OR_RETURN(move.to,
                            StackedLayout(to.spec(), to.shape(), kept));
  if (source != nullptr) {
    SHARDKIT_ASSIGN_OR_RETURN(*source,
                              source->Reshape(Prepend(1, source->shape())));
  }
  if (target != nullptr) {
    SHARDKIT_ASSIGN_OR_RETURN(*target,
                              target->Reshape(Prepend(1, target->shape())));
  }
  return absl::OkStatus();
}

// A stacked layout no longer shows how its addends are to be reduced.
void DescribePartialOps(Signature& signature, const DTensorDict& tensors) {
  for (const auto& [name, tensor] : tensors) {
    for (const MeshPlacement& placement : tensor.spec().placements()) {
      const auto* partial = std::get_if<Partial>(&placement);
      if (partial != nullptr) signature.Mix(static_cast<uint64_t>(partial->op));
    }
  }
}

}  // namespace

absl::StatusOr<DTensor> TargetOnMesh(const MeshRule& rule, const Move& move,
                                     const TensorProperties& properties,
                                     GlobalRank rank) {
  const Shape& shape = move.from.shape();
  SHARDKIT_ASSIGN_OR_RETURN(const MeshShardingSpec spec,
                            rule(move.name, {move.dtype, shape}));
  return TensorFactory::WithoutLocals(spec, shape, properties, rank);
}

absl::StatusOr<DTensorDict> RedistributeDTensors(
    const ProcessGroup& group, absl::string_view operation,
    const DistributedDictView& tensors, const MeshRule& rule,
    TensorDict* locals) {
  const GlobalRank rank = group.global_rank();
  DTensorDict results;
  const auto make = [&](const Move& move, const TensorProperties& properties) {
    return TargetOnMesh(rule, move, properties, rank);
  };
  const auto list_moves = [&](MoveList& list) -> absl::Status {
    const std::vector<NamedTensor> entries = tensors.entries();
    SHARDKIT_RETURN_IF_ERROR(list.AddMovesFrom(entries, rank));
    SHARDKIT_RETURN_IF_ERROR(AddNewTargets(list, make, results));
    ConstTensorView* source = list.sources.data();
    TensorView* target = list.targets.data();
    size_t i = 0;
    for (const auto& [name, to] : results) {
      const auto& from = static_cast<const DTensor&>(*entries[i].tensor);
      SHARDKIT_RETURN_IF_ERROR(AboutTensor(
          name,
          KeepAddendsApart(from, to, list.moves[i++],
                           from.local_tensors().empty() ? nullptr : source++,
                           to.local_tensors().empty() ? nullptr : target++)));
      if (locals != nullptr) locals->emplace(name, to.local());
    }
    return absl::OkStatus();
  };
  SHARDKIT_RETURN_IF_ERROR(RunMoves(
      group, operation, list_moves,
      [&](Signature& signature) { DescribePartialOps(signature, results); },
      [&](const Move& move) { return SpecText(results.at(move.name)); }));
  return results;
}

}  // namespace shardkit::internal
