#include "shardkit/shard/distribute.h"

#include <map>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/internal/dtensor_blueprint.h"
#include "shardkit/shard/internal/move_tensors.h"
#include "shardkit/shard/internal/sharded_blueprint.h"
#include "shardkit/shard/internal/share_metadata.h"
#include "shardkit/shard/internal/whole_source.h"
#include "shardkit/shard/plan/planner.h"
#include "shardkit/shard/spec/tiling.h"

namespace shardkit {
namespace {

using internal::DTensorBlueprint;
using internal::Source;
using Sources = absl::StatusOr<std::vector<Source>>;

absl::StatusOr<DTensorDict> MoveToMeshes(const ProcessGroup& group,
                                         absl::string_view operation,
                                         const Sources& sources,
                                         const MeshRule& rule,
                                         const ShardOptions& options = {}) {
  return internal::MoveToNew<DTensor>(
      group, operation, sources,
      [&](const Source& source) -> absl::StatusOr<DTensorBlueprint> {
        const Shape& shape = source.layout.shape();
        SHARDKIT_ASSIGN_OR_RETURN(
            const auto spec,
            rule(source.name, {source.properties.dtype, shape}));
        return DTensorBlueprint::Create(spec, shape, source.properties,
                                        group.global_rank());
      },
      internal::SourceFacts{options.source});
}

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

// Addends that stay apart are just different tensors. This is the layout of a
// stack of them, along a new dimension 0 that the `kept` mesh dimensions split.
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

// One DTensor's way to a new spec.
class Redistribution {
 public:
  static absl::StatusOr<Redistribution> Create(const std::string& name,
                                               const DTensor& tensor,
                                               const MeshRule& rule) {
    const Shape& shape = tensor.shape();
    SHARDKIT_ASSIGN_OR_RETURN(const MeshShardingSpec spec,
                              rule(name, {tensor.dtype(), shape}));
    SHARDKIT_ASSIGN_OR_RETURN(
        auto blueprint, DTensorBlueprint::Create(
                            spec, shape, tensor.properties(), tensor.rank()));
    Redistribution move(Source::Of(tensor, name), std::move(blueprint));
    const std::vector<int> kept = KeptPartials(tensor.spec(), spec);
    if (kept.empty()) return move;
    move.stacked_ = true;
    for (const int dim : kept) {
      const ReduceOp op = std::get<Partial>(spec.placements()[dim]).op;
      move.target_.unseen.push_back(static_cast<int64_t>(op));
    }
    SHARDKIT_ASSIGN_OR_RETURN(move.source_.layout,
                              StackedLayout(tensor.spec(), shape, kept));
    SHARDKIT_ASSIGN_OR_RETURN(
        move.target_.layout,
        StackedLayout(move.blueprint_.spec(), shape, kept));
    for (ConstTensorView& local : move.source_.locals) {
      SHARDKIT_ASSIGN_OR_RETURN(local,
                                local.Reshape(Prepend(1, local.shape())));
    }
    return move;
  }

  const Source& source() const { return source_; }
  const internal::Target& target() const { return target_; }

  DTensor Build(std::vector<Tensor> locals) const {
    for (Tensor& local : locals) {
      // Dropping a dimension of size 1 cannot fail.
      if (stacked_) local = *local.Reshape(local.shape().dims().subspan(1));
    }
    return blueprint_.Build(std::move(locals));
  }

 private:
  Redistribution(Source source, DTensorBlueprint blueprint)
      : source_(std::move(source)),
        blueprint_(std::move(blueprint)),
        target_(blueprint_.target()) {}

