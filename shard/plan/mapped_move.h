#ifndef SHARDKIT_SHARD_PLAN_MAPPED_MOVE_H_
#define SHARDKIT_SHARD_PLAN_MAPPED_MOVE_H_

#include <vector>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "shardkit/base/rank.h"
#include "shardkit/shard/plan/mapped_piece.h"
#include "shardkit/shard/spec/layout.h"
#include "shardkit/tensor/box.h"
#include "shardkit/tensor/dtype.h"

namespace shardkit::internal {

// Moves from some tensors to others that are made of their pieces. The names
// and the pieces are borrowed. A rank's buffers are its local tensors of the
// first source, then of the second and so on, and likewise for the targets.
struct MappedMoves {
  struct Source {
    int id;  // What MappedPiece::source calls it.
    absl::string_view name;
    DType dtype;
    Layout layout;
  };
  struct Target {
    absl::string_view name;
    DType dtype;
    Layout layout;
    // Those of a source that is not listed are skipped.
    absl::Span<const MappedPiece> pieces;
    absl::Span<const MappedPiece> padding;  // Each holder zeroes its own.
  };

  std::vector<Source> sources;  // By ascending id.
  std::vector<Target> targets;
};

// A box of a tensor that one rank has in a local tensor of its own.
struct Window {
  Box box;
  GlobalRank rank;
};

// A layout of only some disjoint boxes of a tensor, for callers that stream it.
// On either side of a move, whatever lies outside them stays where it is. A
// rank's local tensors are its windows, in this order.
Layout LayoutOfWindows(const Shape& shape, absl::Span<const Window> windows);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_PLAN_MAPPED_MOVE_H_
