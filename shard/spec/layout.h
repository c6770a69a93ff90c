#ifndef SHARDKIT_SHARD_SPEC_LAYOUT_H_
#define SHARDKIT_SHARD_SPEC_LAYOUT_H_

#include <memory>
#include <ostream>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "shardkit/base/rank.h"
#include "shardkit/shard/spec/shard_metadata.h"
#include "shardkit/tensor/shape.h"

namespace shardkit {
namespace internal {
class Tiling;
}  // namespace internal

// Which rank holds which boxes of a global tensor, and where each box lies in
// that rank's local tensors. Every kind of spec is turned into one, and every
// move of data goes from one to another. An immutable value that is cheap to
// copy. Large layouts that are equal share their memory, however they were
// made.
//
// Here and in the other headers of this folder, a function that returns a
// status returns ResourceExhausted if memory runs out. The rest throw
// std::bad_alloc, as standard containers do.
class Layout {
 public:
  // One rank holds the whole tensor. A rank outside the group, such as a
  // negative one, is refused by the operation that is given the layout.
  static Layout Whole(Shape shape, GlobalRank rank);

  // Each rank holds the whole tensor. Returns InvalidArgument if there is no
  // rank, or one is negative or repeated.
  static absl::StatusOr<Layout> Replicated(Shape shape,
                                           absl::Span<const GlobalRank> ranks);

  // Each shard is one local tensor of its rank. Returns InvalidArgument if the
  // metadata is not valid, or a shard is placed on a worker or a bare device.
  static absl::StatusOr<Layout> FromMetadata(
      const ShardedTensorMetadata& metadata);

  const Shape& shape() const;

  // The shapes of a rank's local tensors, in order, empty ones included. For a
  // layout from metadata these are the rank's shards in the metadata's order.
  std::vector<Shape> LocalShapes(GlobalRank rank) const;

  // Lists every box with the ranks that hold it.
  std::string ToString() const;

  // Equal layouts list the same boxes, holders and local tensors in the same
  // order.
  friend bool operator==(const Layout& a, const Layout& b);
  friend bool operator!=(const Layout& a, const Layout& b) { return !(a == b); }

  // For Shardkit's own use. The constructor does not check `tiling`.
  explicit Layout(internal::Tiling tiling);
  const internal::Tiling& tiling() const { return *tiling_; }

 private:
  std::shared_ptr<const internal::Tiling> tiling_;
};

std::ostream& operator<<(std::ostream& out, const Layout& layout);

namespace internal {

// Layout::FromMetadata, for metadata that is known to be valid.
absl::StatusOr<Layout> LayoutOfValid(const ShardedTensorMetadata& metadata);

}  // namespace internal
}  // namespace shardkit

#endif  // SHARDKIT_SHARD_SPEC_LAYOUT_H_
