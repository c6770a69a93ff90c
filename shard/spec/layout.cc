#include "shardkit/shard/spec/layout.h"

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/spec/tiling.h"
#include "shardkit/shard/spec/tiling_pool.h"
#include "shardkit/tensor/box.h"

namespace shardkit {
namespace {

using internal::Invalid;
using internal::Tiling;

Tiling WholeOnEach(Shape shape, absl::Span<const GlobalRank> ranks) {
  Tiling tiling;
  const bool empty = shape.num_elements() == 0;
  if (!empty) {
    tiling.tiles.push_back(
        {Box::Whole(shape), 0, static_cast<int>(ranks.size())});
    tiling.holders.reserve(ranks.size());
  }
  tiling.locals.reserve(ranks.size());
  for (const GlobalRank rank : ranks) {
    if (!empty) tiling.holders.push_back({rank, 0, Dims(shape.ndim(), 0)});
    tiling.locals.push_back({rank, shape, Device()});
  }
  tiling.shape = std::move(shape);
  return tiling;
}

absl::Status RefuseUnranked(size_t index, const Placement& placement) {
  return Invalid("shard ", index, " is placed on the ",
                 placement.worker().empty() ? "bare device" : "worker", " \"",
                 placement.ToString(),
                 "\"; only a rank can hold data, as in \"",
                 Placement(GlobalRank(0), placement.device()).ToString(), "\"");
}

// Numbers each rank's local tensors from 0: returns, for each entry, how many
// earlier ones have the same rank.
absl::InlinedVector<int, 16> CountEarlier(
    const std::vector<internal::LocalTensor>& locals) {
  // Rank and position.
  absl::InlinedVector<std::pair<int, int>, 16> sorted(locals.size());
  for (size_t i = 0; i < locals.size(); ++i) {
    sorted[i] = {locals[i].rank.value(), static_cast<int>(i)};
  }
  if (!std::is_sorted(sorted.begin(), sorted.end())) {
    std::sort(sorted.begin(), sorted.end());
  }
  absl::InlinedVector<int, 16> earlier(locals.size());
  for (size_t i = 1; i < sorted.size(); ++i) {
    if (sorted[i].first == sorted[i - 1].first) {
      earlier[sorted[i].second] = earlier[sorted[i - 1].second] + 1;
    }
  }
  return earlier;
}

}  // namespace

Layout::Layout(Tiling tiling) {
  tiling.Index();
  tiling_ = internal::ShareTiling(std::move(tiling));
}

Layout Layout::Whole(Shape shape, GlobalRank rank) {
  return Layout(WholeOnEach(std::move(shape), {rank}));
}

absl::StatusOr<Layout> Layout::Replicated(Shape shape,
                                          absl::Span<const GlobalRank> ranks) {
  return internal::CatchExceptions([&]() -> absl::StatusOr<Layout> {
    if (ranks.empty()) {
      return Invalid(
          "Layout::Replicated: there are no ranks; expected at least "
          "one");
    }
    Layout layout(WholeOnEach(std::move(shape), ranks));
    int previous = -1;
    for (const internal::LocalTensor& local : layout.tiling().locals) {
      const int rank = local.rank.value();
      if (rank <= previous) {
        return Invalid("Layout::Replicated: rank ", rank,
                       rank < 0 ? " is negative" : " is repeated");
      }
      previous = rank;
    }
    return layout;
  });
}

absl::StatusOr<Layout> Layout::FromMetadata(
    const ShardedTensorMetadata& metadata) {
  return internal::CatchExceptions([&]() -> absl::StatusOr<Layout> {
    SHARDKIT_RETURN_IF_ERROR(metadata.Validate());
    return internal::LayoutOfValid(metadata);
  });
}

absl::StatusOr<Layout> internal::LayoutOfValid(
    const ShardedTensorMetadata& metadata) {
  const std::vector<ShardMetadata>& shards = metadata.shards;
  Tiling tiling;
  tiling.shape = metadata.shape;
  tiling.locals.reserve(shards.size());
  for (size_t i = 0; i < shards.size(); ++i) {
    const Placement& placement = shards[i].placement();
    const std::optional<GlobalRank> rank = placement.rank();
    if (!rank) return RefuseUnranked(i, placement);
    SHARDKIT_ASSIGN_OR_RETURN(Shape shape, Shape::Create(shards[i].sizes()));
    tiling.locals.push_back({*rank, std::move(shape), placement.device()});
  }

  const auto local_index = CountEarlier(tiling.locals);
  const Dims origin(metadata.shape.ndim(), 0);
  tiling.tiles.reserve(shards.size());
  tiling.holders.reserve(shards.size());
  for (size_t i = 0; i < shards.size(); ++i) {
    if (shards[i].box().empty()) continue;
    tiling.tiles.push_back(
        {shards[i].box(), static_cast<int>(tiling.holders.size()), 1});
    tiling.holders.push_back({tiling.locals[i].rank, local_index[i], origin});
  }
  return Layout(std::move(tiling));
}

const Shape& Layout::shape() const { return tiling_->shape; }

std::vector<Shape> Layout::LocalShapes(GlobalRank rank) const {
  std::vector<Shape> shapes;
  for (const internal::LocalTensor& local : tiling_->LocalsOf(rank)) {
    shapes.push_back(local.shape);
  }
  return shapes;
}

std::string Layout::ToString() const { return tiling_->ToString(); }

bool operator==(const Layout& a, const Layout& b) {
  return a.tiling_ == b.tiling_ || *a.tiling_ == *b.tiling_;
}

std::ostream& operator<<(std::ostream& out, const Layout& layout) {
  return out << layout.ToString();
}

}  // namespace shardkit
