#include "shardkit/shard/mapping/reshape.h"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <utility>

namespace shardkit::internal {
namespace {

// Gives the piece `ndim` dimensions in the result, all of it in the first.
void Flatten(const Shape& shape, int ndim, MappedPiece& piece) {
  Dims strides(shape.ndim());
  int64_t first = 0;
  int64_t stride = 1;
  for (int dim = shape.ndim() - 1; dim >= 0; --dim) {
    strides[dim] = stride;
    first += piece.origin[kInResult][dim] * stride;
    stride *= shape[dim];
  }
  piece.origin[kInResult].assign(ndim, 0);
  if (ndim > 0) piece.origin[kInResult][0] = first;
  for (MappedPiece::Axis& axis : piece.axes) {
    axis.step[kInResult] *= strides[axis.dim[kInResult]];
    axis.dim[kInResult] = 0;
  }
  piece.Simplify();
}

// Cuts a result's first dimension into rows of `length`, which become its
// dimension `dim`.
class RowCutter {
 public:
  RowCutter(int dim, int64_t length) : dim_(dim), length_(length) {}

  bool Add(MappedPiece piece) {
    // Axes that do not step by whole rows move along a row.
    const int64_t column = piece.origin[kInResult][0] % length_;
    int64_t span = 0;
    int outer = -1;
    for (int i = 0; i < static_cast<int>(piece.axes.size()); ++i) {
      const int64_t step = piece.axes[i].step[kInResult];
      if (piece.axes[i].dim[kInResult] != 0 || step % length_ == 0) continue;
      span += (piece.axes[i].size - 1) * step;
      if (outer < 0 || step > piece.axes[outer].step[kInResult]) outer = i;
    }
    if (span < length_ - column) return Keep(std::move(piece));

    const int64_t size = piece.axes[outer].size;
    const int64_t step = piece.axes[outer].step[kInResult];
    const int64_t period = length_ / std::gcd(step, length_);
    if (size / period >= 2) return AddPeriods(piece, outer, period);

    // Takes as many entries at a time as stay in one row.
    const int64_t inner = span - (size - 1) * step;
    for (int64_t i = 0; i < size;) {
      const int64_t room = length_ - 1 - (column + i * step) % length_ - inner;
      const int64_t count = room < 0 ? 1 : std::min(size - i, room / step + 1);
      if (!Add(piece.Narrow(outer, i, count))) return false;
      i += count;
    }
    return true;
  }

  std::vector<MappedPiece> Finish() && { return std::move(pieces_); }

 private:
  // Every `period` entries of the axis end in the column where they began, so
  // the periods make an axis that steps by whole rows.
  bool AddPeriods(const MappedPiece& piece, int axis, int64_t period) {
    MappedPiece::Axis periods = piece.axes[axis];
    const int64_t rest = periods.size % period;
    periods.size /= period;
    for (int64_t& step : periods.step) step *= period;
    MappedPiece repeated = piece.Narrow(axis, 0, period);
    repeated.axes.push_back(periods);
    return Add(std::move(repeated)) &&
           (rest == 0 || Add(piece.Narrow(axis, periods.size * period, rest)));
  }

  // For a piece that passes the end of no row.
  bool Keep(MappedPiece piece) {
    Dims& origin = piece.origin[kInResult];
    origin[dim_] = origin[0] % length_;
    origin[0] /= length_;
    for (MappedPiece::Axis& axis : piece.axes) {
      if (axis.dim[kInResult] != 0) continue;
      if (axis.step[kInResult] % length_ == 0) {
        axis.step[kInResult] /= length_;
      } else {
        axis.dim[kInResult] = dim_;
      }
    }
    piece.Simplify();
    pieces_.push_back(std::move(piece));
    return pieces_.size() <= kMaxReshapedPieces;
  }

  const int dim_;
  const int64_t length_;
  std::vector<MappedPiece> pieces_;
};

}  // namespace

bool ReshapePieces(const Shape& from, const Shape& to,
                   std::vector<MappedPiece>& pieces) {
  for (MappedPiece& piece : pieces) Flatten(from, to.ndim(), piece);
  for (int dim = to.ndim() - 1; dim > 0; --dim) {
    RowCutter cutter(dim, to[dim]);
    for (MappedPiece& piece : pieces) {
      if (!cutter.Add(std::move(piece))) return false;
    }
    pieces = std::move(cutter).Finish();
  }
  return true;
}

}  // namespace shardkit::internal
