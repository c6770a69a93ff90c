#include "shardkit/collectives/transport/same_host/attach.h"

#include <cstdint>
#include <numeric>
#include <optional>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "shardkit/base/rank_list.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/transport/same_host/swap.h"
#include "shardkit/collectives/transport/tree_gather.h"

namespace shardkit::internal {

namespace {

// swap(own) gives what each of `peers` passed.
template <typename Swap>
absl::StatusOr<Attachments> AttachBy(Swap swap, const std::vector<int>& peers,
                                     const std::vector<int>& members,
                                     const Segment& own,
                                     const absl::Status& why_none) {
  SHARDKIT_ASSIGN_OR_RETURN(const auto handles, swap(own.handle()));
  std::vector<Segment> segments(peers.size());
  std::string problem(why_none.message());
  for (size_t i = 0; i < peers.size() && problem.empty(); ++i) {
    if (handles[i].fd < 0) continue;
    if (auto attached = Segment::Attach(handles[i]); attached.ok()) {
      segments[i] = *std::move(attached);
    } else {
      problem =
          absl::StrCat("cannot read the memory of rank ", members[peers[i]],
                       ": ", attached.status().message());
    }
  }
  // Nobody goes on, and perhaps exits, before the others have attached. If one
  // has died, this reports that rather than the missing segment.
  SHARDKIT_ASSIGN_OR_RETURN(const auto able, swap(uint8_t{problem.empty()}));
  if (!problem.empty()) {
    return Attachments{std::vector<Segment>(peers.size()), problem};
  }
  std::vector<int> unable;
  for (size_t i = 0; i < peers.size(); ++i) {
    if (able[i] != 0) continue;
    unable.push_back(members[peers[i]]);
    segments[i] = {};
  }
  if (!unable.empty()) {
    problem = RankList(unable) + " on this host cannot use shared memory";
  }
  return Attachments{std::move(segments), problem};
}

}  // namespace

absl::StatusOr<Attachments> AttachToEachOther(Channel& channel,
                                              const std::vector<int>& peers,
                                              const std::vector<int>& members,
                                              const Segment& own,
                                              const absl::Status& why_none) {
  return AttachBy(
      [&](const auto& ours) { return SwapWith(channel, peers, ours); }, peers,
      members, own, why_none);
}

absl::StatusOr<Attachments> AttachThroughTree(Channel& channel, int rank,
                                              const std::vector<int>& members,
                                              const Segment& own,
                                              const absl::Status& why_none) {
  std::vector<int> peers(members.size());
  std::iota(peers.begin(), peers.end(), 0);
  peers.erase(peers.begin() + rank);
  const auto gather = [&](const auto& ours) {
    auto all = GatherThroughTree(channel, rank,
                                 static_cast<int>(members.size()), ours);
    if (all.ok()) all->erase(all->begin() + rank);
    return all;
  };
  const absl::Cleanup end_call = [&] { channel.EndCall(); };
  SHARDKIT_RETURN_IF_ERROR(channel.BeginCall(std::nullopt));
  return AttachBy(gather, peers, members, own, why_none);
}

}  // namespace shardkit::internal
