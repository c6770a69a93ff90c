#include "shardkit/collectives/transport/same_host/same_host_channel.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "shardkit/base/rank_list.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/transport/same_host/attach.h"
#include "shardkit/collectives/transport/same_host/link.h"
#include "shardkit/collectives/transport/same_host/ring_route.h"
#include "shardkit/collectives/transport/same_host/segment.h"
#include "shardkit/collectives/transport/same_host/shared_votes.h"

namespace shardkit::internal {
namespace {

// Small enough to stay in the cache between its writer and its reader.
constexpr int64_t kSharedChunkBytes = 256 << 10;

// Where things lie in each member's segment; see Link.
//
// A group that spans hosts uses TCP's size of message throughout,
// since all addends must be cut alike. The sizes stand even if a pair later
// falls back to TCP, since the other members do not hear of that.
struct SegmentShape {
  SegmentShape(size_t count, bool one_host, const GroupOptions& options)
      : neighbours(static_cast<int64_t>(count)) {
    ring.slot_bytes = options.chunk_bytes;
    ring.slots = options.window;
    if (one_host) {
      ring.slot_bytes = std::min(ring.slot_bytes, kSharedChunkBytes);
      ring.slots *= options.window;
    }
    vote_payload = std::min(kVotePayloadBytes, ring.slot_bytes);
    ring.slots = std::min(ring.slots, kMaxRingSlots);
    ring.offset = CellsOffset(neighbours);
  }

  int64_t cell_bytes() const { return vote_payload + kVoteOverheadBytes; }

  // Of the two cells for the neighbour at `index`.
  int64_t CellsOffset(int64_t index) const {
    return neighbours * int64_t{sizeof(Link)} + index * 2 * cell_bytes();
  }

  int64_t neighbours;
  int64_t vote_payload;
  RingShape ring{};
};

class SameHostChannel final : public Channel {
 public:
  SameHostChannel(std::unique_ptr<Channel> network, Neighbourhood neighbourhood,
                  const GroupOptions& options, OnFallback on_fallback)
      : on_fallback_(std::move(on_fallback)),
        network_(std::move(network)),
        group_(std::move(neighbourhood)),
        shape_(group_.neighbours.size(),
               group_.neighbours.size() == group_.members.size(), options),
        peers_(group_.members.size()),
        votes_(group_.members.size()),
        unattached_(static_cast<int>(group_.neighbours.size()) - 1),
        ring_(*network_, peers_, segment_, shape_.ring) {
    for (size_t i = 0; i < group_.neighbours.size(); ++i) {
      peers_[group_.neighbours[i]].index = static_cast<int>(i);
    }
  }

  void SetObserver(WaitObserver* observer) override {
    network_->SetObserver(observer);
    if (group_.tree != nullptr) group_.tree->SetObserver(observer);
  }

  absl::Status BeginCall(std::optional<int> partner) override {
    SHARDKIT_RETURN_IF_ERROR(network_->BeginCall(partner));
    if (unattached_ == 0 && !awaits_tree_) return absl::OkStatus();
    return AttachToNeighbours(partner);
  }

  void EndCall() override {
    ring_.WithdrawOffers();
    network_->EndCall();
  }

  Ticket PostSend(Lane lane, int peer, const std::byte* data,
                  int64_t size) override {
    return network_->PostSend(lane, peer, data, size);
  }

  Ticket PostReceive(Lane lane, int peer, std::byte* data,
                     int64_t size) override {
    return network_->PostReceive(lane, peer, data, size);
  }

  absl::Status Wait(Ticket ticket) override { return network_->Wait(ticket); }

  absl::Status Watch(Lane lane, int peer,
                     absl::FunctionRef<bool()> done) override {
    return network_->Watch(lane, peer, done);
  }

  absl::Status NoteProgress() override { return network_->NoteProgress(); }

  VoteCells* VoteCellsFor(int peer) override {
    return votes_[peer] ? &*votes_[peer] : nullptr;
  }

  const Neighbour* NeighbourAt(int peer) override {
    return votes_[peer] ? &peers_[peer] : nullptr;
  }

  Route& RouteFor(int peer, const Stream& stream) override {
    return SharesMemoryWith(peer) ? ring_ : network_->RouteFor(peer, stream);
  }

  int routes_version() const override { return fallbacks_.load(); }

  int64_t chunk_bytes() const override { return shape_.ring.slot_bytes; }

  bool SharesMemoryWith(int peer) const override {
    return peers_[peer].index.load(std::memory_order_relaxed) >= 0;
  }

 private:
  // Two neighbours attach to each other in the first call that they share.
  bool MustAttach(int rank, std::optional<int> partner) const {
    return rank != group_.rank && rank == partner.value_or(rank) &&
           SharesMemoryWith(rank) && peers_[rank].ours == nullptr;
  }

  absl::Status AttachToNeighbours(std::optional<int> partner) {
    // The tree needs every neighbour, even those that have attached in pairs.
    const bool by_tree = awaits_tree_ && !partner;
    std::vector<int> ranks;
    for (const int rank : group_.neighbours) {
      if (by_tree ? rank != group_.rank : MustAttach(rank, partner))
        ranks.push_back(rank);
    }
    if (ranks.empty()) return absl::OkStatus();
    absl::Status problem;
    if (segment_.data() == nullptr) {
      absl::StatusOr<Segment> made = Segment::Create(shape_.ring.end());
      problem = made.status();
      if (made.ok()) segment_ = *std::move(made);
    }
    SHARDKIT_ASSIGN_OR_RETURN(
        Attachments attached,
        by_tree ? AttachThroughTree(*group_.tree, peers_[group_.rank].index,
                                    group_.NeighbourRanks(), segment_, problem)
                : AttachToEachOther(*network_, ranks, group_.members, segment_,
                                    problem));
    for (size_t i = 0; i < ranks.size(); ++i) {
      if (!MustAttach(ranks[i], partner)) continue;
      Adopt(ranks[i], std::move(attached.segments[i]));
      --unattached_;
    }
    if (by_tree) awaits_tree_ = false;
    if (unattached_ == 0 && !awaits_tree_) segment_.Withdraw();
    if (!attached.note.empty()) {
      on_fallback_(absl::StrCat("in the group of ", RankList(group_.members),
                                ": ", attached.note));
    }
    return absl::OkStatus();
  }

  void Adopt(int rank, Segment segment) {
    Neighbour& peer = peers_[rank];
    if (segment.data() == nullptr) {
      peer.index = -1;
      ++fallbacks_;
      return;
    }
    peer.segment = std::move(segment);
    peer.ours = reinterpret_cast<Link*>(segment_.data()) + peer.index;
    peer.ours->mark.Set(segment_.handle());
    const int self = peers_[group_.rank].index;
    peer.theirs = reinterpret_cast<const Link*>(peer.segment.data()) + self;
    votes_[rank].emplace(
        *network_, rank, peer, segment_.data() + shape_.CellsOffset(peer.index),
        peer.segment.data() + shape_.CellsOffset(self), shape_.cell_bytes());
  }

  const OnFallback on_fallback_;
  const std::unique_ptr<Channel> network_;
  const Neighbourhood group_;
  const SegmentShape shape_;
  // By group rank.
  std::vector<Neighbour> peers_;
  std::vector<std::optional<SharedVotes>> votes_;
  int unattached_;
  bool awaits_tree_ = group_.tree != nullptr;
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
  return std::max(SegmentShape(ranks, true, options).ring.end(),
                  SegmentShape(ranks, false, options).ring.end());
}

}  // namespace shardkit::internal
