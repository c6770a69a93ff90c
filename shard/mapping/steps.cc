#include "shardkit/shard/mapping/steps.h"

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <numeric>
#include <optional>
#include <set>
#include <utility>

#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/mapping/reshape.h"
#include "shardkit/shard/mapping/rules.h"

namespace shardkit::internal {
namespace {

using SectionSizes = std::vector<int64_t>;

template <typename Visit>
void ForEachPiece(Draft& draft, Visit visit) {
  for (MappedPiece& piece : draft.pieces) visit(piece);
  for (MappedPiece& piece : draft.padding) visit(piece);
}

template <typename T>
void MoveAll(std::vector<T>& from, std::vector<T>& to) {
  std::move(from.begin(), from.end(), std::back_inserter(to));
}

absl::StatusOr<int> DimOf(const Shape& shape, int64_t dim) {
  if (dim < -shape.ndim() || dim >= shape.ndim()) {
    return Invalid("the shape ", shape.ToString(), " has no dimension ", dim);
  }
  return static_cast<int>(dim < 0 ? dim + shape.ndim() : dim);
}

absl::StatusOr<Shape> WithExtent(const Shape& shape, int dim, int64_t extent) {
  Dims sizes(shape.dims().begin(), shape.dims().end());
  sizes[dim] = extent;
  return Shape::Create(sizes);
}

absl::Status TooLong(int dim) {
  return Invalid("the size of dimension ", dim, " would overflow 64 bits");
}

// The sections that lie in [begin, begin + size).
SectionSizes SectionsWithin(const SectionSizes& sections, int64_t begin,
                            int64_t size) {
  SectionSizes within;
  int64_t start = 0;
  for (const int64_t section : sections) {
    const int64_t shared =
        std::min(start + section, begin + size) - std::max(start, begin);
    if (shared > 0) within.push_back(shared);
    start += section;
  }
  return within;
}

// Sections survive in a dimension that begins where theirs did, if each is a
// whole number of its entries: heads that are split off, or merged again.
std::vector<SectionSizes> ReshapeSections(const Draft& draft, const Shape& to) {
  std::vector<SectionSizes> reshaped(to.ndim());
  const Shape& from = draft.type.shape;
  int64_t from_stride = from.num_elements();
  for (int d = 0; d < from.ndim() && from_stride > 0; ++d) {
    const int64_t span = from_stride;
    from_stride /= from[d];
    int64_t to_span = to.num_elements();
    int dim = 0;
    for (; dim < to.ndim() && to_span / to[dim] >= span; ++dim) {
      to_span /= to[dim];
    }
    if (dim == to.ndim() || to_span != span) continue;
    const int64_t to_stride = span / to[dim];
    SectionSizes sections = draft.sections[d];
    for (int64_t& size : sections) size *= from_stride;
    if (std::any_of(sections.begin(), sections.end(),
                    [&](int64_t size) { return size % to_stride != 0; })) {
      continue;
    }
    for (int64_t& size : sections) size /= to_stride;
    if (!sections.empty()) reshaped[dim] = std::move(sections);
  }
  return reshaped;
}

}  // namespace

absl::StatusOr<ConstTensorView> ViewWithoutData(const TensorType& type) {
  static constexpr std::byte kNeverRead{};
  return ConstTensorView::Create(&kNeverRead, type.dtype, type.shape);
}

Draft::Draft(int operand, const TensorType& type)
    : type(type), operands({operand}), sections(type.shape.ndim()) {
  if (type.shape.num_elements() == 0) return;
  pieces.push_back(MappedPiece::Whole(operand, type.shape));
}

absl::StatusOr<Draft> ConcatDrafts(std::vector<Draft> parts,
                                   int64_t given_dim) {
  Draft whole = std::move(parts.front());
  const TensorType first = whole.type;
  SHARDKIT_ASSIGN_OR_RETURN(const int dim, DimOf(first.shape, given_dim));
  int64_t extent = first.shape[dim];
  if (whole.sections[dim].empty()) whole.sections[dim] = {extent};
  for (size_t i = 1; i < parts.size(); ++i) {
    Draft& part = parts[i];
    const Shape& shape = part.type.shape;
    bool fits =
        part.type.dtype == first.dtype && shape.ndim() == first.shape.ndim();
    for (int d = 0; fits && d < shape.ndim(); ++d) {
      if (d == dim) continue;
      fits = shape[d] == first.shape[d];
      if (part.sections[d] != whole.sections[d]) whole.sections[d].clear();
    }
    if (!fits) {
      return Invalid("cannot join ", first.ToString(), " and ",
                     part.type.ToString(), " along dimension ", dim,
                     "; the dtypes and the other sizes must be equal");
    }
    const int64_t offset = extent;
    if (__builtin_add_overflow(offset, shape[dim], &extent))
      return TooLong(dim);
    ForEachPiece(part,
                 [&](auto& piece) { piece.origin[kInResult][dim] += offset; });
    if (part.sections[dim].empty()) part.sections[dim] = {shape[dim]};
    MoveAll(part.sections[dim], whole.sections[dim]);
    MoveAll(part.operands, whole.operands);
    MoveAll(part.pieces, whole.pieces);
    MoveAll(part.padding, whole.padding);
    whole.cast |= part.cast;
  }
  // The parts of a split share operands.
  std::set<int> seen;
  std::vector<int> operands;
  for (const int operand : whole.operands) {
    if (seen.insert(operand).second) operands.push_back(operand);
  }
  whole.operands = std::move(operands);
  SHARDKIT_ASSIGN_OR_RETURN(whole.type.shape,
                            WithExtent(first.shape, dim, extent));
  return whole;
}

absl::StatusOr<Draft> StackDrafts(std::vector<Draft> parts) {
  Dims sizes = Box::Whole(parts.front().type.shape).sizes;
  sizes.insert(sizes.begin(), 1);
  SHARDKIT_ASSIGN_OR_RETURN(const Shape slice, Shape::Create(sizes));
  for (Draft& part : parts) {
    part.type.shape = slice;
    part.sections.emplace(part.sections.begin());
    ForEachPiece(part, [](MappedPiece& piece) {
      piece.origin[kInResult].insert(piece.origin[kInResult].begin(), 0);
      for (MappedPiece::Axis& axis : piece.axes) ++axis.dim[kInResult];
    });
  }
  SHARDKIT_ASSIGN_OR_RETURN(Draft whole, ConcatDrafts(std::move(parts), 0));
  whole.sections.front().clear();
  return whole;
}

absl::StatusOr<std::vector<Draft>> SplitDraft(
    const Draft& whole, int64_t given_dim, absl::Span<const int64_t> ratio,
    absl::Span<const TensorType> operand_types) {
  const Shape& shape = whole.type.shape;
  SHARDKIT_ASSIGN_OR_RETURN(const int dim, DimOf(shape, given_dim));
  int64_t sum = 0;
  for (const int64_t share : ratio) {
    if (share < 1 || __builtin_add_overflow(sum, share, &sum)) {
      return Invalid("the ratio is ", DimsToString(ratio),
                     "; expected positive numbers whose sum fits 64 bits");
    }
  }
  if (sum == 0 || shape[dim] % sum != 0) {
    return Invalid("the ratio ", DimsToString(ratio),
                   " does not divide dimension ", dim, " of ",
                   shape.ToString());
  }
  std::vector<Draft> parts;
  Box box = Box::Whole(shape);
  for (const int64_t share : ratio) {
    box.sizes[dim] = shape[dim] / sum * share;
    SHARDKIT_ASSIGN_OR_RETURN(const Shape part_shape, Shape::Create(box.sizes));
    Draft& part =
        parts.emplace_back(0, TensorType{whole.type.dtype, part_shape});
    part.cast = whole.cast;
    part.pieces = ClipPieces(whole.pieces, kInResult, box);
    part.padding = ClipPieces(whole.padding, kInResult, box);
    ForEachPiece(part, [&](MappedPiece& piece) {
      piece.origin[kInResult][dim] -= box.offsets[dim];
    });
    part.sections = whole.sections;
    part.sections[dim] =
        SectionsWithin(whole.sections[dim], box.offsets[dim], box.sizes[dim]);

    std::set<int> present;
    for (const MappedPiece& piece : part.pieces) present.insert(piece.source);
    part.operands.clear();
    for (const int operand : whole.operands) {
      if (present.empty() || present.count(operand) > 0 ||
          operand_types[operand].shape.num_elements() == 0) {
        part.operands.push_back(operand);
      }
    }
    box.offsets[dim] += box.sizes[dim];
  }
  return parts;
}

absl::Status CastDraft(Draft& draft, DType dtype,
                       absl::Span<const TensorType> operand_types) {
  SHARDKIT_RETURN_IF_ERROR(CheckCastable(draft.type.dtype));
  for (MappedPiece& piece : draft.pieces) {
    AddRounding(operand_types[piece.source].dtype, dtype, piece.via);
  }
  draft.type.dtype = dtype;
  draft.cast = true;
  return absl::OkStatus();
}

absl::Status ReshapeDraft(Draft& draft, absl::Span<const int64_t> sizes) {
  const Shape& from = draft.type.shape;
  SHARDKIT_ASSIGN_OR_RETURN(const ConstTensorView before,
                            ViewWithoutData({DType::kU8, from}));
  SHARDKIT_ASSIGN_OR_RETURN(const ConstTensorView after, before.Reshape(sizes));
  const Shape& to = after.shape();
  if (!ReshapePieces(from, to, draft.pieces) ||
      !ReshapePieces(from, to, draft.padding)) {
    return Invalid("reshaping ", from.ToString(), " to ", to.ToString(),
                   " would cut it into more than ", kMaxReshapedPieces,
                   " pieces, since their sizes have too few common factors");
  }
  draft.sections = ReshapeSections(draft, to);
  draft.type.shape = to;
  return absl::OkStatus();
}

absl::Status PermuteDraft(Draft& draft, absl::Span<const int64_t> order) {
  const Shape& shape = draft.type.shape;
  const auto refuse = [&] {
    return Invalid("the order ", DimsToString(order),
                   " does not name each dimension of ", shape.ToString(),
                   " once");
  };
  if (order.size() != shape.dims().size()) return refuse();
  std::vector<int> place(order.size(), -1);  // Of each old dimension.
  for (int i = 0; i < shape.ndim(); ++i) {
    SHARDKIT_ASSIGN_OR_RETURN(const int dim, DimOf(shape, order[i]));
    if (std::exchange(place[dim], i) >= 0) return refuse();
  }
  const auto permuted = [&](const auto& old) {
    auto moved = old;
    for (size_t dim = 0; dim < place.size(); ++dim)
      moved[place[dim]] = old[dim];
    return moved;
  };
  ForEachPiece(draft, [&](MappedPiece& piece) {
    piece.origin[kInResult] = permuted(piece.origin[kInResult]);
    for (MappedPiece::Axis& axis : piece.axes) {
      axis.dim[kInResult] = place[axis.dim[kInResult]];
    }
  });
  draft.sections = permuted(draft.sections);
  SHARDKIT_ASSIGN_OR_RETURN(draft.type.shape,
                            Shape::Create(permuted(Box::Whole(shape).sizes)));
  return absl::OkStatus();
}

absl::Status PadDraft(Draft& draft, int64_t given_dim, int64_t multiple) {
  const Shape shape = draft.type.shape;
  SHARDKIT_ASSIGN_OR_RETURN(const int dim, DimOf(shape, given_dim));
  if (multiple < 1) {
    return Invalid("the multiple is ", multiple, "; expected at least 1");
  }
  if (shape[dim] % multiple == 0) return absl::OkStatus();
  if (draft.type.dtype == DType::kF8E8M0) return Invalid("F8_E8M0 has no zero");
  const int64_t added = multiple - shape[dim] % multiple;
  int64_t extent = 0;
  if (__builtin_add_overflow(shape[dim], added, &extent)) return TooLong(dim);
  SHARDKIT_ASSIGN_OR_RETURN(draft.type.shape, WithExtent(shape, dim, extent));
  if (!draft.sections[dim].empty()) draft.sections[dim].back() += added;
  SHARDKIT_ASSIGN_OR_RETURN(const Shape zeros, WithExtent(shape, dim, added));
  if (zeros.num_elements() == 0) return absl::OkStatus();
  draft.padding.push_back(MappedPiece::Whole(-1, zeros));
  draft.padding.back().origin[kInResult][dim] = shape[dim];
  return absl::OkStatus();
}

}  // namespace shardkit::internal
