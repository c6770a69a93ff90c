#include "shardkit/shard/checkpoint/catalog/gaps.h"

#include <algorithm>
#include <cstdint>
#include <utility>

namespace shardkit::internal {

// Cuts the tensor in two at an edge of a shard, again and again, until each
// region is either wholly stored or wholly missing.
std::vector<Box> FindGaps(const StoredTensor& tensor, size_t limit) {
  std::vector<Box> gaps;
  std::vector<Box> regions = {Box::Whole(tensor.shape)};
  while (!regions.empty() && gaps.size() < limit) {
    Box region = std::move(regions.back());
    regions.pop_back();
    std::vector<Box> stored;
    int64_t missing = region.num_elements();
    tensor.index->ForEachOverlap(region, [&](int shard) {
      stored.push_back(Intersect(region, tensor.shards[shard].box));
      missing -= stored.back().num_elements();
    });
    if (missing == 0) continue;
    if (stored.empty()) {
      gaps.push_back(std::move(region));
      continue;
    }
    // The region is partly stored, so some shard has an edge inside it.
    std::vector<int64_t> edges;
    int dim = -1;
    while (edges.empty()) {
      ++dim;
      for (const Box& box : stored) {
        const int64_t start = box.offsets[dim] - region.offsets[dim];
        const int64_t end = start + box.sizes[dim];
        if (start > 0) edges.push_back(start);
        if (end < region.sizes[dim]) edges.push_back(end);
      }
    }
    const auto cut = edges.begin() + static_cast<ptrdiff_t>(edges.size() / 2);
    std::nth_element(edges.begin(), cut, edges.end());
    Box& later = regions.emplace_back(region);
    later.offsets[dim] += *cut;
    later.sizes[dim] -= *cut;
    region.sizes[dim] = *cut;
    regions.push_back(std::move(region));
  }
  return gaps;
}

}  // namespace shardkit::internal
