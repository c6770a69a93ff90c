#include "shardkit/shard/sharded_tensor.h"

#include <optional>
#include <utility>
#include <variant>

#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/call/communicator.h"
#include "shardkit/shard/internal/binding.h"
#include "shardkit/shard/internal/sharded_blueprint.h"
#include "shardkit/shard/internal/share_metadata.h"
#include "shardkit/shard/plan/allocate_locals.h"
#include "shardkit/tensor/copy.h"

namespace shardkit {
namespace {

using internal::Invalid;
using internal::RecordReader;
using internal::ShardedBlueprint;
using internal::Signature;

using MakeLocals = absl::FunctionRef<absl::StatusOr<std::vector<Tensor>>(
    const ShardedBlueprint&)>;

// Agrees on the blueprint with the other ranks, and builds from it.
absl::StatusOr<ShardedTensor> Assemble(
    const ProcessGroup& group, absl::string_view operation,
    const absl::StatusOr<ShardedBlueprint>& blueprint, MakeLocals make_locals) {
  std::vector<Tensor> locals;
  const auto prepare = [&](internal::Exchange&) -> absl::Status {
    SHARDKIT_RETURN_IF_ERROR(blueprint.status());
    SHARDKIT_RETURN_IF_ERROR(
        internal::CheckRanks(blueprint->layout(), group.communicator()));
    SHARDKIT_ASSIGN_OR_RETURN(locals, make_locals(*blueprint));
    return absl::OkStatus();
  };
  SHARDKIT_RETURN_IF_ERROR(group.communicator().Call(
      operation, prepare,
      [&](Signature& signature) { blueprint->Describe(signature); }));
  return blueprint->Build(std::move(locals));
}

absl::StatusOr<ShardedTensor> Allocate(
    const ProcessGroup& group, absl::string_view operation,
    const ShardingSpec& spec, const Shape& shape, TensorProperties properties,
    absl::FunctionRef<absl::Status(const Tensor&)> initialize) {
  const GlobalRank rank = group.global_rank();
  return Assemble(group, operation,
                  ShardedBlueprint::FromSpec(spec, shape, properties, {}, rank),
                  [&](const ShardedBlueprint& blueprint)
                      -> absl::StatusOr<std::vector<Tensor>> {
                    SHARDKIT_ASSIGN_OR_RETURN(
                        auto locals,
                        internal::AllocateLocals(
                            {{"", &blueprint.layout(), properties}}, rank));
                    for (const Tensor& local : locals.front()) {
                      SHARDKIT_RETURN_IF_ERROR(initialize(local));
                    }
                    return std::move(locals.front());
                  });
}

absl::StatusOr<std::string> RecordShards(const std::vector<LocalShard>& shards,
                                         GlobalRank rank) {
  std::string record;
  for (const LocalShard& shard : shards) {
    SHARDKIT_RETURN_IF_ERROR(
        internal::CheckLocalShard(shard, shards.front().tensor.dtype(), rank));
    internal::AppendInt(record, static_cast<int64_t>(shard.tensor.dtype()));
    internal::AppendText(record, shard.metadata.placement().ToString());
    internal::AppendDims(record, shard.metadata.offsets());
    internal::AppendDims(record, shard.metadata.sizes());
  }
  return record;
}

// Fills in the shards and the dtype.
absl::Status ReadShards(const std::vector<std::string>& records,
                        ShardedTensorMetadata& metadata) {
  for (const std::string& record : records) {
    for (RecordReader reader(record); !reader.done();) {
      const auto dtype = static_cast<DType>(reader.Int());
      SHARDKIT_ASSIGN_OR_RETURN(Placement placement,
                                Placement::Parse(reader.Text()));
      if (metadata.shards.empty()) metadata.properties.dtype = dtype;
      if (dtype != metadata.properties.dtype) {
        return Invalid("ranks disagree on the dtype: ",
                       metadata.shards.front().placement().ToString(), " has ",
                       DTypeName(metadata.properties.dtype), ", but ",
                       placement.ToString(), " has ", DTypeName(dtype));
      }
      const Dims offsets = reader.Ints();
      SHARDKIT_ASSIGN_OR_RETURN(
          ShardMetadata shard,
          ShardMetadata::Create(offsets, reader.Ints(), std::move(placement)));
      metadata.shards.push_back(std::move(shard));
    }
  }
  return absl::OkStatus();
}

// Moves each shard to follow the one before it, and sets the shape.
absl::Status Stack(ShardedTensorMetadata& metadata) {
  const Box first = metadata.shards.front().box();
  if (first.ndim() == 0) return Invalid("a 0-d tensor cannot be stacked");
  Dims end = first.offsets;
  for (ShardMetadata& shard : metadata.shards) {
    if (shard.sizes().empty() ||
        shard.sizes().subspan(1) !=
            absl::MakeConstSpan(first.sizes).subspan(1)) {
      return Invalid("cannot stack ", DimsToString(shard.sizes()), " of ",
                     shard.placement().ToString(), " on ",
                     DimsToString(first.sizes),
                     ": only dimension 0 may differ");
    }
    SHARDKIT_ASSIGN_OR_RETURN(
        shard, ShardMetadata::Create(end, shard.sizes(), shard.placement()));
    end[0] += shard.sizes()[0];
  }
  Dims shape = first.sizes;
  shape[0] = end[0];
  SHARDKIT_ASSIGN_OR_RETURN(metadata.shape, Shape::Create(shape));
  return absl::OkStatus();
}

// Shares the shards' metadata, and stacks them if there is no `shape`.
absl::StatusOr<ShardedTensor> Collect(
    const ProcessGroup& group, absl::string_view operation,
    absl::StatusOr<std::vector<LocalShard>> shards,
    const std::optional<Shape>& shape, bool requires_grad) {
  const GlobalRank rank = group.global_rank();
  SHARDKIT_ASSIGN_OR_RETURN(
      const std::vector<std::string> records,
      internal::ShareRecords(
          group, operation,
          shards.ok() ? RecordShards(*shards, rank) : shards.status(),
          [&](Signature& signature) {
            if (shape) signature.Add("the shape", shape->dims());
          }));
  const auto draw = [&]() -> absl::StatusOr<ShardedBlueprint> {
    ShardedTensorMetadata metadata;
    if (shape) metadata.shape = *shape;
    metadata.properties.requires_grad = requires_grad;
    SHARDKIT_RETURN_IF_ERROR(ReadShards(records, metadata));
    if (!shape) {
      SHARDKIT_RETURN_IF_ERROR(Stack(metadata));
      shards->front().metadata = metadata.shards[group.rank().value()];
    }
    // Building the metadata again puts chunks in offset order.
    SHARDKIT_ASSIGN_OR_RETURN(const ShardingSpec spec,
                              InferShardingSpec(metadata));
    return ShardedBlueprint::FromSpec(spec, metadata.shape, metadata.properties,
                                      {}, rank);
  };
  return Assemble(group, operation, draw(),
                  [&](const ShardedBlueprint& blueprint) {
                    return blueprint.Match(*shards);
                  });
}

}  // namespace

ShardedTensor::ShardedTensor(std::shared_ptr<const Global> global,
                             Layout layout, GlobalRank rank,
                             std::vector<Tensor> locals)
    : DistributedTensor(global->metadata.properties, std::move(layout), rank,
                        std::move(locals)),
      global_(std::move(global)) {
  for (const ShardMetadata& shard : metadata().shards) {
    if (shard.placement().rank() != rank) continue;
    local_shards_.push_back({local_tensors()[local_shards_.size()], shard});
  }
}

absl::StatusOr<ShardedTensor> ShardedTensor::Empty(
    const ProcessGroup& group, const ShardingSpec& spec, const Shape& shape,
    TensorProperties properties) {
  return Allocate(group, "ShardedTensor::Empty", spec, shape, properties,
                  [](const Tensor&) { return absl::OkStatus(); });
}

absl::StatusOr<ShardedTensor> ShardedTensor::Zeros(
    const ProcessGroup& group, const ShardingSpec& spec, const Shape& shape,
    TensorProperties properties) {
  return Allocate(group, "ShardedTensor::Zeros", spec, shape, properties,
                  [](const Tensor& local) { return FillZero(local); });
}

absl::StatusOr<ShardedTensor> ShardedTensor::Full(const ProcessGroup& group,
                                                  const ShardingSpec& spec,
                                                  const Shape& shape,
                                                  const ConstTensorView& scalar,
                                                  bool requires_grad) {
  return Allocate(group, "ShardedTensor::Full", spec, shape,
                  {scalar.dtype(), requires_grad},
                  [&](const Tensor& local) { return Fill(local, scalar); });
}

absl::StatusOr<ShardedTensor> ShardedTensor::FromLocalShards(
    const ProcessGroup& group, const std::vector<LocalShard>& shards,
    const Shape& shape, bool requires_grad) {
  return Collect(group, "FromLocalShards", shards, shape, requires_grad);
}

absl::StatusOr<ShardedTensor> ShardedTensor::FromLocalShards(
    const ProcessGroup& group, const std::vector<LocalShard>& shards,
    const ShardedTensorMetadata& metadata) {
  return Assemble(group, "FromLocalShards with metadata",
                  ShardedBlueprint::FromMetadata(metadata, group.global_rank()),
                  [&](const ShardedBlueprint& blueprint) {
                    return blueprint.Match(shards);
                  });
}

absl::StatusOr<ShardedTensor> ShardedTensor::FromStackedShards(
    const ProcessGroup& group, const Tensor& shard, bool requires_grad) {
  const auto at_origin = [&]() -> absl::StatusOr<std::vector<LocalShard>> {
    SHARDKIT_ASSIGN_OR_RETURN(
        ShardMetadata metadata,
        ShardMetadata::Create(Dims(shard.ndim(), 0), shard.shape().dims(),
                              Placement(group.global_rank(), shard.device())));
    return std::vector<LocalShard>{{shard, std::move(metadata)}};
  };
  return Collect(group, "FromStackedShards", at_origin(), std::nullopt,
                 requires_grad);
}

}  // namespace shardkit
