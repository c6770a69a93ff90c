#ifndef SHARDKIT_SHARD_CHECKPOINT_LOAD_H_
#define SHARDKIT_SHARD_CHECKPOINT_LOAD_H_

// Loads a checkpoint, of any kind that Checkpoint::Open takes, into any layout
// on any number of ranks. Each rank reads its own part from the files, and no
// tensor data passes between ranks. Under Partial, the addends are made as
// move.h describes.
//
// These are collective. New tensors go to the devices that their specs name.
// The errors of checkpoint.h, on any rank, reach all ranks and leave the group
// working; the others are those of process_group.h.
//
// Every rank must see the same checkpoint, though its path may differ. Ranks
// that are found to see different ones get InvalidArgument, before anything is
// written. For SaveCheckpoint's files that check is complete, as their headers
// hold checksums of all the data. For any other checkpoint the ranks compare
// the headers, and 64 KiB of samples spread over the tensors to be loaded (over
// 1,024 of their stored shards, if there are more). That tells one training
// step from another, but cannot prove two copies equal: if they differ only
// outside the samples, the ranks load a mixture.

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/shard/distribute.h"
#include "shardkit/shard/distributed_tensor.h"
#include "shardkit/shard/dtensor.h"
#include "shardkit/shard/sharded_tensor.h"
#include "shardkit/shard/sharding.h"

namespace shardkit {

struct LoadOptions {
  // The tensors to load, if not all.
  std::optional<std::vector<std::string>> names;
};

absl::StatusOr<ShardedTensorDict> LoadShardedTensors(
    const ProcessGroup& group, const std::string& path,
    const ShardingRule& rule, const LoadOptions& options = {});

absl::StatusOr<DTensorDict> LoadDTensors(const ProcessGroup& group,
                                         const std::string& path,
                                         const MeshRule& rule,
                                         const LoadOptions& options = {});

// Overwrites the local tensors, and ignores whatever else the checkpoint has.
// If any name is missing or any shape or dtype differs, nothing is written.
// Targets are as for Checkpoint::ReadInto.
absl::Status LoadCheckpointInto(const ProcessGroup& group,
                                const std::string& path,
                                const DistributedDictView& tensors);

}  // namespace shardkit

#endif  // SHARDKIT_SHARD_CHECKPOINT_LOAD_H_
