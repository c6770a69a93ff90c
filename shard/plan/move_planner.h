#ifndef SHARDKIT_SHARD_PLAN_MOVE_PLANNER_H_
#define SHARDKIT_SHARD_PLAN_MOVE_PLANNER_H_

#include <array>

#include "absl/types/span.h"
#include "shardkit/base/rank.h"
#include "shardkit/shard/plan/mapped_piece.h"
#include "shardkit/shard/plan/schedule.h"
#include "shardkit/shard/spec/tiling.h"
#include "shardkit/tensor/dtype.h"

namespace shardkit::internal {

// A whole tensor, or one piece of a mapping, on its way between two tilings.
struct TiledMove {
  const Tiling& from;
  const Tiling& to;
  DType wire;  // The dtype that travels.
  int index;   // Among the moves, or among the pieces of its target.
  absl::Span<const int> hosts;  // As for PlanRank.
  const MappedPiece* piece = nullptr;
  std::array<int, 2> tensor = {};  // With a piece: as in Schedule::Part.
};

// Adds a move to a rank's schedule. `stage` is where reductions go, and is null
// unless the source is Partial.
void PlanTiledMove(const TiledMove& move, GlobalRank rank, Schedule& schedule,
                   Schedule::ReduceStage* stage);

// The offsets for ViewOfPiece of a holder's local tensor.
Dims OffsetsOfLocal(const Tile& tile, const Holder& holder);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_PLAN_MOVE_PLANNER_H_
