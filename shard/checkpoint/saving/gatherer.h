#ifndef SHARDKIT_SHARD_CHECKPOINT_SAVING_GATHERER_H_
#define SHARDKIT_SHARD_CHECKPOINT_SAVING_GATHERER_H_

#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "shardkit/collectives/exchange/exchange.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/shard/checkpoint/saving/gather_rounds.h"
#include "shardkit/shard/checkpoint/saving/save_source.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit::internal {

inline constexpr char kSaveOperation[] = "SaveCheckpoint";

// Brings slabs of the stored tensors to their writers, through the planner and
// the engine.
class Gatherer {
 public:
  Gatherer(const ProcessGroup& group, const SaveSource& source)
      : group_(group), source_(source) {}

  // Collective. Runs the next round, unless `status` is an error on any rank.
  absl::Status Run(GatherRounds& rounds, const absl::Status& status);

  // This rank's part in that round, if it had one, and the data of each slab.
  // They last until the next round.
  const std::optional<GatherRounds::Turn>& turn() const { return turn_; }
  const std::vector<TensorView>& slabs() const { return slabs_; }

  // Returns FailedPrecondition if a copy of one of those slabs differs from it.
  absl::Status CheckCopies() const;

 private:
  absl::Status Bind(std::vector<GatherRounds::Turn> turns, Exchange& exchange);
  absl::Status AllocateSlabs();

  const ProcessGroup& group_;
  const SaveSource& source_;
  std::optional<GatherRounds::Turn> turn_;
  std::vector<TensorView> slabs_;
  std::vector<std::vector<TensorView>> copies_;  // Of each slab.
  Tensor buffer_;                                // Holds them all.
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_SAVING_GATHERER_H_
