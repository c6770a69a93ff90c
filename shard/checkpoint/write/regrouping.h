#ifndef SHARDKIT_SHARD_CHECKPOINT_WRITE_REGROUPING_H_
#define SHARDKIT_SHARD_CHECKPOINT_WRITE_REGROUPING_H_

// A file can hold only one box of each tensor, so a rank with hundreds of boxes
// of one tensor would write hundreds of files. Such a tensor is regrouped: the
// ranks move it to a layout with one box each, a few MiB at a time, and write
// that. This file has the geometry, and saving/ moves the data.

#include <vector>

#include "absl/status/statusor.h"
#include "shardkit/base/rank.h"
#include "shardkit/shard/spec/layout.h"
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

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_WRITE_REGROUPING_H_
