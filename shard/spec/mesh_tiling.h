#ifndef SHARDKIT_SHARD_SPEC_MESH_TILING_H_
#define SHARDKIT_SHARD_SPEC_MESH_TILING_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "shardkit/shard/spec/mesh.h"
#include "shardkit/shard/spec/mesh_placement.h"
#include "shardkit/shard/spec/tiling.h"
#include "shardkit/tensor/shape.h"

namespace shardkit::internal {

// Works out which rank of a mesh holds which boxes of a tensor. The placements
// must come from MeshShardingSpec::Normalize for that `shape`.
//
// Each tensor dimension is cut wherever some rank's entries start or end, so
// any two ranks' boxes are equal or disjoint. Tiles come in row-major order. A
// team (see tiling.h) is the ranks whose coordinates differ only in Partial
// dimensions. Teams, and ranks within a team, come in coordinate order, except
// that avg dimensions vary more slowly than sum dimensions.
//
// Returns InvalidArgument rather than make more than `max_holders` holders.
absl::StatusOr<Tiling> TileMesh(const Mesh& mesh,
                                absl::Span<const MeshPlacement> placements,
                                const Shape& shape, int64_t max_holders);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_SPEC_MESH_TILING_H_
