#ifndef SHARDKIT_SHARD_CHECKPOINT_WRITE_REGROUPING_H_
#define SHARDKIT_SHARD_CHECKPOINT_WRITE_REGROUPING_H_

// A file can hold only one box of each tensor, so a rank with hundreds of boxes
// of one tensor would write hundreds of files. Such a tensor is regrouped: the
// ranks move it to a layout with one box each, a few MiB at a time, and write
// that. This file has the geometry, and save.cc moves the data.

#include <vector>

#include "absl/status/statusor.h"
#include "shardkit/base/rank.h"
#include "shardkit/shard/spec/layout.h"
#include "shardkit/tensor/box.h"
#include "shardkit/tensor/dtype.h"
#include "shardkit/tensor/shape.h"

namespace shardkit::internal {

// False if moving the tensor would mean splitting bytes, as for F4 in shards of
// one column each. Always true unless the dtype packs elements into bytes.
bool CanRegroup(DType dtype, const Layout& layout);

// A layout of a tensor, which is not empty, that gives one box each to some of
// `candidates`: to the first few, or to all if the tensor is large enough.
absl::StatusOr<Layout> RegroupedLayout(DType dtype, const Shape& shape,
                                       std::vector<GlobalRank> candidates);

// Divides the move to a regrouped layout into rounds. In a round, each rank
// gets the next slab of its box, if any is left.
class RegroupingRounds {
 public:
  RegroupingRounds(DType dtype, const Layout& regrouped);

  bool done() const { return writers_.empty(); }

  // The target of the next round's move, in which each slab is a local tensor.
  // Unlike any other layout, it may cover only part of the tensor.
  absl::StatusOr<Layout> Next();

 private:
  struct Writer {
    GlobalRank rank;
    Box box;
    Dims slab_sizes;
    Box slab;  // The next one.
  };

  Shape shape_;
  std::vector<Writer> writers_;  // Those that have slabs left.
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_WRITE_REGROUPING_H_
