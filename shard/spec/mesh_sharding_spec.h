#ifndef SHARDKIT_SHARD_SPEC_MESH_SHARDING_SPEC_H_
#define SHARDKIT_SHARD_SPEC_MESH_SHARDING_SPEC_H_

#include <cstdint>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "shardkit/base/rank.h"
#include "shardkit/shard/spec/layout.h"
#include "shardkit/shard/spec/mesh.h"
#include "shardkit/shard/spec/mesh_placement.h"
#include "shardkit/tensor/shape.h"

namespace shardkit {

// The layout of a DTensor: a mesh, and one placement per mesh dimension. An
// immutable value that never communicates.
//
// Placements apply from left to right, each to the piece that the earlier ones
// left, and units and sections count from the start of that piece. So nested is
// not flat: 6 rows under [Shard(0), Shard(0)] on 2 x 2 ranks are 2, 1, 2, 1.
class MeshShardingSpec {
 public:
  // The most boxes that the ranks of one layout may hold between them.
  static constexpr int64_t kMaxPieces = 1 << 20;

  // Returns InvalidArgument if there is not one placement per mesh dimension;
  // if a unit or split factor is below 1, or a section's size or subunit below
  // 0; if Partial operations are mixed, other than sum with avg; or if sections
  // times ranks exceeds kMaxPieces.
  static absl::StatusOr<MeshShardingSpec> Create(
      Mesh mesh, std::vector<MeshPlacement> placements);

  const Mesh& mesh() const { return mesh_; }
  const std::vector<MeshPlacement>& placements() const { return placements_; }

  // Returns this spec with no negative tensor dimension. Returns
  // InvalidArgument if `shape` lacks a dimension that is split, or if sections
  // do not add up to what they split. The functions below fail likewise.
  absl::StatusOr<MeshShardingSpec> Normalize(const Shape& shape) const;

  // The shape of a rank's local tensor, which is [0] outside the mesh.
  absl::StatusOr<Shape> LocalShape(const Shape& shape, GlobalRank rank) const;

  // For each dimension, the global index of the rank's first entry, or the
  // global extent if it has none. The list is empty outside the mesh.
  absl::StatusOr<Dims> LocalOffsets(const Shape& shape, GlobalRank rank) const;

  // Every rank of the mesh has exactly one local tensor, perhaps empty, and
  // other ranks have none. Returns InvalidArgument beyond kMaxPieces, as a
  // split factor of a million can reach; the functions above have no limit.
  absl::StatusOr<Layout> BuildLayout(const Shape& shape) const;

  std::string ToString() const;

  friend bool operator==(const MeshShardingSpec& a, const MeshShardingSpec& b) {
    return a.mesh_ == b.mesh_ && a.placements_ == b.placements_;
  }
  friend bool operator!=(const MeshShardingSpec& a, const MeshShardingSpec& b) {
    return !(a == b);
  }

 private:
  MeshShardingSpec(Mesh mesh, std::vector<MeshPlacement> placements)
      : mesh_(std::move(mesh)), placements_(std::move(placements)) {}

  Mesh mesh_;
  std::vector<MeshPlacement> placements_;
};

std::ostream& operator<<(std::ostream& out, const MeshShardingSpec& spec);

}  // namespace shardkit

#endif  // SHARDKIT_SHARD_SPEC_MESH_SHARDING_SPEC_H_
