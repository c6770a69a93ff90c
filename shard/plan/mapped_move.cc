#include "shardkit/shard/plan/mapped_move.h"

#include <map>
#include <new>
#include <utility>

#include "shardkit/shard/spec/tiling.h"

namespace shardkit::internal {

Layout LayoutOfWindows(const Shape& shape, absl::Span<const Window> windows) {
  Tiling tiling;
  tiling.shape = shape;
  std::map<GlobalRank, int> locals;
  for (const auto& [box, rank] : windows) {
    const int local = locals[rank]++;
    // Only memory can run out, as the box lies in a valid shape.
    absl::StatusOr<Shape> local_shape = Shape::Create(box.sizes);
    if (!local_shape.ok()) throw std::bad_alloc();
    tiling.locals.push_back({rank, *std::move(local_shape), Device()});
    if (box.empty()) continue;
    tiling.tiles.push_back({box, static_cast<int>(tiling.holders.size()), 1});
    tiling.holders.push_back({rank, local, Dims(box.ndim(), 0)});
  }
  return Layout(std::move(tiling));
}

}  // namespace shardkit::internal