  Source source_;
  DTensorBlueprint blueprint_;
  internal::Target target_;
  bool stacked_ = false;
};

absl::StatusOr<MeshShardingSpec> EquivalentSpec(const ShardedTensor& tensor,
                                                GlobalRank rank) {
  const ShardingSpec& spec = tensor.spec();
  const auto* chunks = std::get_if<ChunkShardingSpec>(&spec);
  if (chunks == nullptr && tensor.metadata().shards.size() > 1) {
    return internal::Invalid(
        "only a chunk spec has an equivalent mesh; use Redistribute for ",
        ToString(spec));
  }
  std::vector<GlobalRank> ranks;
  if (chunks == nullptr) {
    ranks = {tensor.layout().tiling().locals.front().rank};
  } else {
    for (const Placement& placement : chunks->placements()) {
      ranks.push_back(placement.rank().value_or(GlobalRank(-1)));
    }
  }
  const auto size = static_cast<int64_t>(ranks.size());
  const absl::StatusOr<Mesh> mesh = Mesh::Create({size}, {}, std::move(ranks));
  if (!mesh.ok()) {
    return internal::Annotate(mesh.status(),
                              "use Redistribute, as no mesh is equivalent to ",
                              ToString(spec));
  }
  const std::vector<internal::LocalTensor>& locals =
      tensor.layout().tiling().locals;
  Device device = locals.front().device;
  for (const internal::LocalTensor& local : locals) {
    if (local.device.type() != device.type()) {
      return internal::Invalid(
          "use Redistribute, as a mesh has one type of device, unlike ",
          ToString(spec));
    }
    if (local.rank == rank) device = local.device;
  }
  std::vector<MeshPlacement> placements(1, Replicate());
  if (chunks != nullptr) {
    placements[0] = Shard(chunks->dim(), chunks->unit());
  } else if (tensor.shape().ndim() > 0) {
    placements[0] = Shard(0);
  }
  return MeshShardingSpec::Create(mesh->On(device), std::move(placements));
}

// Collective. The device of each rank's local tensor, which only it knows.
absl::StatusOr<std::map<GlobalRank, Device>> ShareDevices(
    const ProcessGroup& group, const DTensor& tensor) {
  std::map<GlobalRank, Device> devices;
  if (tensor.spec().mesh().device().is_cpu()) return devices;
  SHARDKIT_ASSIGN_OR_RETURN(
      const std::vector<std::string> names,
      internal::ShareRecords(group, "ToShardedTensor",
                             tensor.local().device().ToString(),
                             [](internal::Signature&) {}));
  const std::vector<GlobalRank>& ranks = group.ranks();
  for (size_t i = 0; i < ranks.size(); ++i) {
    SHARDKIT_ASSIGN_OR_RETURN(devices[ranks[i]], Device::Parse(names[i]));
  }
  return devices;
}

// A rank that is not in `devices` is on the cpu.
absl::StatusOr<ShardedTensorMetadata> EquivalentMetadata(
    const DTensor& tensor, std::map<GlobalRank, Device>& devices) {
  const internal::Tiling& tiling = tensor.layout().tiling();
  ShardedTensorMetadata metadata{tensor.shape(), tensor.properties(), {}};
  const auto add = [&](const Box& box, GlobalRank rank) -> absl::Status {
    SHARDKIT_ASSIGN_OR_RETURN(
        ShardMetadata shard,
        ShardMetadata::Create(box.offsets, box.sizes,
                              Placement(rank, devices[rank])));
    metadata.shards.push_back(std::move(shard));
    return absl::OkStatus();
  };
  for (const internal::Tile& tile : tiling.tiles) {
    SHARDKIT_RETURN_IF_ERROR(
        add(tile.box, tiling.HoldersOf(tile).front().rank));
  }
  if (tiling.tiles.empty()) {
    SHARDKIT_RETURN_IF_ERROR(
        add(Box::Whole(tensor.shape()), tensor.spec().mesh().ranks().front()));
  }
  return metadata;
}

}  // namespace

absl::StatusOr<DTensor> DistributeTensor(const ProcessGroup& group,
                                         const WholeTensor& tensor,
                                         const MeshShardingSpec& spec,
                                         const ShardOptions& options) {
  return internal::Only(MoveToMeshes(
      group, "DistributeTensor", internal::WholeSource(group, tensor, options),
      [&](const std::string&, const TensorType&) { return spec; }, options));
}

absl::StatusOr<DTensorDict> DistributeTensors(const ProcessGroup& group,
                                              const TensorDict& tensors,
                                              const MeshRule& rule,
                                              const ShardOptions& options) {
  const Sources sources =
      internal::WholeSources(group, "DistributeTensors", tensors, options);
  SHARDKIT_RETURN_IF_ERROR(sources.status());
  return MoveToMeshes(group, "DistributeTensors", sources, rule);
}

absl::StatusOr<DTensor> Redistribute(const ProcessGroup& group,
                                     const DTensor& tensor,
                                     const MeshShardingSpec& spec) {
  return internal::Only(Redistribute(
      group, DTensorDict{{"", tensor}},
      [&](const std::string&, const TensorType&) { return spec; }));
}

absl::StatusOr<DTensorDict> Redistribute(const ProcessGroup& group,
                                         const DTensorDict& tensors,
                                         const MeshRule& rule) {
  return internal::RedistributeAs("Redistribute", group, tensors, rule);
}

absl::StatusOr<DTensorDict> internal::RedistributeAs(
    absl::string_view operation, const ProcessGroup& group,
    const DTensorDict& tensors, const MeshRule& rule) {
  std::vector<Redistribution> moves;
  const Sources sources = internal::CatchExceptions([&]() -> Sources {
    std::vector<Source> list;
    for (const auto& [name, tensor] : tensors) {
      auto move = Redistribution::Create(name, tensor, rule);
      SHARDKIT_RETURN_IF_ERROR(internal::AboutTensor(name, move.status()));
      list.push_back(move->source());
      moves.push_back(*std::move(move));
    }
    return list;
  });
  size_t next = 0;
  return internal::MoveToNew<DTensor>(
      group, operation, sources,
      [&](const Source&) -> absl::StatusOr<Redistribution> {
        return std::move(moves[next++]);
      });
}

absl::StatusOr<DTensor> Redistribute(const ProcessGroup& group,
                                     const ShardedTensor& tensor,
                                     const MeshShardingSpec& spec) {
  return internal::Only(MoveToMeshes(
      group, "Redistribute", Source::Of(tensor).Alone(),
      [&](const std::string&, const TensorType&) { return spec; }));
}

absl::StatusOr<DTensorDict> Redistribute(const ProcessGroup& group,
                                         const ShardedTensorDict& tensors,
                                         const MeshRule& rule) {
  return MoveToMeshes(group, "Redistribute", Source::Of(tensors), rule);
}

absl::StatusOr<DTensor> ToDTensor(const ProcessGroup& group,
                                  const ShardedTensor& tensor) {
  return internal::Only(
      MoveToMeshes(group, "ToDTensor", Source::Of(tensor).Alone(),
                   [&](const std::string&, const TensorType&) {
                     return EquivalentSpec(tensor, group.global_rank());
                   }));
}

absl::StatusOr<ShardedTensor> ToShardedTensor(const ProcessGroup& group,
                                              const DTensor& tensor) {
  SHARDKIT_ASSIGN_OR_RETURN(auto devices, ShareDevices(group, tensor));
  return internal::Only(internal::MoveToNew<ShardedTensor>(
      group, "ToShardedTensor", Source::Of(tensor).Alone(),
      [&](const Source&) -> absl::StatusOr<internal::ShardedBlueprint> {
        SHARDKIT_ASSIGN_OR_RETURN(auto metadata,
                                  EquivalentMetadata(tensor, devices));
        return internal::ShardedBlueprint::FromMetadata(std::move(metadata),
                                                        group.global_rank());
      }));
}

}  // namespace shardkit
