// A group's members, subgroups and health.

#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/call/communicator.h"
#include "shardkit/collectives/process_group.h"

namespace shardkit {

using internal::Communicator;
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
  std::vector<int> members;
  absl::flat_hash_set<GlobalRank> seen;
  const auto prepare = [&](Exchange&) -> absl::Status {
    if (ranks.empty()) return Invalid("a group needs at least one rank");
    for (const GlobalRank rank : ranks) {
      SHARDKIT_RETURN_IF_ERROR(ToGroupRank(rank).status());
      if (!seen.insert(rank).second) {
        return Invalid("rank ", rank.value(), " is listed twice");
      }
      members.push_back(rank.value());
    }
    return absl::OkStatus();
  };
  SHARDKIT_RETURN_IF_ERROR(
      communicator_->Call("Subgroup", prepare, [&](Signature& signature) {
        signature.Add("the ranks",
                      std::vector<int64_t>(members.begin(), members.end()));
      }));
  const uint64_t occasion = communicator_->NextOccasion();
  if (!seen.contains(global_rank())) return std::optional<ProcessGroup>();
  return std::optional<ProcessGroup>(
      communicator_->Subgroup(std::move(members), occasion));
}

void ProcessGroup::Abort(absl::string_view reason) const {
  communicator_->Abort(reason);
}

absl::Status ProcessGroup::status() const { return communicator_->status(); }

GroupCounters ProcessGroup::counters() const {
  const Communicator::Usage usage = communicator_->usage();
  return {usage.calls, usage.failed_calls, usage.bytes.sent,
          usage.bytes.received, usage.time};
}

GroupTransports ProcessGroup::transports() const {
  const int shared = communicator_->CountSharedPeers();
  return {shared, size() - 1 - shared, communicator_->TransportNote()};
}

absl::Status ProcessGroup::Barrier() const {
  return communicator_->Call(
      "Barrier", [](Exchange&) { return absl::OkStatus(); }, [](Signature&) {});
}

}  // namespace shardkit
