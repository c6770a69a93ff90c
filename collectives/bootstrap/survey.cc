#include "shardkit/collectives/bootstrap/survey.h"

#include <memory>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/transport/same_host/attach.h"
#include "shardkit/collectives/transport/same_host/same_host_channel.h"
#include "shardkit/collectives/transport/same_host/segment.h"
#include "shardkit/collectives/transport/same_host/swap.h"

namespace shardkit::internal {

absl::StatusOr<Survey> SurveyHosts(Transport& network, int rank, int size,
                                   const std::array<uint64_t, 2>& host,
                                   const std::string& refusal,
                                   const GroupOptions& options) {
  // The job's own group is channel 0, and subgroups have digests.
  constexpr uint64_t kSurveyChannel = 1;
  std::vector<int> everyone(size);
  std::iota(everyone.begin(), everyone.end(), 0);
  const std::unique_ptr<Channel> channel =
      network.OpenChannel(kSurveyChannel, everyone);
  const absl::Cleanup end_call = [&] { channel->EndCall(); };
  SHARDKIT_RETURN_IF_ERROR(channel->BeginCall(std::nullopt));

  std::vector<int> peers = everyone;
  peers.erase(peers.begin() + rank);
  SHARDKIT_ASSIGN_OR_RETURN(const auto hosts, SwapWith(*channel, peers, host));
  std::vector<int> locals;
  for (size_t i = 0; i < peers.size(); ++i) {
    if (hosts[i] == host) locals.push_back(peers[i]);
  }

  absl::StatusOr<Segment> made =
      refusal.empty() ? Segment::Create(LargestSegmentBytes(size, options))
                      : absl::FailedPreconditionError(refusal);
  const Segment sample = made.ok() ? std::move(*made) : Segment();
  SHARDKIT_ASSIGN_OR_RETURN(
      const Attachments attached,
      AttachToEachOther(*channel, locals, everyone, sample, made.status()));
  Survey survey{std::vector<bool>(size), attached.note};
  survey.is_neighbour[rank] = true;
  for (size_t i = 0; i < locals.size(); ++i) {
    survey.is_neighbour[locals[i]] = attached.segments[i].data() != nullptr;
  }
  return survey;
}

}  // namespace shardkit::internal
