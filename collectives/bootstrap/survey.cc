#include "shardkit/collectives/bootstrap/survey.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/transport/same_host/attach.h"
#include "shardkit/collectives/transport/same_host/same_host_channel.h"
#include "shardkit/collectives/transport/same_host/segment.h"

namespace shardkit::internal {

absl::StatusOr<Survey> SurveyHosts(Transport& network, int rank, int size,
                                   const std::string& refusal,
                                   const GroupOptions& options) {
  const absl::Span<const int> hosts = network.hosts();
  std::vector<int> locals;
  for (int other = 0; other < size; ++other) {
    if (hosts.empty() || hosts[other] == hosts[rank]) locals.push_back(other);
  }
  const auto own = std::find(locals.begin(), locals.end(), rank);
  absl::StatusOr<Segment> made =
      refusal.empty() ? Segment::Create(LargestSegmentBytes(
                            static_cast<int>(locals.size()), options))
                      : absl::FailedPreconditionError(refusal);
  const Segment sample = made.ok() ? std::move(*made) : Segment();
  SHARDKIT_ASSIGN_OR_RETURN(
      const Attachments attached,
      AttachThroughTree(*network.OpenChannel(kSurveyChannel, locals),
                        static_cast<int>(own - locals.begin()), locals, sample,
                        made.status()));
  locals.erase(own);
  Survey survey{std::vector<bool>(size), attached.note};
  survey.is_neighbour[rank] = true;
  for (size_t i = 0; i < locals.size(); ++i) {
    survey.is_neighbour[locals[i]] = attached.segments[i].data() != nullptr;
  }
  return survey;
}

}  // namespace shardkit::internal
