#include "shardkit/collectives/transport/same_host/same_host_transport.h"

#include <mutex>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/transport/same_host/attach.h"
#include "shardkit/collectives/transport/same_host/same_host_channel.h"
#include "shardkit/collectives/transport/same_host/segment.h"
#include "shardkit/collectives/transport/same_host/swap.h"

namespace shardkit::internal {
namespace {

// The job's own group is channel 0, and subgroups have digests.
constexpr uint64_t kSurveyChannel = 1;

struct Survey {
  std::vector<bool> is_neighbour;  // By global rank.
  std::string note;
};

class SameHostTransport final : public Transport {
 public:
  SameHostTransport(std::shared_ptr<Transport> network, int rank, Survey survey,
                    GroupOptions options)
      : network_(std::move(network)),
        rank_(rank),
        survey_(std::move(survey)),
        options_(std::move(options)) {}

  std::unique_ptr<Channel> OpenChannel(uint64_t id,
                                       std::vector<int> members) override {
    std::unique_ptr<Channel> channel = network_->OpenChannel(id, members);
    Neighbourhood group{std::move(members), {}, 0};
    for (int i = 0; i < static_cast<int>(group.members.size()); ++i) {
      if (group.members[i] == rank_) group.rank = i;
      if (survey_.is_neighbour[group.members[i]]) group.neighbours.push_back(i);
    }
    if (group.neighbours.size() < 2) return channel;
    return OpenSameHostChannel(*this, std::move(channel), std::move(group),
                               options_, [this](const std::string& why) {
                                 const std::lock_guard lock(mutex_);
                                 if (fallback_.empty()) fallback_ = why;
                               });
  }

  absl::Status Fail(const absl::Status& error) override {
    return network_->Fail(error);
  }

  absl::Status status() const override { return network_->status(); }

  std::string note() const override {
    const std::lock_guard lock(mutex_);
    const bool both = !survey_.note.empty() && !fallback_.empty();
    return absl::StrCat(survey_.note, both ? "; " : "", fallback_);
  }

 private:
  const std::shared_ptr<Transport> network_;
  const int rank_;
  const Survey survey_;
  const GroupOptions options_;
  mutable std::mutex mutex_;
  std::string fallback_;  // Why a group first did without a neighbour.
};

absl::StatusOr<Survey> TakeSurvey(Channel& channel, int rank,
                                  const std::vector<int>& everyone,
                                  const std::array<uint64_t, 2>& host,
                                  const absl::StatusOr<Segment>& sample) {
  std::vector<int> peers = everyone;
  peers.erase(peers.begin() + rank);
  SHARDKIT_ASSIGN_OR_RETURN(const auto hosts, SwapWith(channel, peers, host));
  std::vector<int> locals;
  for (size_t i = 0; i < peers.size(); ++i) {
    if (hosts[i] == host) locals.push_back(peers[i]);
  }
  SHARDKIT_ASSIGN_OR_RETURN(const Meeting meeting,
                            Meet(channel, locals, everyone, sample));
  Survey survey{std::vector<bool>(everyone.size()), meeting.note};
  survey.is_neighbour[rank] = true;
  for (size_t i = 0; i < locals.size(); ++i) {
    survey.is_neighbour[locals[i]] = meeting.segments[i].data() != nullptr;
  }
  return survey;
}

}  // namespace

absl::StatusOr<std::shared_ptr<Transport>> AddSameHostTransport(
    std::shared_ptr<Transport> network, int rank, int size,
    const std::array<uint64_t, 2>& host, const std::string& refusal,
    const GroupOptions& options) {
  std::vector<int> everyone(size);
  std::iota(everyone.begin(), everyone.end(), 0);
  const std::unique_ptr<Channel> channel =
      network->OpenChannel(kSurveyChannel, everyone);
  SHARDKIT_RETURN_IF_ERROR(channel->BeginCall(std::nullopt));
  const absl::Cleanup end_call = [&] { channel->EndCall(); };
  const absl::StatusOr<Segment> sample =
      refusal.empty() ? Segment::Create(LargestSegmentBytes(size, options))
                      : absl::FailedPreconditionError(refusal);
  SHARDKIT_ASSIGN_OR_RETURN(Survey survey,
                            TakeSurvey(*channel, rank, everyone, host, sample));
  return std::make_shared<SameHostTransport>(std::move(network), rank,
                                             std::move(survey), options);
}

}  // namespace shardkit::internal
