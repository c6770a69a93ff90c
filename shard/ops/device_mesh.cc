#include "shardkit/shard/device_mesh.h"

#include <algorithm>
#include <mutex>

#include "absl/strings/str_join.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/process_id.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/call/communicator.h"

namespace shardkit {

// The subgroups of a mesh and its slices. That of all a mesh's ranks is made
// with the mesh, so that a call such as AllGatherDTensor always has a group in
// which to report an error. The others are made when they are first asked for.
class DeviceMesh::Groups {
 public:
  explicit Groups(ProcessGroup parent) : parent_(std::move(parent)) {}

  GlobalRank rank() const { return parent_.global_rank(); }

  // Makes the group of a new mesh, unless this process can have none.
  absl::Status Add(const Mesh& mesh) {
    if (InForkedChild() || !mesh.CoordinateOf(rank())) return absl::OkStatus();
    return Of(mesh).status();
  }

  // Allocates nothing for a group that exists.
  absl::StatusOr<ProcessGroup> Of(const Mesh& mesh) {
    // In a child, a lock that another thread held at the fork is held for ever.
    if (InForkedChild()) {
      return absl::FailedPreconditionError(
          "a forked child cannot use the groups of its parent's mesh");
    }
    const absl::Span<const GlobalRank> ranks = mesh.ranks();
    if (std::find(ranks.begin(), ranks.end(), rank()) == ranks.end()) {
      return internal::Invalid("rank ", rank().value(), " is not in the mesh ",
                               mesh.ToString());
    }
    const std::lock_guard lock(mutex_);
    for (const ProcessGroup& group : groups_) {
      if (absl::MakeConstSpan(group.ranks()) == ranks) return group;
    }
    std::vector<int> members;
    members.reserve(ranks.size());
    for (const GlobalRank member : ranks) members.push_back(member.value());
    groups_.reserve(groups_.size() + 1);  // So that a new group is never lost.
    return groups_.emplace_back(parent_.communicator().Subgroup(
        std::move(members), occasion_, absl::StrJoin(mesh.names(), "+")));
  }

 private:
  bool InForkedChild() const { return process_ != internal::ProcessId(); }

  const ProcessGroup parent_;
  const pid_t process_ = internal::ProcessId();
  // Equal on all ranks, and different for every other mesh.
  const uint64_t occasion_ = parent_.communicator().UpcomingOccasion();
  std::mutex mutex_;
  std::vector<ProcessGroup> groups_;  // Few: one for each slice that is used.
};

absl::StatusOr<DeviceMesh> DeviceMesh::Create(const ProcessGroup& group,
                                              absl::Span<const int64_t> shape,
                                              std::vector<std::string> names,
                                              std::vector<GlobalRank> ranks) {
  std::optional<Mesh> mesh;
  std::shared_ptr<Groups> groups;
  std::string names_text;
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
    names_text = absl::StrJoin(mesh->names(), ", ");
    groups = std::make_shared<Groups>(group);
    return groups->Add(*mesh);
  };
  const auto describe = [&](internal::Signature& signature) {
    signature.Add("the mesh's shape", shape);
    signature.Add("the mesh's names", names_text);
    for (const GlobalRank rank : ranks) signature.Mix(rank.value());
    if (!signature.wants_text()) return;
    signature.Explain("the mesh's ranks",
                      absl::StrJoin(ranks, ", ", absl::StreamFormatter()));
  };
  SHARDKIT_RETURN_IF_ERROR(
      group.communicator().Run("DeviceMesh::Create", prepare, describe));
  group.communicator().NextOccasion();
  return DeviceMesh(*std::move(mesh), std::move(groups));
}

GlobalRank DeviceMesh::global_rank() const { return groups_->rank(); }

absl::StatusOr<DeviceMesh> DeviceMesh::Slice(
    absl::Span<const std::string> names) const {
  return internal::CatchExceptions([&]() -> absl::StatusOr<DeviceMesh> {
    SHARDKIT_ASSIGN_OR_RETURN(Mesh slice, mesh_.Slice(names, global_rank()));
    SHARDKIT_RETURN_IF_ERROR(groups_->Add(slice));
    return DeviceMesh(std::move(slice), groups_);
  });
}

absl::StatusOr<DeviceMesh> DeviceMesh::Flatten(std::string name) const {
  SHARDKIT_ASSIGN_OR_RETURN(Mesh flat, internal::CatchExceptions([&] {
                              return mesh_.Flatten(std::move(name));
                            }));
  return DeviceMesh(std::move(flat), groups_);
}

absl::StatusOr<ProcessGroup> DeviceMesh::Group() const {
  return internal::CatchExceptions([&] { return groups_->Of(mesh_); });
}

absl::StatusOr<ProcessGroup> DeviceMesh::Group(int dim) const {
  return internal::CatchExceptions([&]() -> absl::StatusOr<ProcessGroup> {
    SHARDKIT_ASSIGN_OR_RETURN(const Mesh line, mesh_.Line(dim, global_rank()));
    return groups_->Of(line);
  });
}

absl::StatusOr<ProcessGroup> DeviceMesh::Group(absl::string_view name) const {
  SHARDKIT_ASSIGN_OR_RETURN(const int dim, internal::CatchExceptions([&] {
                              return mesh_.DimOf(name);
                            }));
  return Group(dim);
}

absl::StatusOr<MeshShardingSpec> DeviceMesh::Spec(
    std::vector<MeshPlacement> placements) const {
  return internal::CatchExceptions(
      [&] { return MeshShardingSpec::Create(mesh_, std::move(placements)); });
}

}  // namespace shardkit
