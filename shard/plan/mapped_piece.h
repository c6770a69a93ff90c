#ifndef SHARDKIT_SHARD_PLAN_MAPPED_PIECE_H_
#define SHARDKIT_SHARD_PLAN_MAPPED_PIECE_H_

// What a mapping lowers to: strided parts of sources, each with its place in a
// result. Everything here counts elements, not bytes.

#include <array>
#include <cstdint>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "shardkit/tensor/box.h"
#include "shardkit/tensor/dtype.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit::internal {

// Indexes the arrays of a MappedPiece.
enum PieceSide { kInSource = 0, kInResult = 1 };

// A grid of elements, never empty, that lies both in a source and in a result.
// On each side it starts at `origin`, and a step along one of its axes moves
// `step` entries along one dimension of that tensor. Several axes may share a
// dimension, as after a reshape; they then nest, like the digits of a number.
struct MappedPiece {
  struct Axis {
    int64_t size;  // At least 2.
    std::array<int, 2> dim;
    std::array<int64_t, 2> step;
  };

  // Which source, in a list that the piece's owner keeps. Padding has none, and
  // only its side in the result means anything.
  int source = -1;
  // Tells apart several uses of one source. The pieces of a use cover it once.
  int use = 0;
  std::array<Dims, 2> origin;
  absl::InlinedVector<Axis, 2> axes;  // In the source's row-major order.
  // The dtypes that values are rounded to, in order, after the source's and
  // before the result's. Nearly always empty: F32 to F16 to F32 has F16 here.
  absl::InlinedVector<DType, 8> via;

  // All of a tensor, which must have elements, at the same place on both sides.
  static MappedPiece Whole(int source, const Shape& shape);

  int64_t num_elements() const;

  // The smallest box around the piece.
  Box Bounds(PieceSide side) const;

  // Whether it fills that box. If it does in the source, its views list the
  // box's elements in row-major order, though perhaps with more dimensions.
  bool IsBox(PieceSide side) const {
    return Bounds(side).num_elements() == num_elements();
  }

  // The entries [begin, begin + count) of one axis. An axis of 1 is removed.
  MappedPiece Narrow(int axis, int64_t begin, int64_t count) const;

  // Puts the axes in order, and merges those that continue each other.
  void Simplify();
};

// Appends the parts of `piece` that lie in `box` on one side. That is one part
// unless the box cuts inside a factor of a reshape, which makes up to two more
// for each further axis in that dimension, however long the axes are.
void ClipPiece(const MappedPiece& piece, PieceSide side, const Box& box,
               std::vector<MappedPiece>& parts);
std::vector<MappedPiece> ClipPieces(absl::Span<const MappedPiece> pieces,
                                    PieceSide side, const Box& box);

// The piece's elements in `part`, which is the box of that side's tensor that
// starts at `offsets`, and contains the piece. The views of a piece's two sides
// have the same shape. Fails only if F4 or F6 data is cut inside a byte.
absl::StatusOr<ConstTensorView> ViewOfPiece(const MappedPiece& piece,
                                            PieceSide side,
                                            const ConstTensorView& part,
                                            absl::Span<const int64_t> offsets);
absl::StatusOr<TensorView> ViewOfPiece(const MappedPiece& piece, PieceSide side,
                                       const TensorView& part,
                                       absl::Span<const int64_t> offsets);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_PLAN_MAPPED_PIECE_H_
