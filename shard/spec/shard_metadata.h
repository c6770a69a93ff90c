#ifndef SHARDKIT_SHARD_SPEC_SHARD_METADATA_H_
#define SHARDKIT_SHARD_SPEC_SHARD_METADATA_H_

#include <cstdint>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "shardkit/shard/spec/placement.h"
#include "shardkit/tensor/box.h"
#include "shardkit/tensor/dtype.h"
#include "shardkit/tensor/shape.h"

namespace shardkit {

// One box of a global tensor and the place that holds it. The box may be empty,
// and has no dimensions if the tensor has none. This and the structs below are
// values that never communicate.
class ShardMetadata {
 public:
  // Returns InvalidArgument if the lists differ in length, if an entry or the
  // rank is negative, or if an end or the volume does not fit in 64 bits.
  static absl::StatusOr<ShardMetadata> Create(absl::Span<const int64_t> offsets,
                                              absl::Span<const int64_t> sizes,
                                              Placement placement);

  const Box& box() const { return box_; }
  absl::Span<const int64_t> offsets() const { return box_.offsets; }
  absl::Span<const int64_t> sizes() const { return box_.sizes; }
  const Placement& placement() const { return placement_; }

  // "[2, 3] at [4, 0] on rank:1/cpu".
  std::string ToString() const;

  friend bool operator==(const ShardMetadata& a, const ShardMetadata& b) {
    return a.box_ == b.box_ && a.placement_ == b.placement_;
  }
  friend bool operator!=(const ShardMetadata& a, const ShardMetadata& b) {
    return !(a == b);
  }

 private:
  friend class ChunkShardingSpec;  // Its boxes are valid by construction.

  ShardMetadata(Box box, Placement placement)
      : box_(std::move(box)), placement_(std::move(placement)) {}

  Box box_;
  Placement placement_;
};

// What all shards of a tensor have in common. PyTorch's two other properties
// are fixed here: the layout is always strided and the memory format always
// contiguous. `requires_grad` is carried along and has no effect. With
// `pin_memory`, which needs CUDA, shards on the cpu are in pinned memory.
struct TensorProperties {
  DType dtype = DType::kF32;
  bool requires_grad = false;
  bool pin_memory = false;

  std::string ToString() const;
};

// A global tensor and all of its shards, on every rank.
struct ShardedTensorMetadata {
  Shape shape;
  TensorProperties properties;
  std::vector<ShardMetadata> shards;

  // Returns InvalidArgument, naming the shards at fault, unless there is at
  // least one shard, each has as many dimensions as `shape`, no two share an
  // element, each lies inside the tensor, and together they cover it.
  //
  // An empty shard overlaps nothing, and may start past the end of a dimension
  // in which its size is 0, as the last of 5 rows over 4 ranks does. Takes
  // near-linear time in the number of shards.
  absl::Status Validate() const;

  // Lists every shard.
  std::string ToString() const;
};

bool operator==(const TensorProperties& a, const TensorProperties& b);
bool operator!=(const TensorProperties& a, const TensorProperties& b);
bool operator==(const ShardedTensorMetadata& a, const ShardedTensorMetadata& b);
bool operator!=(const ShardedTensorMetadata& a, const ShardedTensorMetadata& b);

std::ostream& operator<<(std::ostream& out, const ShardMetadata& shard);
std::ostream& operator<<(std::ostream& out, const TensorProperties& properties);
std::ostream& operator<<(std::ostream& out,
                         const ShardedTensorMetadata& metadata);

namespace internal {

// Whether a shard may start past the end of a dimension where its size is 0.
enum class PastEnd : uint8_t { kRefuse, kAllow };

// The checks of Validate that need no shape: there is a shard, all have the
// same number of dimensions, and no two overlap.
absl::Status CheckDisjoint(absl::Span<const ShardMetadata> shards);

// The rest of Validate, for shards that passed CheckDisjoint: they have as many
// dimensions as `shape`, lie inside it and cover it.
absl::Status CheckCover(absl::Span<const ShardMetadata> shards,
                        const Shape& shape, PastEnd past_end);

}  // namespace internal
}  // namespace shardkit

#endif  // SHARDKIT_SHARD_SPEC_SHARD_METADATA_H_
