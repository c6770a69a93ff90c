// A group's members, subgroups and health.

#include <optional>
#include <utility>
#include <vector>

#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/call/communicator.h"
#include "shardkit/collectives/process_group.h"

namespace shardkit {

using internal::Exchange;
using internal::Invalid;
using internal::Signature;

int ProcessGroup::size() const { return communicator_->size(); }

GroupRank ProcessGroup::rank() const {
  return GroupRank(communicator_->rank());
}

GlobalRank ProcessGroup::global_rank() const {
  return GlobalRank(communicator_->members()[communicator_->rank()]);
}

const std::vector<GlobalRank>& ProcessGroup::ranks() const {
  return communicator_->ranks();
}

absl::StatusOr<GlobalRank> ProcessGroup::ToGlobalRank(GroupRank rank) const {
  SHARDKIT_RETURN_IF_ERROR(communicator_->CheckRank("the rank", rank));
  return GlobalRank(communicator_->members()[rank.value()]);
}

absl::StatusOr<GroupRank> ProcessGroup::ToGroupRank(GlobalRank rank) const {
  SHARDKIT_ASSIGN_OR_RETURN(const int index, communicator_->IndexOf(rank));
  return GroupRank(index);
}

absl::StatusOr<std::optional<ProcessGroup>> ProcessGroup::Subgroup(
    absl::Span<const GlobalRank> ranks) const {
  std::optional<ProcessGroup> subgroup;
  const auto build = [&](Exchange&) -> absl::Status {
    if (ranks.empty()) return Invalid("a group needs at least one rank");
    std::vector<int> members;
    std::vector<bool> listed(size());
    for (const GlobalRank rank : ranks) {
      SHARDKIT_ASSIGN_OR_RETURN(const int index, communicator_->IndexOf(rank));
      if (listed[index])
        return Invalid("rank ", rank.value(), " is listed twice");
      listed[index] = true;
      members.push_back(rank.value());
    }
    // Made before the vote, so that running out of memory reaches every rank.
    if (listed[communicator_->rank()]) {
      subgroup.emplace(communicator_->Subgroup(
          std::move(members), communicator_->UpcomingOccasion()));
    }
    return absl::OkStatus();
  };
  const auto describe = [&](Signature& signature) {
    std::vector<int64_t> values;
    for (const GlobalRank rank : ranks) values.push_back(rank.value());
    signature.Add("the ranks", values);
  };
  SHARDKIT_RETURN_IF_ERROR(communicator_->Run("Subgroup", build, describe));
  communicator_->NextOccasion();
  return subgroup;
}

std::string ProcessGroup::name() const { return communicator_->name(); }

void ProcessGroup::SetName(std::string name) const {
  communicator_->SetName(std::move(name));
}

void ProcessGroup::Abort(absl::string_view reason) const {
  communicator_->Abort(reason);
}

absl::Status ProcessGroup::status() const { return communicator_->status(); }

GroupCounters ProcessGroup::counters() const {
  return communicator_->counters();
}

GroupTransports ProcessGroup::transports() const {
  return communicator_->transports();
}

}  // namespace shardkit
