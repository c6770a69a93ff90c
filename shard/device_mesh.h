#ifndef SHARDKIT_SHARD_DEVICE_MESH_H_
#define SHARDKIT_SHARD_DEVICE_MESH_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/shard/spec/mesh.h"
#include "shardkit/shard/spec/mesh_sharding_spec.h"

namespace shardkit {

// A Mesh as one rank sees it: with its own coordinate, and with process groups.
// Only Create communicates. Cheap to copy, and threads may share it.
class DeviceMesh {
 public:
  // Collective over `group`, with the same arguments on every rank. They are as
  // for Mesh::Create, except that `ranks` defaults to the group's first ranks.
  // The mesh may cover part of the group, in any order.
  static absl::StatusOr<DeviceMesh> Create(const ProcessGroup& group,
                                           absl::Span<const int64_t> shape,
                                           std::vector<std::string> names = {},
                                           std::vector<GlobalRank> ranks = {});

  // Its shape, ranks, names and device.
  const Mesh& geometry() const { return mesh_; }

  // As Mesh::On. It shares this mesh's groups.
  DeviceMesh On(Device device) const {
    return DeviceMesh(mesh_.On(device), groups_);
  }

  GlobalRank global_rank() const;

  // None if this rank is outside the mesh.
  std::optional<Dims> coordinate() const {
    return mesh_.CoordinateOf(global_rank());
  }

  // The part of the mesh through this rank that keeps the named dimensions.
  absl::StatusOr<DeviceMesh> Slice(absl::Span<const std::string> names) const;

  // As Mesh::Flatten.
  absl::StatusOr<DeviceMesh> Flatten(std::string name = "") const;

  // The mesh's ranks in row-major order, or those on this rank's line along one
  // dimension, so that a group rank is the coordinate. A mesh and its slices
  // give the same group for the same ranks. These, like Slice, return
  // InvalidArgument on a rank outside the mesh. A forked child, which cannot
  // use its parent's groups, gets FailedPrecondition.
  absl::StatusOr<ProcessGroup> Group() const;
  absl::StatusOr<ProcessGroup> Group(int dim) const;
  absl::StatusOr<ProcessGroup> Group(absl::string_view name) const;

  // As MeshShardingSpec::Create.
  absl::StatusOr<MeshShardingSpec> Spec(
      std::vector<MeshPlacement> placements) const;

 private:
  class Groups;

  DeviceMesh(Mesh mesh, std::shared_ptr<Groups> groups)
      : mesh_(std::move(mesh)), groups_(std::move(groups)) {}

  Mesh mesh_;
  std::shared_ptr<Groups> groups_;
};

}  // namespace shardkit

#endif  // SHARDKIT_SHARD_DEVICE_MESH_H_
