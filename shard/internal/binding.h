#ifndef SHARDKIT_SHARD_INTERNAL_BINDING_H_
#define SHARDKIT_SHARD_INTERNAL_BINDING_H_

#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "shardkit/collectives/call/communicator.h"
#include "shardkit/collectives/exchange/exchange.h"
#include "shardkit/shard/plan/move.h"
#include "shardkit/shard/plan/schedule.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit::internal {

// Returns an error unless each rank that holds a part is in the group.
absl::Status CheckRanks(const Layout& layout, const Communicator& group);

// The same for both sides of each move.
absl::Status CheckRanks(absl::Span<const Move> moves,
                        const Communicator& group);

// The types of a rank's local tensors in one side of each move, in order.
std::vector<TensorType> LocalTypes(absl::Span<const Move> moves,
                                   Layout Move::* side, GlobalRank rank);

// Turns a schedule, which speaks of local tensors by number, into transfers of
// actual memory. Checks `sources` and `targets`, which are as for LocalTypes,
// and adds this rank's stages to `exchange`. The moves have passed CheckRanks.
absl::Status BindSchedule(const Communicator& group,
                          absl::Span<const Move> moves,
                          const Schedule& schedule,
                          absl::Span<const ConstTensorView> sources,
                          absl::Span<const TensorView> targets,
                          Exchange& exchange);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_INTERNAL_BINDING_H_
