#include "shardkit/collectives/transport/same_host/same_host_transport.h"

#include <mutex>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "shardkit/collectives/transport/same_host/attach.h"
#include "shardkit/collectives/transport/same_host/same_host_channel.h"

namespace shardkit::internal {
namespace {

constexpr uint64_t kTreeChannelBit = uint64_t{1} << 40;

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
    if (group.neighbours.size() > kMaxPairwiseAttach) {
      group.tree =
          network_->OpenChannel(id ^ kTreeChannelBit, group.NeighbourRanks());
    }
    return OpenSameHostChannel(std::move(channel), std::move(group), options_,
                               [this](const std::string& why) {
                                 const std::lock_guard lock(mutex_);
                                 if (fallback_.empty()) fallback_ = why;
                               });
  }

  absl::Status Fail(const absl::Status& error) override {
    return network_->Fail(error);
  }

  absl::Status status() const override { return network_->status(); }

  void SetRespondent(uint64_t id, Respondent* respondent) override {
    network_->SetRespondent(id, respondent);
  }

  absl::Status Ask(uint64_t id, absl::Span<Question> questions) override {
    return network_->Ask(id, questions);
  }

  absl::Span<const int> hosts() const override { return network_->hosts(); }

  absl::string_view job() const override { return network_->job(); }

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

}  // namespace

std::shared_ptr<Transport> AddSameHostTransport(
    std::shared_ptr<Transport> network, int rank, Survey survey,
    const GroupOptions& options) {
  return std::make_shared<SameHostTransport>(std::move(network), rank,
                                             std::move(survey), options);
}

}  // namespace shardkit::internal
