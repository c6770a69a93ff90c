#include "shardkit/shard/device_mesh.h"

#include <map>
#include <mutex>

#include "absl/strings/str_join.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/call/communicator.h"

namespace shardkit {

// The subgroups of a mesh and its slices, made when they are first asked for.
class DeviceMesh::Groups {
 public:
  explicit Groups(const ProcessGroup& parent)
      : parent_(parent), occasion_(parent.communicator().NextOccasion()) {}

  GlobalRank rank() const { return parent_.global_rank(); }

  absl::StatusOr<ProcessGroup> Of(const Mesh& mesh) {
    if (!mesh.CoordinateOf(rank())) {
      return internal::Invalid("rank ", rank().value(), " is not in the mesh ",
                               mesh.ToString());
    }
    std::vector<int> members;
    members.reserve(mesh.size());
    for (const GlobalRank member : mesh.ranks())
      members.push_back(member.value());
    const std::lock_guard lock(mutex_);
    auto& group = groups_[members];
    if (group == nullptr) {
      group = parent_.communicator().Subgroup(std::move(members), occasion_);
    }
    return ProcessGroup(group);
  }

 private:
  const ProcessGroup parent_;
  const uint64_t occasion_;
  std::mutex mutex_;
  std::map<std::vector<int>, std::shared_ptr<internal::Communicator>> groups_;
};

absl::StatusOr<DeviceMesh> DeviceMesh::Create(const ProcessGroup& group,
                                              absl::Span<const int64_t> shape,
                                              std::vector<std::string> names,
                                              std::vector<GlobalRank> ranks) {
  std::optional<Mesh> mesh;
  const auto prepare = [&](internal::Exchange&) -> absl::Status {
    if (ranks.empty()) {
      SHARDKIT_ASSIGN_OR_RETURN(mesh, Mesh::Create(shape));
      if (mesh->size() > group.size()) {
        return internal::Invalid("a mesh of ", DimsToString(shape), " needs ",
                                 mesh->size(), " ranks, but the group has ",
                                 group.size());
      }
      ranks = group.ranks();
      ranks.resize(mesh->size());
    }
    for (const GlobalRank rank : ranks) {
      SHARDKIT_RETURN_IF_ERROR(group.ToGroupRank(rank).status());
    }
    SHARDKIT_ASSIGN_OR_RETURN(mesh,
                              Mesh::Create(shape, std::move(names), ranks));
    return absl::OkStatus();
  };
  const auto describe = [&](internal::Signature& signature) {
    signature.Add("the mesh's shape", shape);
    signature.Add("the mesh's names", absl::StrJoin(mesh->names(), ", "));
    signature.Add("the mesh's ranks",
                  absl::StrJoin(ranks, ", ", absl::StreamFormatter()));
  };
  SHARDKIT_RETURN_IF_ERROR(
      group.communicator().Call("DeviceMesh::Create", prepare, describe));
  return DeviceMesh(*std::move(mesh), std::make_shared<Groups>(group));
}

GlobalRank DeviceMesh::global_rank() const { return groups_->rank(); }

absl::StatusOr<DeviceMesh> DeviceMesh::Slice(
    absl::Span<const std::string> names) const {
  SHARDKIT_ASSIGN_OR_RETURN(Mesh slice, mesh_.Slice(names, global_rank()));
  return DeviceMesh(std::move(slice), groups_);
}

absl::StatusOr<DeviceMesh> DeviceMesh::Flatten(std::string name) const {
  SHARDKIT_ASSIGN_OR_RETURN(Mesh flat, mesh_.Flatten(std::move(name)));
  return DeviceMesh(std::move(flat), groups_);
}

absl::StatusOr<ProcessGroup> DeviceMesh::Group() const {
  return groups_->Of(mesh_);
}

absl::StatusOr<ProcessGroup> DeviceMesh::Group(int dim) const {
  SHARDKIT_ASSIGN_OR_RETURN(const Mesh line, mesh_.Line(dim, global_rank()));
  return groups_->Of(line);
}

absl::StatusOr<ProcessGroup> DeviceMesh::Group(absl::string_view name) const {
  SHARDKIT_ASSIGN_OR_RETURN(const int dim, mesh_.DimOf(name));
  return Group(dim);
}

}  // namespace shardkit
