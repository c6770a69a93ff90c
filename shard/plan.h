#ifndef SHARDKIT_SHARD_PLAN_H_
#define SHARDKIT_SHARD_PLAN_H_

#include <map>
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

class Mapping;  // See mapping.h.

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

  // A tensor's dtype, and its shape and place on the ranks.
  struct Placed {
    DType dtype;
    Layout layout;
  };
  using PlacedDict = std::map<std::string, Placed>;

  // As Create, through a mapping. `targets` are some or all of what it makes of
  // `sources`, with just those types; Mapping::Resolve tells them, and reports
  // the rules that match nothing. A rank receives only its own part, and the
  // smaller dtype of a cast travels. A Partial source cannot be cast.
  static absl::StatusOr<Plan> CreateMapped(const ProcessGroup& group,
                                           const Mapping& mapping,
                                           const PlacedDict& sources,
                                           const PlacedDict& targets);

  // The way back: `targets` are the originals, and `sources` what the mapping
  // makes of them, in any dtypes that can be cast. A plan never compares data,
  // so of several copies of an original, `sources` must have only one. A target
  // that the mapping drops is an error.
  static absl::StatusOr<Plan> CreateReversed(const ProcessGroup& group,
                                             const Mapping& mapping,
                                             const PlacedDict& sources,
                                             const PlacedDict& targets);

  // What Run takes on this rank: its local tensors of the first move, then of
  // the second, and so on. A rank may have several in a move, or none. Under a
  // mapping, sources and targets are each in order of name.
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
