#include "shardkit/shard/spec/box_index.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

namespace shardkit::internal {
namespace {

constexpr size_t kLeafSize = 8;
constexpr int64_t kHighest = std::numeric_limits<int64_t>::max();

int64_t End(const Box& box, int dim) {
  return box.offsets[dim] + box.sizes[dim];
}

// The tree sorts boxes by one number at a time: axis 2 * d is where a box
// starts in dimension d, and axis 2 * d + 1 is where it ends. The ends are
// needed to separate boxes that start at the same place.
int64_t Corner(const Box& box, int axis) {
  return axis % 2 == 0 ? box.offsets[axis / 2] : End(box, axis / 2);
}

}  // namespace

BoxIndex::BoxIndex(std::vector<const Box*> boxes) : boxes_(std::move(boxes)) {
  order_.reserve(boxes_.size());
  for (size_t i = 0; i < boxes_.size(); ++i) {
    if (!boxes_[i]->empty()) order_.push_back(static_cast<int>(i));
  }
  if (order_.empty()) return;
  ndim_ = boxes_[order_.front()]->ndim();
  for (int dim = 0; dim < ndim_; ++dim) {
    if (IsStackedAlong(dim)) {
      stacked_dim_ = dim;
      return;
    }
  }
  size_t leaves = 1;
  while (leaves * kLeafSize < order_.size()) leaves *= 2;
  bounds_.resize((2 * leaves - 1) * 2 * ndim_);
  Build({0, 0, order_.size()});
}

bool BoxIndex::IsStackedAlong(int dim) const {
  int64_t end = 0;
  for (const int index : order_) {
    if (boxes_[index]->offsets[dim] < end) return false;
    end = End(*boxes_[index], dim);
  }
  return true;
}

void BoxIndex::Build(Node node) {
  int* const begin = order_.data() + node.begin;
  int* const end = order_.data() + node.end;
  int64_t* const bounds = bounds_.data() + node.id * 2 * ndim_;

  // Records the bounds of the boxes, and chooses the axis to split them on: the
  // one along which they are most spread out, relative to their sizes.
  int best_axis = -1;
  double best_spread = 0;
  for (int dim = 0; dim < ndim_; ++dim) {
    int64_t low[2] = {kHighest, kHighest};
    int64_t high[2] = {0, 0};
    double total_size = 0;
    for (const int* index = begin; index != end; ++index) {
      const Box& box = *boxes_[*index];
      const int64_t corners[2] = {box.offsets[dim], End(box, dim)};
      for (int side = 0; side < 2; ++side) {
        low[side] = std::min(low[side], corners[side]);
        high[side] = std::max(high[side], corners[side]);
      }
      total_size += static_cast<double>(box.sizes[dim]);
    }
    const int start_axis = 2 * dim;
    bounds[start_axis] = low[0];
    bounds[start_axis + 1] = high[1];
    for (int side = 0; side < 2; ++side) {
      const double spread =
          static_cast<double>(high[side] - low[side]) / total_size;
      if (spread > best_spread) {
        best_spread = spread;
        best_axis = start_axis + side;
      }
    }
  }

  if (node.end - node.begin <= kLeafSize) return;
  if (best_axis >= 0) {
    std::nth_element(begin, order_.data() + node.middle(), end,
                     [&](int a, int b) {
                       const int64_t corner_a = Corner(*boxes_[a], best_axis);
                       const int64_t corner_b = Corner(*boxes_[b], best_axis);
                       if (corner_a != corner_b) return corner_a < corner_b;
                       return boxes_[a]->offsets < boxes_[b]->offsets;
                     });
  }
  Build(node.left());
  Build(node.right());
}

void BoxIndex::ForEachOverlap(const Box& query,
                              absl::FunctionRef<void(int)> visit) const {
  if (order_.empty() || query.empty()) return;
  if (stacked_dim_ >= 0) {
    SearchStack(query, visit);
  } else {
    Search({0, 0, order_.size()}, query, visit);
  }
}

void BoxIndex::SearchStack(const Box& query,
                           absl::FunctionRef<void(int)> visit) const {
  const int dim = stacked_dim_;
  auto next = std::partition_point(order_.begin(), order_.end(), [&](int i) {
    return End(*boxes_[i], dim) <= query.offsets[dim];
  });
  for (; next != order_.end(); ++next) {
    const Box& box = *boxes_[*next];
    if (box.offsets[dim] >= End(query, dim)) break;
    if (Overlaps(box, query)) visit(*next);
  }
}

void BoxIndex::Search(Node node, const Box& query,
                      absl::FunctionRef<void(int)> visit) const {
  const int64_t* bounds = bounds_.data() + node.id * 2 * ndim_;
  for (int dim = 0; dim < ndim_; ++dim, bounds += 2) {
    if (End(query, dim) <= bounds[0] || query.offsets[dim] >= bounds[1]) return;
  }
  if (node.end - node.begin > kLeafSize) {
    Search(node.left(), query, visit);
    Search(node.right(), query, visit);
    return;
  }
  for (size_t i = node.begin; i < node.end; ++i) {
    if (Overlaps(*boxes_[order_[i]], query)) visit(order_[i]);
  }
}

std::optional<std::pair<int, int>> BoxIndex::FindOverlap() const {
  if (stacked_dim_ >= 0) return std::nullopt;
  const int count = static_cast<int>(boxes_.size());
  for (int first = 0; first < count; ++first) {
    int second = count;
    ForEachOverlap(*boxes_[first], [&](int other) {
      if (other != first) second = std::min(second, other);
    });
    if (second < count) return std::make_pair(first, second);
  }
  return std::nullopt;
}

}  // namespace shardkit::internal
