#ifndef SHARDKIT_SHARD_PLAN_H_
#define SHARDKIT_SHARD_PLAN_H_

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "shardkit/base/rank.h"
#include "shardkit/collectives/prepared_call.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/shard/plan/move.h"
#include "shardkit/shard/plan/traffic.h"
#include "shardkit/tensor/tensor.h"
#include "shardkit/tensor/view_list.h"

namespace shardkit {

// Moves that are planned once and run many times, between buffers that the
// caller owns: a state dict going from a trainer's layout to a server's at
// every step, say. Small tensors share messages. Immutable and cheap to copy;
// it keeps its group alive. Errors are as in process_group.h.
class Plan {
 public:
  // Collective, with the same moves on every rank. Every rank that a layout
  // names must be in `group`.
  static absl::StatusOr<Plan> Create(const ProcessGroup& group,
                                     std::vector<Move> moves);

  // What Run takes on this rank: its local tensors of the first move, then of
  // the second, and so on. A rank may have several in a move, or none.
  std::vector<TensorType> source_types() const;
  std::vector<TensorType> target_types() const;

  // Collective. The buffers may have any strides, may be on any device whatever
  // the layouts name, and may change between runs. A target must not share
  // memory with a source, unless that source is exactly the part of the target
  // that it would be copied to.
  absl::Status Run(const ConstTensorViews& sources,
                   const TensorViews& targets) const;

  // Binds the plan to these buffers once, so that each run only agrees and
  // moves the data; see prepared_call.h. Local: errors are reported by its Run.
  PreparedCall Prepare(const ConstTensorViews& sources,
                       const TensorViews& targets) const;

  // The bytes that any rank sends and receives in one run.
  absl::StatusOr<Traffic> traffic(GlobalRank rank) const;

  // One line of traffic for each rank of the group.
  std::string ToString() const;

 private:
  struct State;
  class RunOperation;

  explicit Plan(std::shared_ptr<const State> state)
      : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

}  // namespace shardkit

#endif  // SHARDKIT_SHARD_PLAN_H_
