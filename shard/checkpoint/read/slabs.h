#ifndef SHARDKIT_SHARD_CHECKPOINT_READ_SLABS_H_
#define SHARDKIT_SHARD_CHECKPOINT_READ_SLABS_H_

// Cuts a large box into slabs: smaller boxes that follow each other in the
// order of its bytes, so that it can be read or written with little memory.

#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "shardkit/tensor/box.h"
#include "shardkit/tensor/dtype.h"
#include "shardkit/tensor/memory/allocator.h"
#include "shardkit/tensor/shape.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit::internal {

inline constexpr int64_t kSlabBytes = 4 << 20;

// The same box, with its offsets counted from `origin`.
Box RelativeTo(Box box, const Dims& origin);

// The smallest box around all that are not empty. There is at least one.
Box BoundsOf(absl::Span<const Box> boxes);

// The sizes of slabs of about `limit_bytes`. They are 1 in the box's outer
// dimensions and whole in its inner ones. A slab never ends inside a byte.
Dims SlabSizes(const Box& box, DType dtype, int64_t limit_bytes);

// The bytes that a box takes in a buffer where each starts on a cache line.
int64_t RoomFor(const Box& box, DType dtype);

// Moves `slab` on through `box` in row-major order. Returns false at the end.
bool NextSlab(const Box& box, const Dims& sizes, Box& slab);

// Fills each of `outs`, in host memory, with the box at the same position.
using ReadBoxes = absl::FunctionRef<absl::Status(
    absl::Span<const Box> boxes, absl::Span<const TensorView> outs)>;

// Takes a slab of box number `box`. Its data is contiguous, and valid during
// the call.
using ConsumeSlab = absl::FunctionRef<absl::Status(
    size_t box, const Box& slab, const ConstTensorView& data)>;

struct SlabUse {
  int64_t bytes = kSlabBytes;
  // Such slabs are read into pinned memory, so that the host copies them once.
  bool for_device = false;
};

// The host memory that a reader's slabs pass through.
class SlabBuffer {
 public:
  absl::StatusOr<std::byte*> Reserve(int64_t bytes, bool pinned);

 private:
  Block block_;
  int64_t bytes_ = 0;
  bool pinned_ = false;
};

// Reads disjoint boxes of the tensor `name` through `buffer`, which it enlarges
// if need be. The boxes' slabs take turns, so one pass serves them all.
absl::Status StreamSlabs(const std::string& name, DType dtype,
                         absl::Span<const Box> boxes, SlabUse use,
                         SlabBuffer& buffer, ReadBoxes read,
                         ConsumeSlab consume);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_READ_SLABS_H_
