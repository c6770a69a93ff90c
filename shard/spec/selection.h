#ifndef SHARDKIT_SHARD_SPEC_SELECTION_H_
#define SHARDKIT_SHARD_SPEC_SELECTION_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "shardkit/shard/spec/mesh_placement.h"
#include "shardkit/tensor/shape.h"

namespace shardkit::internal {

// The tensor dimension that a placement splits, as given, if it splits one.
std::optional<int> SplitDim(const MeshPlacement& placement);

// The entries of one section of `shard` that go to rank number `index` of
// `ranks`, counted from the section's start.
Interval SplitSection(const Section& section, const Shard& shard, int64_t ranks,
                      int64_t index);

// A rank's entries of one tensor dimension: ascending, non-empty intervals of
// the global tensor, which lie end to end in the local one.
struct Row {
  explicit Row(std::vector<Interval> intervals);

  std::vector<Interval> intervals;
  std::vector<int64_t> ends;  // The position in the row where each one ends.
};

// The entries that one placement leaves to one rank, out of a row of entries.
// It stores a pattern rather than a list, so it stays small however long the
// row or large the split factor.
class Selection {
 public:
  // What rank number `index` of `ranks` keeps of `length` entries. The
  // placement must be valid, and its sections must add up to `length`.
  Selection(const MeshPlacement& placement, int64_t length, int64_t ranks,
            int64_t index);

  // How many entries are kept.
  int64_t size() const { return size_; }

  // The position in the row of kept entry number `kept`, below size().
  int64_t PositionOf(int64_t kept) const;

  // Returns the kept entries of `row` as intervals of the tensor dimension, or
  // gives up once there are more than `limit` of them.
  std::optional<std::vector<Interval>> Apply(const Row& row,
                                             size_t limit) const;

 private:
  // `count` intervals of `size` entries, which start `stride` apart.
  struct Run {
    int64_t offset;
    int64_t size;
    int64_t stride;
    int64_t count;
  };

  void Add(Run run);

  absl::InlinedVector<Run, 3> runs_;  // Ascending, and none is empty.
  int64_t size_ = 0;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_SPEC_SELECTION_H_
