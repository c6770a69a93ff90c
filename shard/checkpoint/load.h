#ifndef SHARDKIT_SHARD_CHECKPOINT_LOAD_H_
#define SHARDKIT_SHARD_CHECKPOINT_LOAD_H_

// Loads a checkpoint, of any kind that Checkpoint::Open takes, into any layout
// on any number of ranks. Each rank reads only its own part from the files.
// Where ranks that share memory would read the same bytes, as for columns or
// replicas, they read them once between them and pass them on. Under Partial,
// the addends are made as move.h describes.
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

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/shard/distribute.h"
#include "shardkit/shard/distributed_tensor.h"
#include "shardkit/shard/dtensor.h"
#include "shardkit/shard/mapping.h"
#include "shardkit/shard/sharded_tensor.h"
#include "shardkit/shard/sharding.h"

namespace shardkit {

// What one rank has to tell of a load, whether or not it succeeded.
struct LoadReport {
  // As Checkpoint::warnings, which include a mapping's rules that match
  // nothing.
  std::vector<std::string> warnings;
  // Of tensors' data, by this rank from the files. The group's counters have
  // what it passed on or received.
  int64_t bytes_read = 0;
};

struct LoadOptions {
  // The tensors to load, if not all.
  std::optional<std::vector<std::string>> names;

  // Loads what this makes of the checkpoint, as Checkpoint::Mapped does. Names
  // and rules then speak of its results. Ranks whose mappings make different
  // things get InvalidArgument. Without one, nothing is converted.
  std::optional<Mapping> mapping = std::nullopt;

  // Is overwritten, if not null. Otherwise the group's first rank prints any
  // warnings on standard error.
  LoadReport* report = nullptr;
};

absl::StatusOr<ShardedTensorDict> LoadShardedTensors(
    const ProcessGroup& group, const std::string& path,
    const ShardingRule& rule, const LoadOptions& options = {});

// Where a mapping has concatenated along a dimension that `rule` shards, each
// rank gets its share of every section; see Mapping::Result::WithSections.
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

// The same with options. With `names`, it fills only those of `tensors`.
absl::Status LoadTensorsInto(const ProcessGroup& group, const std::string& path,
                             const DistributedDictView& tensors,
                             const LoadOptions& options);

}  // namespace shardkit

#endif  // SHARDKIT_SHARD_CHECKPOINT_LOAD_H_
