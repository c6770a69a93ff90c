#ifndef SHARDKIT_SHARD_INTERNAL_REDISTRIBUTE_H_
#define SHARDKIT_SHARD_INTERNAL_REDISTRIBUTE_H_

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/shard/distribute.h"
#include "shardkit/shard/distributed_tensor.h"
#include "shardkit/shard/dtensor.h"
#include "shardkit/shard/plan/move.h"
#include "shardkit/shard/spec/tensor_dict.h"

namespace shardkit::internal {

// Redistribute, for `tensors` that are all DTensors. Errors name `operation`.
// If `locals` is not null, it also gets each result's local tensor.
absl::StatusOr<DTensorDict> RedistributeDTensors(
    const ProcessGroup& group, absl::string_view operation,
    const DistributedDictView& tensors, const MeshRule& rule,
    TensorDict* locals = nullptr);

// A DTensor with no local tensor yet, for the target of `move`.
absl::StatusOr<DTensor> TargetOnMesh(const MeshRule& rule, const Move& move,
                                     const TensorProperties& properties,
                                     GlobalRank rank);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_INTERNAL_REDISTRIBUTE_H_
