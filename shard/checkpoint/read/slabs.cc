#include "shardkit/shard/checkpoint/read/slabs.h"

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/spec/box_index.h"
#include "shardkit/tensor/cuda/memory.h"

namespace shardkit::internal {
namespace {

// Always true unless the dtype packs several elements into a byte.
bool RowsAreWholeBytes(const Box& box, DType dtype) {
  const auto whole = [&](int64_t elements) {
    return elements % 8 * BitWidth(dtype) % 8 == 0;
  };
  return box.ndim() == 0 ||
         (whole(box.offsets.back()) && whole(box.sizes.back()));
}

}  // namespace

Box RelativeTo(Box box, const Dims& origin) {
  for (int dim = 0; dim < box.ndim(); ++dim) box.offsets[dim] -= origin[dim];
  return box;
}

Box BoundsOf(absl::Span<const Box> boxes) {
  Box bounds = boxes.front();
  for (const Box& box : boxes) {
    if (bounds.empty()) bounds = box;
    for (int dim = 0; !box.empty() && dim < box.ndim(); ++dim) {
      const int64_t end = std::max(bounds.offsets[dim] + bounds.sizes[dim],
                                   box.offsets[dim] + box.sizes[dim]);
      bounds.offsets[dim] = std::min(bounds.offsets[dim], box.offsets[dim]);
      bounds.sizes[dim] = end - bounds.offsets[dim];
    }
  }
  return bounds;
}

Dims SlabSizes(const Box& box, DType dtype, int64_t limit_bytes) {
  const int bits = BitWidth(dtype);
  const int64_t limit = limit_bytes * 8 / bits;
  Dims sizes = box.sizes;
  int64_t inner = box.num_elements();
  for (int dim = 0; dim < box.ndim() && inner > limit; ++dim) {
    inner /= sizes[dim];
    const int64_t step = inner % 8 * bits % 8 == 0 ? 1 : 4;
    sizes[dim] =
        std::min(sizes[dim], std::max(limit / inner / step, int64_t{1}) * step);
    if (step > 1) break;
  }
  return sizes;
}

int64_t RoomFor(const Box& box, DType dtype) {
  constexpr int64_t kLine = 64;
  const int64_t bytes = ElementsToBytes(box.num_elements(), BitWidth(dtype));
  return (bytes + kLine - 1) / kLine * kLine;
}

bool NextSlab(const Box& box, const Dims& sizes, Box& slab) {
  for (int dim = box.ndim() - 1; dim >= 0; --dim) {
    slab.offsets[dim] += slab.sizes[dim];
    const int64_t left = box.offsets[dim] + box.sizes[dim] - slab.offsets[dim];
    slab.sizes[dim] = std::min(sizes[dim], left);
    if (left > 0) return true;
    slab.offsets[dim] = box.offsets[dim];
    slab.sizes[dim] = sizes[dim];
  }
  return false;
}

absl::StatusOr<std::byte*> SlabBuffer::Reserve(int64_t bytes, bool pinned) {
  if (block_ == nullptr || bytes_ < bytes || (pinned && !pinned_)) {
    block_ = nullptr;
    bytes_ = std::max(bytes, kSlabBytes);
    pinned_ = pinned;
    SHARDKIT_ASSIGN_OR_RETURN(block_,
                              pinned ? LeasePinned(bytes_) : Allocate(bytes_));
  }
  return block_.get();
}

// Cuts the box around all the boxes into slabs. Each box's part of such a slab
// gets a place of its own in `buffer`, and all those parts are read together.
absl::Status StreamSlabs(const std::string& name, DType dtype,
                         absl::Span<const Box> boxes, SlabUse use,
                         SlabBuffer& buffer, ReadBoxes read,
                         ConsumeSlab consume) {
  const auto can_be_cut = [&](const Box& box) {
    return RowsAreWholeBytes(box, dtype);
  };
  if (boxes.size() != 1 &&
      (boxes.empty() || !std::all_of(boxes.begin(), boxes.end(), can_be_cut))) {
    // A slab of them all could end inside a byte of one, so each has its own.
    for (size_t i = 0; i < boxes.size(); ++i) {
      SHARDKIT_RETURN_IF_ERROR(StreamSlabs(
          name, dtype, boxes.subspan(i, 1), use, buffer, read,
          [&](size_t, const Box& slab, const ConstTensorView& data) {
            return consume(i, slab, data);
          }));
    }
    return absl::OkStatus();
  }
  const Box bounds = BoundsOf(boxes);
  if (bounds.empty()) return absl::OkStatus();
  const Dims sizes = SlabSizes(bounds, dtype, use.bytes);
  Box slab = {bounds.offsets, sizes};
  const int64_t bytes = ElementsToBytes(slab.num_elements(), BitWidth(dtype));
  SHARDKIT_ASSIGN_OR_RETURN(std::byte* const memory,
                            buffer.Reserve(bytes, use.for_device));
  std::vector<const Box*> pointers;
  pointers.reserve(boxes.size());
  for (const Box& box : boxes) pointers.push_back(&box);
  const BoxIndex index(std::move(pointers));

  std::vector<size_t> owners;
  std::vector<Box> parts;
  std::vector<TensorView> views;
  do {
    owners.clear();
    parts.clear();
    views.clear();
    index.ForEachOverlap(slab, [&](int box) { owners.push_back(box); });
    std::byte* unused = memory;
    for (const size_t box : owners) {
      parts.push_back(Intersect(slab, boxes[box]));
      const absl::StatusOr<TensorView> view =
          TensorView::Create(unused, dtype, parts.back().sizes);
      if (!view.ok()) return Annotate(view.status(), "tensor ", Quote(name));
      views.push_back(*view);
      unused += view->num_bytes();
    }
    SHARDKIT_RETURN_IF_ERROR(read(parts, views));
    for (size_t i = 0; i < owners.size(); ++i) {
      SHARDKIT_RETURN_IF_ERROR(consume(owners[i], parts[i], views[i]));
    }
  } while (NextSlab(bounds, sizes, slab));
  return absl::OkStatus();
}

}  // namespace shardkit::internal
