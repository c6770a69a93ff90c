#ifndef SHARDKIT_SHARD_SPEC_BOX_INDEX_H_
#define SHARDKIT_SHARD_SPEC_BOX_INDEX_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "shardkit/tensor/box.h"

namespace shardkit::internal {

// Finds which of many boxes share an element with a given one.
//
// Boxes that follow one another along a dimension, as chunks do, are indexed in
// linear time and found by binary search. Any others go into a k-d tree of
// their corners, built in O(n log n).
class BoxIndex {
 public:
  // The boxes must outlive the index and have one number of dimensions. They
  // may overlap, and empty ones are never found.
  explicit BoxIndex(std::vector<const Box*> boxes);

  // Calls `visit` once with the position, in the constructor's list, of each
  // box that shares an element with `query`, in no particular order.
  void ForEachOverlap(const Box& query,
                      absl::FunctionRef<void(int index)> visit) const;

  // The positions of the first two boxes that share an element, if any do.
  std::optional<std::pair<int, int>> FindOverlap() const;

 private:
  // A node of the tree, which has the boxes order_[begin, end). Nodes are not
  // stored: as in a binary heap, the children follow from the parent.
  struct Node {
    size_t id;
    size_t begin;
    size_t end;

    size_t middle() const { return begin + (end - begin) / 2; }
    Node left() const { return {2 * id + 1, begin, middle()}; }
    Node right() const { return {2 * id + 2, middle(), end}; }
  };

  // Whether each box starts, in `dim`, at or after the end of the one before.
  bool IsStackedAlong(int dim) const;
  void Build(Node node);
  void Search(Node node, const Box& query,
              absl::FunctionRef<void(int)> visit) const;
  void SearchStack(const Box& query, absl::FunctionRef<void(int)> visit) const;

  std::vector<const Box*> boxes_;
  std::vector<int> order_;  // The non-empty boxes.
  int ndim_ = 0;
  // The dimension along which the boxes follow one another, or -1 if there is
  // none and the tree is used.
  int stacked_dim_ = -1;
  // Per node and dimension, the lowest start and the highest end of its boxes.
  std::vector<int64_t> bounds_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_SPEC_BOX_INDEX_H_
