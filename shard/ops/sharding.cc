#include "shardkit/shard/sharding.h"

#include <utility>

#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/internal/move_tensors.h"
#include "shardkit/shard/internal/tensor_factory.h"
#include "shardkit/shard/internal/whole_source.h"

namespace shardkit {
namespace {

using internal::ListMoves;
using internal::MoveList;
using internal::SourcesFrom;

absl::StatusOr<ShardedTensorDict> MoveToSpecs(
    const ProcessGroup& group, absl::string_view operation,
    ListMoves add_sources, const ShardingRule& rule,
    const ShardOptions& options = {}) {
  const auto make =
      [&](const Move& move,
          const TensorProperties& properties) -> absl::StatusOr<ShardedTensor> {
    const Shape& shape = move.from.shape();
    SHARDKIT_ASSIGN_OR_RETURN(ShardingSpec spec,
                              rule(move.name, {move.dtype, shape}));
    return internal::TensorFactory::WithoutLocals(
        std::move(spec), shape, properties, group.global_rank(),
        options.dim_names);
  };
  return internal::MoveToNew<ShardedTensor>(
      group, operation, add_sources, make, [&](internal::Signature& signature) {
        internal::DescribeSourceRank(signature, options);
      });
}

absl::Status MoveInto(const ProcessGroup& group, absl::string_view operation,
                      ListMoves add_source, const DistributedTensor& out,
                      const ShardOptions& options = {}) {
  const auto list_move = [&](MoveList& list) -> absl::Status {
    SHARDKIT_RETURN_IF_ERROR(add_source(list));
    Move& move = list.moves.front();
    if (move.dtype != out.dtype()) {
      return internal::Invalid("the source is ", DTypeName(move.dtype),
                               ", but the target is ", DTypeName(out.dtype()));
    }
    SHARDKIT_RETURN_IF_ERROR(internal::Annotate(
        internal::CheckSameRank(out.rank(), group.global_rank()),
        "the target"));
    move.to = out.layout();
    list.AddTargets(out.local_tensors());
    return absl::OkStatus();
  };
  return internal::RunMoves(group, operation, list_move,
                            [&](internal::Signature& signature) {
                              internal::DescribeSourceRank(signature, options);
                            });
}

}  // namespace

absl::StatusOr<ShardedTensor> ShardTensor(const ProcessGroup& group,
                                          const WholeTensor& tensor,
                                          const ShardingSpec& spec,
                                          const ShardOptions& options) {
  return internal::Only(MoveToSpecs(
      group, "ShardTensor", SourcesFrom(group, tensor, options),
      [&](const std::string&, const TensorType&) { return spec; }, options));
}

absl::StatusOr<ShardedTensorDict> ShardTensors(const ProcessGroup& group,
                                               const TensorDict& tensors,
                                               const ShardingRule& rule,
                                               const ShardOptions& options) {
  SHARDKIT_ASSIGN_OR_RETURN(
      const std::string types,
      internal::ShareSourceTypes(group, "ShardTensors", tensors, options));
  const auto add_sources = [&](MoveList& list) {
    return internal::AddMovesFromWhole(list, group, tensors, types, options);
  };
  return MoveToSpecs(group, "ShardTensors", add_sources, rule, options);
}

absl::StatusOr<ShardedTensor> Reshard(const ProcessGroup& group,
                                      const DistributedTensor& tensor,
                                      const ShardingSpec& spec) {
  return internal::Only(
      MoveToSpecs(group, "Reshard", SourcesFrom(group, tensor),
                  [&](const std::string&, const TensorType&) { return spec; }));
}

absl::StatusOr<ShardedTensorDict> Reshard(const ProcessGroup& group,
                                          const DistributedDictView& tensors,
                                          const ShardingRule& rule) {
  return MoveToSpecs(group, "Reshard", SourcesFrom(group, tensors), rule);
}

absl::Status ShardInto(const ProcessGroup& group, const WholeTensor& tensor,
                       const DistributedTensor& out,
                       const ShardOptions& options) {
  return MoveInto(group, "ShardInto", SourcesFrom(group, tensor, options), out,
                  options);
}

absl::Status ReshardInto(const ProcessGroup& group,
                         const DistributedTensor& tensor,
                         const DistributedTensor& out) {
  return MoveInto(group, "ReshardInto", SourcesFrom(group, tensor), out);
}

}  // namespace shardkit
