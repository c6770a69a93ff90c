#include "shardkit/shard/sharded_tensor.h"

#include <optional>
#include <utility>
#include <variant>

#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/call/communicator.h"
#include "shardkit/shard/internal/binding.h"
#include "shardkit/shard/internal/describe.h"
#include "shardkit/shard/internal/local_shards.h"
#include "shardkit/shard/internal/share_metadata.h"
#include "shardkit/shard/internal/tensor_factory.h"
#include "shardkit/shard/plan/allocate_locals.h"
#include "shardkit/tensor/copy.h"

namespace shardkit {
namespace {

using internal::Invalid;
using internal::MetadataReader;
using internal::Signature;
using internal::TensorFactory;

// Collective. Returns a tensor that `outline` makes and that `make_locals`
// gives its local tensors, once all ranks have made the same one.
absl::StatusOr<ShardedTensor> Assemble(
    const ProcessGroup& group, absl::string_view operation,
    absl::FunctionRef<absl::StatusOr<ShardedTensor>()> outline,
    absl::FunctionRef<absl::StatusOr<std::vector<Tensor>>(const ShardedTensor&)>
        make_locals) {
  std::optional<ShardedTensor> result;
  const auto prepare = [&](internal::Exchange&) -> absl::Status {
    SHARDKIT_ASSIGN_OR_RETURN(result, outline());
    SHARDKIT_RETURN_IF_ERROR(
        internal::CheckRanks(result->layout(), group.communicator()));
    SHARDKIT_ASSIGN_OR_RETURN(std::vector<Tensor> locals, make_locals(*result));
    TensorFactory::SetLocals(*result, std::move(locals));
    return absl::OkStatus();
  };
  const auto describe = [&](Signature& signature) {
    signature.Add("the shape", result->shape().dims());
    internal::DescribeProperties(signature, result->properties());
    if (signature.wants_text())
      signature.Explain("the spec", ToString(result->spec()));
    internal::DescribeLayout(signature, "the shards", result->layout());
  };
  SHARDKIT_RETURN_IF_ERROR(
      group.communicator().Run(operation, prepare, describe));
  return *std::move(result);
}

absl::StatusOr<ShardedTensor> Allocate(
    const ProcessGroup& group, absl::string_view operation,
    const ShardingSpec& spec, const Shape& shape, TensorProperties properties,
    absl::FunctionRef<absl::Status(const Tensor&)> initialize) {
  const GlobalRank rank = group.global_rank();
  const auto make_locals =
      [&](const ShardedTensor& tensor) -> absl::StatusOr<std::vector<Tensor>> {
    SHARDKIT_ASSIGN_OR_RETURN(
        std::vector<Tensor> locals,
        internal::AllocateLocals(tensor.layout(), properties, rank));
    for (const Tensor& local : locals)
      SHARDKIT_RETURN_IF_ERROR(initialize(local));
    return locals;
  };
  return Assemble(
      group, operation,
      [&] {
        return TensorFactory::WithoutLocals(spec, shape, properties, rank);
      },
      make_locals);
}

absl::StatusOr<std::string> EncodeShards(const std::vector<LocalShard>& shards,
                                         GlobalRank rank) {
  std::string bytes;
  for (const LocalShard& shard : shards) {
    SHARDKIT_RETURN_IF_ERROR(
        internal::CheckLocalShard(shard, shards.front().tensor.dtype(), rank));
    internal::AppendInt(bytes, static_cast<int64_t>(shard.tensor.dtype()));
    internal::AppendText(bytes, shard.metadata.placement().ToString());
    internal::AppendDims(bytes, shard.metadata.offsets());
    internal::AppendDims(bytes, shard.metadata.sizes());
  }
  return bytes;
}

// Fills in the shards and the dtype, from every rank's EncodeShards.
absl::Status DecodeShards(const std::vector<std::string>& shared,
                          ShardedTensorMetadata& metadata) {
  for (const std::string& bytes : shared) {
    for (MetadataReader reader(bytes); !reader.done();) {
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

// Collective. Makes a tensor of the shards that `list_shards` gives on each
// rank. If `shape` is null, each rank has one, and they are stacked.
absl::StatusOr<ShardedTensor> Collect(
    const ProcessGroup& group, absl::string_view operation,
    absl::FunctionRef<absl::StatusOr<std::vector<LocalShard>>()> list_shards,
    const Shape* shape, bool requires_grad) {
  const GlobalRank rank = group.global_rank();
  std::vector<LocalShard> shards;
  const auto encode = [&]() -> absl::StatusOr<std::string> {
    SHARDKIT_ASSIGN_OR_RETURN(shards, list_shards());
    return EncodeShards(shards, rank);
  };
  SHARDKIT_ASSIGN_OR_RETURN(
      const std::vector<std::string> shared,
      internal::ShareMetadata(group, operation,
                              internal::CatchExceptions(encode),
                              [&](Signature& signature) {
                                if (shape != nullptr)
                                  signature.Add("the shape", shape->dims());
                              }));
  const auto outline = [&]() -> absl::StatusOr<ShardedTensor> {
    ShardedTensorMetadata metadata;
    if (shape != nullptr) metadata.shape = *shape;
    metadata.properties.requires_grad = requires_grad;
    SHARDKIT_RETURN_IF_ERROR(DecodeShards(shared, metadata));
    if (shape == nullptr) {
      SHARDKIT_RETURN_IF_ERROR(Stack(metadata));
      shards.front().metadata = metadata.shards[group.rank().value()];
    }
    // Building the metadata again puts chunks in offset order.
    SHARDKIT_ASSIGN_OR_RETURN(ShardingSpec spec, InferShardingSpec(metadata));
    return TensorFactory::WithoutLocals(std::move(spec), metadata.shape,
                                        metadata.properties, rank);
  };
  return Assemble(group, operation, outline, [&](const ShardedTensor& tensor) {
    return internal::MatchLocalShards(tensor.metadata(), shards, rank);
  });
}

}  // namespace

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
  return Collect(
      group, "FromLocalShards",
      [&] { return absl::StatusOr<std::vector<LocalShard>>(shards); }, &shape,
      requires_grad);
}

absl::StatusOr<ShardedTensor> ShardedTensor::FromLocalShards(
    const ProcessGroup& group, const std::vector<LocalShard>& shards,
    const ShardedTensorMetadata& metadata) {
  const GlobalRank rank = group.global_rank();
  return Assemble(
      group, "FromLocalShards with metadata",
      [&] { return TensorFactory::WithoutLocals(metadata, rank); },
      [&](const ShardedTensor&) {
        return internal::MatchLocalShards(metadata, shards, rank);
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
  return Collect(group, "FromStackedShards", at_origin, nullptr, requires_grad);
}

}  // namespace shardkit
