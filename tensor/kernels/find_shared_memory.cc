// Comparing every pair of arrays is quadratic, so they are first sorted into
// clusters whose ranges of addresses overlap. The columns of one matrix all
// fall into one cluster, but they come apart again when addresses are taken
// modulo the length of a row. So a large cluster is split modulo each of its
// strides in turn, and only what is still together is compared pair by pair.

#include <algorithm>
#include <cstdint>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "shardkit/tensor/kernels/aliasing.h"
#include "shardkit/tensor/kernels/copy_loop.h"

namespace shardkit::internal {
namespace {

constexpr size_t kSmallCluster = 8;
constexpr int kMaxSplits = 8;

// A range of addresses, or of remainders, that holds all of an array's bytes.
struct Footprint {
  uint64_t begin;
  uint64_t end;
  size_t index;  // Of the array.
};

class SharedMemorySearch {
 public:
  using Found = std::optional<std::pair<size_t, size_t>>;

  explicit SharedMemorySearch(absl::Span<const ArrayUse> uses) : uses_(uses) {}

  uint64_t AddressOf(size_t index) const {
    return reinterpret_cast<uintptr_t>(uses_[index].array->data());
  }

  // The footprints were taken modulo `period`.
  Found InEachCluster(absl::Span<Footprint> all, uint64_t period,
                      int splits) const {
    std::sort(all.begin(), all.end(), [](const auto& a, const auto& b) {
      return std::pair(a.begin, a.index) < std::pair(b.begin, b.index);
    });
    for (size_t first = 0, last = 0; first < all.size(); first = last) {
      uint64_t end = all[first].end;
      for (++last; last < all.size() && all[last].begin < end; ++last) {
        end = std::max(end, all[last].end);
      }
      const auto cluster = all.subspan(first, last - first);
      if (const Found found = InCluster(cluster, period, splits)) return found;
    }
    return std::nullopt;
  }

 private:
  Found InCluster(absl::Span<const Footprint> cluster, uint64_t period,
                  int splits) const {
    if (std::none_of(cluster.begin(), cluster.end(),
                     [&](const auto& f) { return uses_[f.index].written; })) {
      return std::nullopt;
    }
    if (cluster.size() > kSmallCluster && splits < kMaxSplits) {
      if (const uint64_t next = LargestStrideBelow(period, cluster); next > 0) {
        std::vector<Footprint> folded = Fold(cluster, next);
        return InEachCluster(absl::MakeSpan(folded), next, splits + 1);
      }
    }
    for (const auto* a = cluster.begin(); a != cluster.end(); ++a) {
      for (const auto* b = a + 1; b != cluster.end() && b->begin < a->end;
           ++b) {
        if (!Clash(a->index, b->index)) continue;
        return AddressOf(a->index) <= AddressOf(b->index)
                   ? std::pair(a->index, b->index)
                   : std::pair(b->index, a->index);
      }
    }
    return std::nullopt;
  }

  bool Clash(size_t a, size_t b) const {
    return a != b && (uses_[a].written || uses_[b].written) &&
           MayShareMemory(*uses_[a].array, *uses_[b].array);
  }

  CopyLoop LoopOf(size_t index) const {
    return MakeCopyLoop(*uses_[index].array, *uses_[index].array);
  }

  uint64_t LargestStrideBelow(uint64_t limit,
                              absl::Span<const Footprint> cluster) const {
    uint64_t largest = 0;
    for (const Footprint& footprint : cluster) {
      const CopyLoop loop = LoopOf(footprint.index);
      for (const Axis& axis : loop.axes) {
        const auto stride = static_cast<uint64_t>(axis.from_stride);
        if (stride < limit) largest = std::max(largest, stride);
      }
    }
    return largest;
  }

  // The footprints modulo `period`. One that wraps around becomes two.
  std::vector<Footprint> Fold(absl::Span<const Footprint> cluster,
                              uint64_t period) const {
    std::vector<Footprint> folded;
    for (const Footprint& footprint : cluster) {
      const size_t index = footprint.index;
      const CopyLoop loop = LoopOf(index);
      uint64_t length = loop.run;
      for (const Axis& axis : loop.axes) {
        length += (axis.size - 1) * (axis.from_stride % period);
      }
      const uint64_t begin = length >= period ? 0 : AddressOf(index) % period;
      const uint64_t end = begin + std::min(length, period);
      folded.push_back({begin, std::min(end, period), index});
      if (end > period) folded.push_back({0, end - period, index});
    }
    return folded;
  }

  absl::Span<const ArrayUse> uses_;
};

}  // namespace

std::optional<std::pair<size_t, size_t>> FindSharedMemory(
    absl::Span<const ArrayUse> uses) {
  const SharedMemorySearch search(uses);
  absl::InlinedVector<Footprint, kSmallCluster> footprints;
  for (size_t i = 0; i < uses.size(); ++i) {
    if (uses[i].array->num_elements() == 0) continue;
    const uint64_t begin = search.AddressOf(i);
    footprints.push_back({begin, begin + SpanBytes(*uses[i].array), i});
  }
  return search.InEachCluster(absl::MakeSpan(footprints), UINT64_MAX, 0);
}

}  // namespace shardkit::internal
