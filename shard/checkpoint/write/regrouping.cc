#include "shardkit/shard/checkpoint/write/regrouping.h"

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "shardkit/base/status_macros.h"
#include "shardkit/shard/spec/mesh_sharding_spec.h"
#include "shardkit/shard/spec/tiling.h"

namespace shardkit::internal {
namespace {

// A smaller share of a tensor is not worth a writer of its own.
constexpr int64_t kMinRegroupedBytes = 1 << 20;

// Whether each run of the box starts and ends at the edge of a byte in the
// whole tensor. Runs start along the last dimension that the box does not span.
bool HasWholeByteRuns(const Box& box, const Shape& shape, int bits) {
  int64_t inner = 1;
  for (int dim = shape.ndim() - 1; dim >= 0; inner *= shape[dim--]) {
    if (box.sizes[dim] == shape[dim]) continue;
    const auto whole = [&](int64_t count) {
      return count * inner % 8 * bits % 8 == 0;
    };
    return whole(box.offsets[dim]) && whole(box.sizes[dim]) &&
           whole(shape[dim]);
  }
  return true;
}

}  // namespace

bool CanRegroup(DType dtype, const Layout& layout) {
  const int bits = BitWidth(dtype);
  const std::vector<Tile>& tiles = layout.tiling().tiles;
  return bits % 8 == 0 ||
         std::all_of(tiles.begin(), tiles.end(), [&](const Tile& tile) {
           return HasWholeByteRuns(tile.box, layout.shape(), bits);
         });
}

absl::StatusOr<Layout> RegroupedLayout(DType dtype, const Shape& shape,
                                       std::vector<GlobalRank> candidates) {
  SHARDKIT_ASSIGN_OR_RETURN(const int64_t bytes, ByteSize(dtype, shape));
  const int64_t wanted = std::clamp<int64_t>(
      bytes / kMinRegroupedBytes, 1, static_cast<int64_t>(candidates.size()));

  // Splits the outermost dimension that is long enough for that many writers,
  // or else the longest. Four elements of F4 or F6 always fill whole bytes.
  const int bits = BitWidth(dtype);
  const int64_t unit = bits % 8 == 0 ? 1 : 4;
  int split = 0;
  int64_t writers = 1;
  int64_t inner = shape.num_elements();
  for (int dim = 0; dim < shape.ndim() && inner % 8 * bits % 8 == 0; ++dim) {
    const int64_t possible = std::min(wanted, shape[dim] / unit);
    if (possible > writers) {
      split = dim;
      writers = possible;
    }
    inner /= shape[dim];
  }

  candidates.resize(writers);
  if (shape.ndim() == 0) return Layout::Whole(shape, candidates.front());
  std::sort(candidates.begin(), candidates.end());
  SHARDKIT_ASSIGN_OR_RETURN(const Mesh mesh,
                            Mesh::Create({writers}, {}, std::move(candidates)));
  const Shard evenly(split, unit, {}, /*replicate_units=*/false,
                     /*balanced=*/true);
  SHARDKIT_ASSIGN_OR_RETURN(const auto spec,
                            MeshShardingSpec::Create(mesh, {evenly}));
  return spec.BuildLayout(shape);
}

}  // namespace shardkit::internal
