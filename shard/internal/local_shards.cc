#include "shardkit/shard/internal/local_shards.h"

#include <map>
#include <string>
#include <utility>

#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/exchange/buffer_checks.h"
#include "shardkit/tensor/cuda/cuda.h"

namespace shardkit::internal {

absl::StatusOr<std::vector<Tensor>> MatchLocalShards(
    const ShardedTensorMetadata& metadata,
    const std::vector<LocalShard>& shards, GlobalRank rank) {
  std::multimap<std::string, Tensor> unused;
  for (const LocalShard& shard : shards) {
    SHARDKIT_RETURN_IF_ERROR(
        CheckLocalShard(shard, metadata.properties.dtype, rank));
    if (metadata.properties.pin_memory && shard.tensor.device().is_cpu() &&
        shard.tensor.num_elements() > 0 && !IsPinned(shard.tensor.data())) {
      return Invalid("the metadata has pin_memory, but the local shard ",
                     shard.metadata.ToString(), " is not in pinned memory");
    }
    unused.emplace(shard.metadata.ToString(), shard.tensor);
  }
  std::vector<Tensor> locals;
  for (const ShardMetadata& shard : metadata.shards) {
    if (shard.placement().rank() != rank) continue;
    const auto found = unused.find(shard.ToString());
    if (found == unused.end()) {
      return Invalid("the metadata has the shard ", shard.ToString(),
                     ", which this rank did not pass");
    }
    locals.push_back(std::move(found->second));
    unused.erase(found);
  }
  if (!unused.empty()) {
    return Invalid("the local shard ", unused.begin()->first,
                   " is not in the metadata");
  }
  return locals;
}

absl::Status CheckLocalShard(const LocalShard& shard, DType dtype,
                             GlobalRank rank) {
  const auto check = [&]() -> absl::Status {
    const Placement here(rank, shard.tensor.device());
    const Placement& named = shard.metadata.placement();
    const bool any_gpu =
        here.device().is_cuda() && named == Placement(rank, Device::Cuda());
    if (named != here && !any_gpu) {
      return Invalid("its tensor is on ", here.ToString());
    }
    SHARDKIT_ASSIGN_OR_RETURN(Shape shape,
                              Shape::Create(shard.metadata.sizes()));
    SHARDKIT_RETURN_IF_ERROR(
        CheckType("its tensor", shard.tensor, {dtype, std::move(shape)}));
    if (shard.tensor.is_contiguous()) return absl::OkStatus();
    return Invalid("its tensor is not contiguous");
  };
  absl::Status status = check();
  if (status.ok()) return status;
  return Annotate(status, "the local shard ", shard.metadata.ToString());
}

}  // namespace shardkit::internal
