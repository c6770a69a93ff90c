#include "shardkit/shard/distribute.h"

#include <map>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/internal/move_tensors.h"
#include "shardkit/shard/internal/redistribute.h"
#include "shardkit/shard/internal/share_metadata.h"
#include "shardkit/shard/internal/tensor_factory.h"
#include "shardkit/shard/internal/whole_source.h"
#include "shardkit/shard/spec/tiling.h"

namespace shardkit {
namespace {

absl::StatusOr<DTensorDict> MoveToMeshes(const ProcessGroup& group,
                                         absl::string_view operation,
                                         internal::ListMoves add_sources,
                                         const MeshRule& rule,
                                         const ShardOptions& options = {}) {
  return internal::MoveToNew<DTensor>(
      group, operation, add_sources,
      [&](const Move& move, const TensorProperties& properties) {
        return internal::TargetOnMesh(rule, move, properties,
                                      group.global_rank());
      },
      [&](internal::Signature& signature) {
        internal::DescribeSourceRank(signature, options);
      });
}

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

// Collective. The name of the device of each rank's local tensor, which only
// that rank knows, by group rank. Empty for a mesh on the cpu.
absl::StatusOr<std::vector<std::string>> ShareDevices(const ProcessGroup& group,
                                                      const DTensor& tensor) {
  if (tensor.spec().mesh().device().is_cpu()) return std::vector<std::string>();
  const auto own = [&]() -> absl::StatusOr<std::string> {
    return tensor.local().device().ToString();
  };
  return internal::ShareMetadata(group, "ToShardedTensor",
                                 internal::CatchExceptions(own),
                                 [](internal::Signature&) {});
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
      group, "DistributeTensor", internal::SourcesFrom(group, tensor, options),
      [&](const std::string&, const TensorType&) { return spec; }, options));
}

absl::StatusOr<DTensorDict> DistributeTensors(const ProcessGroup& group,
                                              const TensorDict& tensors,
                                              const MeshRule& rule,
                                              const ShardOptions& options) {
  SHARDKIT_ASSIGN_OR_RETURN(
      const std::string types,
      internal::ShareSourceTypes(group, "DistributeTensors", tensors, options));
  const auto add_sources = [&](internal::MoveList& list) {
    return internal::AddMovesFromWhole(list, group, tensors, types, options);
  };
  return MoveToMeshes(group, "DistributeTensors", add_sources, rule, options);
}

absl::StatusOr<DTensor> Redistribute(const ProcessGroup& group,
                                     const DTensor& tensor,
                                     const MeshShardingSpec& spec) {
  return internal::Only(internal::RedistributeDTensors(
      group, "Redistribute", internal::TensorFactory::UnnamedView(tensor),
      [&](const std::string&, const TensorType&) { return spec; }));
}

absl::StatusOr<DTensorDict> Redistribute(const ProcessGroup& group,
                                         const DTensorDict& tensors,
                                         const MeshRule& rule) {
  return internal::RedistributeDTensors(group, "Redistribute", tensors, rule);
}

absl::StatusOr<DTensor> Redistribute(const ProcessGroup& group,
                                     const ShardedTensor& tensor,
                                     const MeshShardingSpec& spec) {
  return internal::Only(MoveToMeshes(
      group, "Redistribute", internal::SourcesFrom(group, tensor),
      [&](const std::string&, const TensorType&) { return spec; }));
}

absl::StatusOr<DTensorDict> Redistribute(const ProcessGroup& group,
                                         const ShardedTensorDict& tensors,
                                         const MeshRule& rule) {
  return MoveToMeshes(group, "Redistribute",
                      internal::SourcesFrom(group, tensors), rule);
}

absl::StatusOr<DTensor> ToDTensor(const ProcessGroup& group,
                                  const ShardedTensor& tensor) {
  return internal::Only(
      MoveToMeshes(group, "ToDTensor", internal::SourcesFrom(group, tensor),
                   [&](const std::string&, const TensorType&) {
                     return EquivalentSpec(tensor, group.global_rank());
                   }));
}

absl::StatusOr<ShardedTensor> ToShardedTensor(const ProcessGroup& group,
                                              const DTensor& tensor) {
  SHARDKIT_ASSIGN_OR_RETURN(const std::vector<std::string> names,
                            ShareDevices(group, tensor));
  const auto make =
      [&](const Move&,
          const TensorProperties&) -> absl::StatusOr<ShardedTensor> {
    std::map<GlobalRank, Device> devices;
    for (size_t i = 0; i < names.size(); ++i) {
      SHARDKIT_ASSIGN_OR_RETURN(devices[group.ranks()[i]],
                                Device::Parse(names[i]));
    }
    SHARDKIT_ASSIGN_OR_RETURN(auto metadata,
                              EquivalentMetadata(tensor, devices));
    return internal::TensorFactory::WithoutLocals(std::move(metadata),
                                                  group.global_rank());
  };
  return internal::Only(internal::MoveToNew<ShardedTensor>(
      group, "ToShardedTensor", internal::SourcesFrom(group, tensor), make));
}

}  // namespace shardkit
