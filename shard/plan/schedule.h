#ifndef SHARDKIT_SHARD_PLAN_SCHEDULE_H_
#define SHARDKIT_SHARD_PLAN_SCHEDULE_H_

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "shardkit/base/rank.h"
#include "shardkit/base/topology/relay.h"
#include "shardkit/shard/plan/mapped_piece.h"
#include "shardkit/tensor/box.h"
#include "shardkit/tensor/dtype.h"
#include "shardkit/tensor/reduce_op.h"

namespace shardkit::internal {

// Everything that one rank does to carry out a list of moves. It refers to
// local tensors by number, so one schedule serves any buffers. A sender and its
// receiver list the transfers between them in the same order.
//
// It runs in stages: the copy stage, then each reduce stage, and last the relay
// stage.
struct Schedule {
  // Part of local tensor number `local` of move number `move`: the range
  // `bytes` of the elements of `box`, taken in row-major order.
  //
  // In a schedule with `parts`, `move` numbers one of those instead, `box` has
  // only the offsets for ViewOfPiece, and the bytes are of the dtype that
  // travels.
  struct Region {
    int move;
    int local;
    Box box;
    Relay::Range bytes;
  };

  // What a source tile and a target tile share of a mapping's piece.
  struct Part {
    std::array<int, 2> tensor;  // Which source and which target, by PieceSide.
    DType wire;
    MappedPiece piece;
  };

  // From one of this rank's sources to one of its targets.
  struct Copy {
    Region from;
    Region to;
  };

  // A send to `peer`, or a receive from it.
  struct Transfer {
    GlobalRank peer;
    Region region;
  };

  // Sends this rank's addend to the rank that reduces it. This rank is number
  // `position` in a team whose first rank is `leader`.
  struct Contribution {
    Transfer transfer;
    GlobalRank leader;
    int position;
  };

  // Receives an addend from each rank of `team`, and reduces them into `to`.
  struct Reduction {
    std::vector<GlobalRank> team;
    std::optional<Region> own;  // This rank's addend, if it is in the team.
    Region to;
  };

  // The work for all moves that use the same reduction over the same teams.
  struct ReduceStage {
    DType dtype;
    ReduceOp op;
    int64_t divisor;
    std::vector<Contribution> contributions;
    std::vector<Reduction> reductions;
  };

  // Every rank has the same stages, even those in which it has nothing to do.
  bool has_copy_stage = false;
  std::vector<ReduceStage> reduce_stages;

  // The copy stage, from sources to targets.
  std::vector<Copy> copies;
  std::vector<Transfer> sends;
  std::vector<Transfer> receives;

  // The relay stage: ranks pass on parts of their targets, which the earlier
  // stages filled, to others that need the same data.
  std::vector<Transfer> relayed_sends;
  std::vector<Transfer> relayed_receives;

  // Parts of a Partial target that must not change the result. They are filled
  // with zero, or with one for a product.
  std::vector<Region> identities;

  // The rest is only for MappedMoves.
  std::vector<Part> parts;
  std::vector<Region> padding;
  // The longest `via` of any rank. That many stages come before the others.
  size_t rounding_stages = 0;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_PLAN_SCHEDULE_H_
