#include "shardkit/shard/fsdp.h"

#include <algorithm>
#include <functional>
#include <map>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/distribute.h"
#include "shardkit/shard/internal/move_tensors.h"
#include "shardkit/shard/internal/redistribute.h"
#include "shardkit/shard/internal/tensor_factory.h"
#include "shardkit/shard/plan/planner.h"
#include "shardkit/tensor/copy.h"

namespace shardkit {
namespace {

using internal::CatchExceptions;
using internal::ChunkInterval;
using internal::Interval;
using internal::Invalid;

absl::Status CheckHasRows(const Shape& shape) {
  if (shape.ndim() > 0) return absl::OkStatus();
  return Invalid("a 0-d tensor cannot be chunked");
}

// As CreateChunkMetadata, but a 0-d tensor goes whole to the first rank.
absl::StatusOr<ShardedTensorMetadata> ChunkRows(
    const TensorType& type, absl::Span<const GlobalRank> ranks,
    const ChunkDevices& devices) {
  if (ranks.empty()) return Invalid("there is no rank to hold the chunks");
  ShardedTensorMetadata metadata{type.shape, {type.dtype}, {}};
  const auto count =
      static_cast<int64_t>(type.shape.ndim() > 0 ? ranks.size() : 1);
  for (int64_t i = 0; i < count; ++i) {
    Box box = Box::Whole(type.shape);
    if (box.ndim() > 0) {
      const Interval rows = ChunkInterval(type.shape[0], count, i);
      if (rows.size == 0 && type.shape[0] > 0) break;
      box.offsets[0] = rows.offset;
      box.sizes[0] = rows.size;
    }
    SHARDKIT_ASSIGN_OR_RETURN(
        const std::string text,
        GetRemoteDeviceStr(ranks[i], devices.type, devices.per_node));
    SHARDKIT_ASSIGN_OR_RETURN(Placement placement, Placement::Parse(text));
    SHARDKIT_ASSIGN_OR_RETURN(
        ShardMetadata shard,
        ShardMetadata::Create(box.offsets, box.sizes, std::move(placement)));
    metadata.shards.push_back(std::move(shard));
  }
  return metadata;
}

absl::Status AppendCopy(const ConstTensorView& tensor, const Box& box,
                        Device device, std::vector<Tensor>& locals) {
  SHARDKIT_ASSIGN_OR_RETURN(const ConstTensorView piece, tensor.Slice(box));
  SHARDKIT_ASSIGN_OR_RETURN(locals.emplace_back(), Clone(piece, device));
  return absl::OkStatus();
}

absl::StatusOr<ShardedTensor> CutShardedTensor(const ProcessGroup& group,
                                               const ConstTensorView& tensor,
                                               const ChunkDevices& devices) {
  SHARDKIT_ASSIGN_OR_RETURN(
      ShardedTensorMetadata metadata,
      ChunkRows({tensor.dtype(), tensor.shape()}, group.ranks(), devices));
  std::vector<Tensor> locals;
  const size_t own = group.rank().value();
  if (own < metadata.shards.size()) {
    SHARDKIT_RETURN_IF_ERROR(AppendCopy(tensor, metadata.shards[own].box(),
                                        internal::HomeOf(tensor), locals));
  }
  SHARDKIT_ASSIGN_OR_RETURN(ShardedTensor result,
                            internal::TensorFactory::WithoutLocals(
                                std::move(metadata), group.global_rank()));
  internal::TensorFactory::SetLocals(result, std::move(locals));
  return result;
}

absl::StatusOr<DTensor> CutDTensor(const DeviceMesh& mesh,
                                   const ConstTensorView& tensor) {
  std::vector<MeshPlacement> placements(mesh.geometry().ndim(), Replicate());
  if (tensor.ndim() > 0) placements.back() = Shard(0);
  SHARDKIT_ASSIGN_OR_RETURN(const auto spec, mesh.Spec(std::move(placements)));
  SHARDKIT_ASSIGN_OR_RETURN(
      DTensor result,
      internal::TensorFactory::WithoutLocals(
          spec, tensor.shape(), {tensor.dtype()}, mesh.global_rank()));
  std::vector<Tensor> locals;
  if (const std::optional<Dims> coordinate = mesh.coordinate()) {
    Box box = Box::Whole(tensor.shape());
    if (box.ndim() > 0) {
      const Interval rows = ChunkInterval(
          box.sizes[0], mesh.geometry().shape().back(), coordinate->back());
      box.offsets[0] = rows.offset;
      box.sizes[0] = rows.size;
    }
    SHARDKIT_RETURN_IF_ERROR(
        AppendCopy(tensor, box, mesh.geometry().device(), locals));
  }
  internal::TensorFactory::SetLocals(result, std::move(locals));
  return result;
}

template <typename Result, typename Cut>
absl::StatusOr<std::map<std::string, Result>> CutEach(const TensorDict& tensors,
                                                      Cut cut) {
  return CatchExceptions(
      [&]() -> absl::StatusOr<std::map<std::string, Result>> {
        std::map<std::string, Result> results;
        for (const auto& [name, tensor] : tensors) {
          absl::StatusOr<Result> result = cut(tensor);
          SHARDKIT_RETURN_IF_ERROR(
              internal::AboutTensor(name, result.status()));
          results.emplace(name, *std::move(result));
        }
        return results;
      });
}

absl::StatusOr<MeshShardingSpec> LastReplicated(const DeviceMesh& mesh,
                                                const DTensor& tensor) {
  if (tensor.spec().mesh() != mesh.geometry()) {
    return Invalid("the tensor is on ", tensor.spec().mesh().ToString(),
                   ", but the call was given ", mesh.geometry().ToString());
  }
  std::vector<MeshPlacement> placements = tensor.spec().placements();
  placements.back() = Replicate();
  return mesh.Spec(std::move(placements));
}

// `named` finds each of `tensors` by its name.
absl::StatusOr<TensorDict> ReplicateLast(
    const DeviceMesh& mesh, const DistributedDictView& tensors,
    absl::FunctionRef<const DTensor&(const std::string&)> named) {
  TensorDict results;
  const absl::Span<const GlobalRank> ranks = mesh.geometry().ranks();
  if (std::find(ranks.begin(), ranks.end(), mesh.global_rank()) ==
      ranks.end()) {
    SHARDKIT_RETURN_IF_ERROR(CatchExceptions([&] {
      for (const auto& [name, tensor] : tensors.entries()) {
        SHARDKIT_RETURN_IF_ERROR(internal::AboutTensor(
            *name, LastReplicated(mesh, named(*name)).status()));
        results.emplace(*name, named(*name).local());
      }
      return absl::OkStatus();
    }));
    return results;
  }
  SHARDKIT_ASSIGN_OR_RETURN(const ProcessGroup group, mesh.Group());
  const auto rule = [&](const std::string& name, const TensorType&) {
    return LastReplicated(mesh, named(name));
  };
  SHARDKIT_RETURN_IF_ERROR(
      internal::RedistributeDTensors(group, "AllGatherDTensor", tensors,
                                     std::cref(rule), &results)
          .status());
  return results;
}

}  // namespace

absl::StatusOr<std::string> GetRemoteDeviceStr(GlobalRank rank,
                                               absl::string_view device_type,
                                               int devices_per_node) {
  return CatchExceptions([&]() -> absl::StatusOr<std::string> {
    if (rank.value() < 0)
      return Invalid("the rank ", rank.value(), " is negative");
    std::string text = absl::StrCat("rank:", rank.value(), "/", device_type);
    if (absl::EqualsIgnoreCase(device_type, "cpu")) return text;
    if (absl::EqualsIgnoreCase(device_type, "hpu")) {
      return absl::UnimplementedError("only its runtime knows an hpu's index");
    }
    if (devices_per_node < 1) {
      return Invalid("there are ", devices_per_node,
                     " devices per node; expected at least 1");
    }
    return absl::StrCat(text, ":", rank.value() % devices_per_node);
  });
}

absl::StatusOr<ShardedTensorMetadata> CreateChunkMetadata(
    const TensorType& type, absl::Span<const GlobalRank> ranks,
    const ChunkDevices& devices) {
  return CatchExceptions([&]() -> absl::StatusOr<ShardedTensorMetadata> {
    SHARDKIT_RETURN_IF_ERROR(CheckHasRows(type.shape));
    return ChunkRows(type, ranks, devices);
  });
}

absl::StatusOr<ShardedTensor> CreateChunkShardedTensor(
    const ProcessGroup& group, const ConstTensorView& tensor,
    const ChunkDevices& devices) {
  return CatchExceptions([&]() -> absl::StatusOr<ShardedTensor> {
    SHARDKIT_RETURN_IF_ERROR(CheckHasRows(tensor.shape()));
    return CutShardedTensor(group, tensor, devices);
  });
}

absl::StatusOr<ShardedTensorDict> CreateChunkShardedTensors(
    const ProcessGroup& group, const TensorDict& tensors,
    const ChunkDevices& devices) {
  return CutEach<ShardedTensor>(tensors, [&](const Tensor& tensor) {
    return CutShardedTensor(group, tensor, devices);
  });
}

absl::StatusOr<DTensor> CreateChunkDTensor(const DeviceMesh& mesh,
                                           const ConstTensorView& tensor) {
  return CatchExceptions([&]() -> absl::StatusOr<DTensor> {
    SHARDKIT_RETURN_IF_ERROR(CheckHasRows(tensor.shape()));
    return CutDTensor(mesh, tensor);
  });
}

absl::StatusOr<DTensorDict> CreateChunkDTensors(const DeviceMesh& mesh,
                                                const TensorDict& tensors) {
  return CutEach<DTensor>(
      tensors, [&](const Tensor& tensor) { return CutDTensor(mesh, tensor); });
}

absl::StatusOr<Tensor> AllGatherDTensor(const DeviceMesh& mesh,
                                        const DTensor& tensor) {
  return internal::Only(ReplicateLast(
      mesh, internal::TensorFactory::UnnamedView(tensor),
      [&](const std::string&) -> const DTensor& { return tensor; }));
}

absl::StatusOr<TensorDict> AllGatherDTensors(const DeviceMesh& mesh,
                                             const DTensorDict& tensors) {
  return ReplicateLast(mesh, tensors,
                       [&](const std::string& name) -> const DTensor& {
                         return tensors.at(name);
                       });
}

}  // namespace shardkit
