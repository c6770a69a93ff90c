#include "shardkit/shard/plan/mapped_piece.h"

#include <algorithm>
#include <cstddef>
#include <utility>

#include "shardkit/base/annotate.h"

namespace shardkit::internal {
namespace {

// Clips the dimensions from `dim` on.
void ClipFrom(int dim, const MappedPiece& piece, PieceSide side, const Box& box,
              std::vector<MappedPiece>& parts) {
  for (; dim < box.ndim(); ++dim) {
    // The piece spans [0, last] here, and the box [low, high].
    const int64_t low = box.offsets[dim] - piece.origin[side][dim];
    const int64_t high = low + box.sizes[dim] - 1;
    int64_t last = 0;
    int outer = -1;
    for (int i = 0; i < static_cast<int>(piece.axes.size()); ++i) {
      const MappedPiece::Axis& axis = piece.axes[i];
      if (axis.dim[side] != dim) continue;
      last += (axis.size - 1) * axis.step[side];
      if (outer < 0 || axis.step[side] > piece.axes[outer].step[side]) {
        outer = i;
      }
    }
    if (high < 0 || low > last) return;
    if (low <= 0 && last <= high) continue;

    // Entry i of the outermost axis spans [i * step, i * step + inner].
    const int64_t size = piece.axes[outer].size;
    const int64_t step = piece.axes[outer].step[side];
    const int64_t inner = last - (size - 1) * step;
    const auto entries_to = [&](int64_t at) {
      return at < 0 ? 0 : std::min(size, at / step + 1);
    };
    const int64_t inside_end = entries_to(high - inner);
    for (int64_t i = entries_to(low - inner - 1); i < entries_to(high);) {
      const int64_t count =
          i * step >= low && i < inside_end ? inside_end - i : 1;
      ClipFrom(dim, piece.Narrow(outer, i, count), side, box, parts);
      i += count;
    }
    return;
  }
  parts.push_back(piece);
}

template <typename View>
absl::StatusOr<View> PieceIn(const View& part, const MappedPiece& piece,
                             PieceSide side,
                             absl::Span<const int64_t> offsets) {
  int64_t first = 0;
  for (int dim = 0; dim < part.ndim(); ++dim) {
    first += (piece.origin[side][dim] - offsets[dim]) * part.strides()[dim];
  }
  const int bits = BitWidth(part.dtype());
  if (first % 8 * bits % 8 != 0) {
    return Invalid("a part of ", DTypeName(part.dtype()), " data at ",
                   DimsToString(piece.origin[side]), " starts inside a byte");
  }
  Dims sizes;
  Dims strides;
  for (const MappedPiece::Axis& axis : piece.axes) {
    sizes.push_back(axis.size);
    strides.push_back(axis.step[side] * part.strides()[axis.dim[side]]);
  }
  return View::Create(part.data() + ElementsToBytes(first, bits), part.dtype(),
                      sizes, strides, part.device());
}

}  // namespace

MappedPiece MappedPiece::Whole(int source, const Shape& shape) {
  MappedPiece piece;
  piece.source = source;
  piece.origin.fill(Dims(shape.ndim(), 0));
  for (int dim = 0; dim < shape.ndim(); ++dim) {
    if (shape[dim] > 1) piece.axes.push_back({shape[dim], {dim, dim}, {1, 1}});
  }
  return piece;
}

int64_t MappedPiece::num_elements() const {
  int64_t count = 1;
  for (const Axis& axis : axes) count *= axis.size;
  return count;
}

Box MappedPiece::Bounds(PieceSide side) const {
  Box box{origin[side], Dims(origin[side].size(), 1)};
  for (const Axis& axis : axes) {
    box.sizes[axis.dim[side]] += (axis.size - 1) * axis.step[side];
  }
  return box;
}

MappedPiece MappedPiece::Narrow(int axis, int64_t begin, int64_t count) const {
  MappedPiece part = *this;
  for (const PieceSide side : {kInSource, kInResult}) {
    part.origin[side][axes[axis].dim[side]] += begin * axes[axis].step[side];
  }
  part.axes[axis].size = count;
  if (count == 1) part.axes.erase(part.axes.begin() + axis);
  return part;
}

void MappedPiece::Simplify() {
  std::sort(axes.begin(), axes.end(), [](const Axis& a, const Axis& b) {
    return std::pair(a.dim[kInSource], b.step[kInSource]) <
           std::pair(b.dim[kInSource], a.step[kInSource]);
  });
  for (size_t i = axes.size(); i > 1; --i) {
    const Axis& outer = axes[i - 2];
    Axis& inner = axes[i - 1];
    const auto continues = [&](PieceSide side) {
      return outer.step[side] % inner.size == 0 &&
             outer.step[side] / inner.size == inner.step[side];
    };
    if (outer.dim != inner.dim) continue;
    if (!continues(kInSource) || !continues(kInResult)) continue;
    inner.size *= outer.size;
    axes.erase(axes.begin() + (i - 2));
  }
}

void ClipPiece(const MappedPiece& piece, PieceSide side, const Box& box,
               std::vector<MappedPiece>& parts) {
  if (!box.empty()) ClipFrom(0, piece, side, box, parts);
}

std::vector<MappedPiece> ClipPieces(absl::Span<const MappedPiece> pieces,
                                    PieceSide side, const Box& box) {
  std::vector<MappedPiece> parts;
  for (const MappedPiece& piece : pieces) ClipPiece(piece, side, box, parts);
  return parts;
}

absl::StatusOr<ConstTensorView> ViewOfPiece(const MappedPiece& piece,
                                            PieceSide side,
                                            const ConstTensorView& part,
                                            absl::Span<const int64_t> offsets) {
  return PieceIn(part, piece, side, offsets);
}

absl::StatusOr<TensorView> ViewOfPiece(const MappedPiece& piece, PieceSide side,
                                       const TensorView& part,
                                       absl::Span<const int64_t> offsets) {
  return PieceIn(part, piece, side, offsets);
}

}  // namespace shardkit::internal
