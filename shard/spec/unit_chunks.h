#ifndef SHARDKIT_SHARD_SPEC_UNIT_CHUNKS_H_
#define SHARDKIT_SHARD_SPEC_UNIT_CHUNKS_H_

#include <algorithm>
#include <cstdint>

#include "shardkit/tensor/shape.h"

namespace shardkit::internal {

// Splits a length into pieces without cutting through a unit, such as the rows
// of an attention head. The last unit may be short. Nothing here overflows.
class UnitChunks {
 public:
  // `unit` and `pieces` are positive.
  UnitChunks(int64_t length, int64_t unit, int64_t pieces)
      : length_(length),
        unit_(unit),
        pieces_(pieces),
        units_(DivideUp(length, unit)),
        units_per_piece_(DivideUp(units_, pieces)) {}

  int64_t units() const { return units_; }
  int64_t units_per_piece() const { return units_per_piece_; }

  // Piece number `index`, if each has units_per_piece() units until none are
  // left. An empty piece starts at the length.
  Interval Piece(int64_t index) const {
    return Units(index * units_per_piece_, units_per_piece_);
  }

  // Piece number `index`, if the pieces differ by at most one unit and the
  // longer ones come first.
  Interval BalancedPiece(int64_t index) const {
    const int64_t each = units_ / pieces_;
    const int64_t extra = units_ % pieces_;
    return Units(index * each + std::min(index, extra),
                 index < extra ? each + 1 : each);
  }

  // The entries of `count` units from unit number `first` on.
  Interval Units(int64_t first, int64_t count) const {
    if (first >= units_) return {length_, 0};
    const int64_t offset = first * unit_;
    return {offset, count < units_ - first ? count * unit_ : length_ - offset};
  }

 private:
  static int64_t DivideUp(int64_t a, int64_t b) {
    return a / b + (a % b != 0 ? 1 : 0);
  }

  int64_t length_;
  int64_t unit_;
  int64_t pieces_;
  int64_t units_;
  int64_t units_per_piece_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_SPEC_UNIT_CHUNKS_H_
