#ifndef SHARDKIT_SHARD_INTERNAL_MOVE_TENSORS_H_
#define SHARDKIT_SHARD_INTERNAL_MOVE_TENSORS_H_

// The one path from sharding, resharding and gathering to a call on the group.

#include <cstddef>
#include <map>
#include <string>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/operation/signature.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/shard/distributed_tensor.h"
#include "shardkit/shard/internal/tensor_factory.h"
#include "shardkit/shard/plan/move.h"
#include "shardkit/shard/plan/planner.h"

namespace shardkit::internal {

// The moves of one call, and this rank's memory for them. The lists are inline
// because most calls have one tensor, and for a small one the heap is a real
// cost.
struct MoveList {
  // Adds a move from `layout`. The caller adds its sources, and then sets its
  // `to` and adds its targets.
  void AddMove(std::string name, const TensorProperties& of_tensor,
               const Layout& layout);

  // Adds a move from each tensor, with its sources. Returns InvalidArgument for
  // a tensor that was not made on `rank`.
  absl::Status AddMovesFrom(absl::Span<const NamedTensor> tensors,
                            GlobalRank rank);

  void AddTargets(absl::Span<const Tensor> locals) {
    targets.insert(targets.end(), locals.begin(), locals.end());
  }

  absl::InlinedVector<Move, 1> moves;
  absl::InlinedVector<TensorProperties, 1> properties;  // One for each move.

  // This rank's local tensors of the first move, then of the second, and so on.
  absl::InlinedVector<ConstTensorView, 1> sources;
  absl::InlinedVector<TensorView, 1> targets;
};

using ListMoves = absl::FunctionRef<absl::Status(MoveList&)>;

// Plans the moves that `list` gives, and runs them in one collective call.
//
// Whatever can fail belongs in `list`, including the allocation of results: an
// error or an exception there reaches every rank before any data moves.
//
// The ranks check that their moves are equal. The other two arguments make a
// mismatch easier to read: `facts` states arguments such as a root, and
// `spec_of` names the spec behind a move's target layout, or returns "".
absl::Status RunMoves(
    const ProcessGroup& group, absl::string_view operation, ListMoves list,
    Describe facts = [](Signature&) {},
    absl::FunctionRef<std::string(const Move&)> spec_of =
        [](const Move&) { return std::string(); });

// Makes a new ShardedTensor or DTensor the target of each move, whose names
// must be in order. `make(move, properties)` returns it without local tensors.
template <typename Result, typename Make>
absl::Status AddNewTargets(MoveList& list, const Make& make,
                           std::map<std::string, Result>& results) {
  for (size_t i = 0; i < list.moves.size(); ++i) {
    Move& move = list.moves[i];
    absl::StatusOr<Result> result = make(move, list.properties[i]);
    if (!result.ok()) return AboutTensor(move.name, result.status());
    move.to = result->layout();
    results.emplace_hint(results.end(), move.name, *std::move(result));
  }
  SHARDKIT_RETURN_IF_ERROR(TensorFactory::AllocateLocals(results));
  for (const auto& [name, tensor] : results)
    list.AddTargets(tensor.local_tensors());
  return absl::OkStatus();
}

inline std::string SpecText(const ShardedTensor& tensor) {
  return ToString(tensor.spec());
}
inline std::string SpecText(const DTensor& tensor) {
  return tensor.spec().ToString();
}

// Moves the tensors that `add_sources` lists into new ones, which it returns.
// `make` is as for AddNewTargets, and `facts` as for RunMoves.
template <typename Result, typename Make>
absl::StatusOr<std::map<std::string, Result>> MoveToNew(
    const ProcessGroup& group, absl::string_view operation,
    ListMoves add_sources, const Make& make,
    Describe facts = [](Signature&) {}) {
  std::map<std::string, Result> results;
  const auto list = [&](MoveList& moves) {
    SHARDKIT_RETURN_IF_ERROR(add_sources(moves));
    return AddNewTargets(moves, make, results);
  };
  const auto spec_of = [&](const Move& move) {
    return SpecText(results.at(move.name));
  };
  SHARDKIT_RETURN_IF_ERROR(RunMoves(group, operation, list, facts, spec_of));
  return results;
}

// An `add_sources` for tensors that are already distributed.
inline auto SourcesFrom(const ProcessGroup& group,
                        DistributedDictView tensors) {
  return [&group, tensors](MoveList& list) {
    return list.AddMovesFrom(tensors.entries(), group.global_rank());
  };
}
inline auto SourcesFrom(const ProcessGroup& group,
                        const DistributedTensor& tensor) {
  return SourcesFrom(group, TensorFactory::UnnamedView(tensor));
}

// The one value in the result of a call on one unnamed tensor.
template <typename Result>
absl::StatusOr<Result> Only(
    absl::StatusOr<std::map<std::string, Result>> results) {
  if (!results.ok()) return std::move(results).status();
  return std::move(results->begin()->second);
}

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_INTERNAL_MOVE_TENSORS_H_
