#ifndef SHARDKIT_SHARD_CHECKPOINT_TRAINING_STATE_H_
#define SHARDKIT_SHARD_CHECKPOINT_TRAINING_STATE_H_

// Reads back what SaveOptions::values and SaveOptions::rank_state have saved.
// Errors are those of checkpoint.h.

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "shardkit/base/rank.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/shard/checkpoint/checkpoint.h"
#include "shardkit/shard/checkpoint/plain_value.h"

namespace shardkit {

struct TrainingState {
  // As Checkpoint::values.
  std::map<std::string, PlainValue> values;

  // How many ranks saved bytes of their own, or 0 if none did.
  int saved_ranks = 0;

  // The bytes that were saved by this group rank. On every rank it is NotFound
  // if there are none, and FailedPrecondition if the group's size is not
  // `saved_ranks`. Only the caller knows how to divide them then; see
  // ReadRankState.
  absl::StatusOr<std::string> rank_state;
};

// Collective. Each rank reads only its own bytes, and verifies them. An error
// on any rank reaches all, and ranks that see different checkpoints get
// InvalidArgument.
absl::StatusOr<TrainingState> LoadTrainingState(const ProcessGroup& group,
                                                const std::string& path);

// The bytes that any one rank saved, with no group. Returns NotFound if the
// checkpoint has none, and OutOfRange if it had no such rank.
absl::StatusOr<std::string> ReadRankState(const Checkpoint& checkpoint,
                                          GroupRank rank);

}  // namespace shardkit

#endif  // SHARDKIT_SHARD_CHECKPOINT_TRAINING_STATE_H_
