#include "shardkit/collectives/transport/same_host/same_host_channel.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "shardkit/base/rank_list.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/transport/same_host/attach.h"
#include "shardkit/collectives/transport/same_host/link.h"
#include "shardkit/collectives/transport/same_host/ring_route.h"
#include "shardkit/collectives/transport/same_host/segment.h"

namespace shardkit::internal {
namespace {

// Small enough to stay in the cache between its writer and its reader.
constexpr int64_t kSharedChunkBytes = 256 << 10;

// A group that spans hosts uses TCP's larger messages throughout, since all
// addends must be cut alike. The size stands even if a pair later falls back to
// TCP, since the other members do not hear of that.
RingShape RingShapeFor(size_t neighbours, bool one_host,
                       const GroupOptions& options) {
  const auto offset = static_cast<int64_t>(neighbours * sizeof(Link));
  if (!one_host) {
    return {offset, options.chunk_bytes,
            std::min(options.window, kMaxRingSlots)};
  }
  return {offset, std::min(options.chunk_bytes, kSharedChunkBytes),
          std::min(options.window * options.window, kMaxRingSlots)};
}

class SameHostChannel final : public Channel {
 public:
  SameHostChannel(std::unique_ptr<Channel> network, Neighbourhood neighbourhood,
                  const GroupOptions& options, OnFallback on_fallback)
      : on_fallback_(std::move(on_fallback)),
        network_(std::move(network)),
        group_(std::move(neighbourhood)),
        shape_(RingShapeFor(group_.neighbours.size(),
                            group_.neighbours.size() == group_.members.size(),
                            options)),
        peers_(group_.members.size()),
        incoming_votes_(group_.members.size()),
        unattached_(static_cast<int>(group_.neighbours.size()) - 1),
        ring_(*network_, peers_, segment_, shape_) {
    for (size_t i = 0; i < group_.neighbours.size(); ++i) {
      peers_[group_.neighbours[i]].index = static_cast<int>(i);
    }
  }

  absl::Status BeginCall(std::optional<int> partner) override {
    SHARDKIT_RETURN_IF_ERROR(network_->BeginCall(partner));
    return unattached_ == 0 ? absl::OkStatus() : AttachToNeighbours(partner);
  }

  void EndCall() override { network_->EndCall(); }

  Ticket PostSend(Lane lane, int peer, const std::byte* data,
                  int64_t size) override {
    if (lane != Lane::kVote || !SharesMemoryWith(peer)) {
      return network_->PostSend(lane, peer, data, size);
    }
    Link& link = *peers_[peer].ours;
    Link::Vote& cell = link.cells[link.votes.value() % 2];
    cell.size = size;
    std::memcpy(cell.bytes.data(), data, size);
    link.votes.Raise(peers_[peer].theirs->asleep);
    return kSent;
  }

  Ticket PostReceive(Lane lane, int peer, std::byte* data,
                     int64_t size) override {
    if (lane != Lane::kVote || !SharesMemoryWith(peer)) {
      return network_->PostReceive(lane, peer, data, size);
    }
    incoming_votes_[peer].buffer = data;
    return kFirstVote - peer;
  }

  absl::Status Wait(Ticket ticket) override {
    if (ticket >= 0) return network_->Wait(ticket);
    if (ticket == kSent) return absl::OkStatus();
    const int rank = kFirstVote - ticket;
    const Neighbour& peer = peers_[rank];
    IncomingVotes& votes = incoming_votes_[rank];
    SHARDKIT_RETURN_IF_ERROR(peer.Await(peer.theirs->votes, votes.read + 1,
                                        *network_, Lane::kVote, rank));
    const Link::Vote& cell = peer.theirs->cells[votes.read++ % 2];
    std::memcpy(votes.buffer, cell.bytes.data(), cell.size);
    return absl::OkStatus();
  }

  absl::Status Watch(Lane lane, int peer,
                     absl::FunctionRef<bool()> done) override {
    return network_->Watch(lane, peer, done);
  }

  absl::Status NoteProgress() override { return network_->NoteProgress(); }

  Route& RouteFor(int peer, const Stream& stream) override {
    return SharesMemoryWith(peer) ? ring_ : network_->RouteFor(peer, stream);
  }

  int routes_version() const override { return fallbacks_.load(); }

  int64_t chunk_bytes() const override { return shape_.slot_bytes; }

  bool SharesMemoryWith(int peer) const override {
    return peers_[peer].index.load(std::memory_order_relaxed) >= 0;
  }

 private:
  // The network's tickets are not negative.
  static constexpr Ticket kSent = -1;
  static constexpr Ticket kFirstVote = -2;

  struct IncomingVotes {
    uint32_t read = 0;
    std::byte* buffer = nullptr;  // For the next one.
  };

  // Two neighbours attach to each other in the first call that they share.
  bool MustAttach(int rank, std::optional<int> partner) const {
    return rank != group_.rank && rank == partner.value_or(rank) &&
           SharesMemoryWith(rank) && peers_[rank].ours == nullptr;
  }

  absl::Status AttachToNeighbours(std::optional<int> partner) {
    std::vector<int> ranks;
    for (const int rank : group_.neighbours) {
      if (MustAttach(rank, partner)) ranks.push_back(rank);
    }
    if (ranks.empty()) return absl::OkStatus();
    absl::Status problem;
    if (segment_.data() == nullptr) {
      absl::StatusOr<Segment> made = Segment::Create(shape_.end());
      problem = made.status();
      if (made.ok()) segment_ = *std::move(made);
    }
    SHARDKIT_ASSIGN_OR_RETURN(
        Attachments attached,
        AttachToEachOther(*network_, ranks, group_.members, segment_, problem));
    for (size_t i = 0; i < ranks.size(); ++i) {
      Adopt(peers_[ranks[i]], std::move(attached.segments[i]));
    }
    unattached_ -= static_cast<int>(ranks.size());
    if (unattached_ == 0) segment_.Withdraw();
    if (!attached.note.empty()) {
      on_fallback_(absl::StrCat("in the group of ", RankList(group_.members),
                                ": ", attached.note));
    }
    return absl::OkStatus();
  }

  void Adopt(Neighbour& peer, Segment segment) {
    if (segment.data() == nullptr) {
      peer.index = -1;
      ++fallbacks_;
      return;
    }
    peer.segment = std::move(segment);
    peer.ours = reinterpret_cast<Link*>(segment_.data()) + peer.index;
    peer.theirs = reinterpret_cast<const Link*>(peer.segment.data()) +
                  peers_[group_.rank].index;
  }

  const OnFallback on_fallback_;
  const std::unique_ptr<Channel> network_;
  const Neighbourhood group_;
  const RingShape shape_;
  // By group rank.
  std::vector<Neighbour> peers_;
  std::vector<IncomingVotes> incoming_votes_;
  int unattached_;
  std::atomic<int> fallbacks_{0};  // Neighbours that use the network after all.
  Segment segment_;                // Made when it is first offered.
  RingRoute ring_;
};

}  // namespace

std::unique_ptr<Channel> OpenSameHostChannel(std::unique_ptr<Channel> network,
                                             Neighbourhood neighbourhood,
                                             const GroupOptions& options,
                                             OnFallback on_fallback) {
  return std::make_unique<SameHostChannel>(std::move(network),
                                           std::move(neighbourhood), options,
                                           std::move(on_fallback));
}

int64_t LargestSegmentBytes(int ranks, const GroupOptions& options) {
  return std::max(RingShapeFor(ranks, true, options).end(),
                  RingShapeFor(ranks, false, options).end());
}

}  // namespace shardkit::internal
