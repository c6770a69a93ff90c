#include "shardkit/shard/sharding.h"

#include <utility>
#include <vector>

#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/internal/move_tensors.h"
#include "shardkit/shard/internal/sharded_blueprint.h"
#include "shardkit/shard/internal/whole_source.h"

namespace shardkit {
namespace {

using internal::ShardedBlueprint;
using internal::Source;
using internal::Target;
using Sources = absl::StatusOr<std::vector<Source>>;

absl::StatusOr<ShardedTensorDict> MoveToSpecs(
    const ProcessGroup& group, absl::string_view operation,
    const Sources& sources, const ShardingRule& rule,
    const ShardOptions& options = {}) {
  return internal::MoveToNew<ShardedTensor>(
      group, operation, sources,
      [&](const Source& source) -> absl::StatusOr<ShardedBlueprint> {
        const Shape& shape = source.layout.shape();
        SHARDKIT_ASSIGN_OR_RETURN(
            ShardingSpec spec,
            rule(source.name, {source.properties.dtype, shape}));
        return ShardedBlueprint::FromSpec(std::move(spec), shape,
                                          source.properties, options.dim_names,
                                          group.global_rank());
      },
      internal::SourceFacts{options.source});
}

absl::Status MoveInto(const ProcessGroup& group, absl::string_view operation,
                      const Sources& sources, const DistributedTensor& out,
                      const ShardOptions& options = {}) {
  const auto choose = [&](const Source& source) -> absl::StatusOr<Target> {
    if (source.properties.dtype != out.dtype()) {
      return internal::Invalid("the source is ",
                               DTypeName(source.properties.dtype),
                               ", but the target is ", DTypeName(out.dtype()));
    }
    SHARDKIT_RETURN_IF_ERROR(internal::Annotate(
        internal::CheckSameRank(out.rank(), group.global_rank()),
        "the target"));
    return Target(out.layout(), out.local_tensors());
  };
  return internal::MoveAll(group, operation, sources, choose,
                           internal::SourceFacts{options.source})
      .status();
}

}  // namespace

absl::StatusOr<ShardedTensor> ShardTensor(const ProcessGroup& group,
                                          const WholeTensor& tensor,
                                          const ShardingSpec& spec,
                                          const ShardOptions& options) {
  return internal::Only(MoveToSpecs(
      group, "ShardTensor", internal::WholeSource(group, tensor, options),
      [&](const std::string&, const TensorType&) { return spec; }, options));
}

absl::StatusOr<ShardedTensorDict> ShardTensors(const ProcessGroup& group,
                                               const TensorDict& tensors,
                                               const ShardingRule& rule,
                                               const ShardOptions& options) {
  const Sources sources =
      internal::WholeSources(group, "ShardTensors", tensors, options);
  SHARDKIT_RETURN_IF_ERROR(sources.status());
  return MoveToSpecs(group, "ShardTensors", sources, rule, options);
}

absl::StatusOr<ShardedTensor> Reshard(const ProcessGroup& group,
                                      const DistributedTensor& tensor,
                                      const ShardingSpec& spec) {
  return internal::Only(
      MoveToSpecs(group, "Reshard", Source::Of(tensor).Alone(),
                  [&](const std::string&, const TensorType&) { return spec; }));
}

absl::StatusOr<ShardedTensorDict> Reshard(const ProcessGroup& group,
                                          const DistributedDictView& tensors,
                                          const ShardingRule& rule) {
  return MoveToSpecs(group, "Reshard", Source::Of(tensors), rule);
}

absl::Status ShardInto(const ProcessGroup& group, const WholeTensor& tensor,
                       const DistributedTensor& out,
                       const ShardOptions& options) {
  return MoveInto(group, "ShardInto",
                  internal::WholeSource(group, tensor, options), out, options);
}

absl::Status ReshardInto(const ProcessGroup& group,
                         const DistributedTensor& tensor,
                         const DistributedTensor& out) {
  return MoveInto(group, "ReshardInto", Source::Of(tensor).Alone(), out);
}

}  // namespace shardkit
