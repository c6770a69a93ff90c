#ifndef SHARDKIT_SHARD_INTERNAL_BINDING_H_
#define SHARDKIT_SHARD_INTERNAL_BINDING_H_

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "shardkit/collectives/call/communicator.h"
#include "shardkit/collectives/exchange/exchange.h"
#include "shardkit/shard/plan/mapped_move.h"
#include "shardkit/shard/plan/move.h"
#include "shardkit/shard/plan/schedule.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit::internal {

// Returns an error unless each rank that holds a part is in the group.
absl::Status CheckRanks(const Layout& layout, const Communicator& group);

// The same for both sides of each move.
absl::Status CheckRanks(absl::Span<const Move> moves,
                        const Communicator& group);
absl::Status CheckRanks(const MappedMoves& moves, const Communicator& group);

// Turns a schedule, which speaks of local tensors by number, into transfers of
// actual memory. Checks `sources` and `targets`, which are this rank's local
// tensors of each move in turn, and adds this rank's stages to `exchange`. The
// moves have passed CheckRanks.
absl::Status BindSchedule(const Communicator& group,
                          absl::Span<const Move> moves,
                          const Schedule& schedule,
                          absl::Span<const ConstTensorView> sources,
                          absl::Span<const TensorView> targets,
                          Exchange& exchange);
absl::Status BindSchedule(const Communicator& group, const MappedMoves& moves,
                          const Schedule& schedule,
                          absl::Span<const ConstTensorView> sources,
                          absl::Span<const TensorView> targets,
                          Exchange& exchange);

// Checks the ranks, plans and binds, for moves that are made only once.
absl::Status BindMappedMoves(const Communicator& group,
                             const MappedMoves& moves,
                             absl::Span<const ConstTensorView> sources,
                             absl::Span<const TensorView> targets,
                             Exchange& exchange);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_INTERNAL_BINDING_H_
