#include "shardkit/collectives/transport/same_host/same_host_channel.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/rank_list.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/transport/same_host/attach.h"
#include "shardkit/collectives/transport/same_host/counter.h"
#include "shardkit/collectives/transport/same_host/segment.h"

namespace shardkit::internal {
namespace {

constexpr int kMaxSlots = 64;

// Small enough to stay in the cache between its writer and its reader.
constexpr int64_t kSharedChunkBytes = 256 << 10;

// All that one rank tells one neighbour. A segment holds one of these for each
// neighbour, then the ring's slots.
struct Link {
  struct alignas(64) Vote {
    int64_t size;
    std::array<std::byte, kMaxVoteBytes> bytes;
  };

  Counter votes;
  Counter published;  // Messages for the neighbour.
  Counter consumed;   // Messages from the neighbour.
  alignas(64) Counter::Flag asleep;
  // Message n lies in the slot that entry n % kMaxSlots names.
  alignas(64) std::array<uint8_t, kMaxSlots> slot_of;
  // Vote n is in cell n % 2. Nobody finishes a call before all have entered it,
  // so the neighbour is done with vote n before vote n + 2 is written.
  std::array<Vote, 2> cells;
};

struct RingSize {
  int64_t chunk_bytes;
  int slots;

  // Addends from all hosts must be cut alike, and TCP needs large messages.
  // The size stands even if a pair later falls back to TCP, since the other
  // members do not hear of that.
  static RingSize For(bool one_host, const GroupOptions& options) {
    if (!one_host)
      return {options.chunk_bytes, std::min(options.window, kMaxSlots)};
    return {std::min(options.chunk_bytes, kSharedChunkBytes),
            std::min(options.window * options.window, kMaxSlots)};
  }

  int64_t SegmentBytes(size_t neighbours) const {
    return static_cast<int64_t>(neighbours * sizeof(Link)) +
           chunk_bytes * slots;
  }
};

class SameHostChannel final : public Channel, public Ring {
 public:
  SameHostChannel(Transport& transport, std::unique_ptr<Channel> network,
                  Neighbourhood neighbourhood, const GroupOptions& options,
                  OnFallback on_fallback)
      : transport_(transport),
        on_fallback_(std::move(on_fallback)),
        network_(std::move(network)),
        group_(std::move(neighbourhood)),
        size_(RingSize::For(group_.neighbours.size() == group_.members.size(),
                            options)),
        peers_(group_.members.size()),
        unmet_(static_cast<int>(group_.neighbours.size()) - 1) {
    for (size_t i = 0; i < group_.neighbours.size(); ++i) {
      peers_[group_.neighbours[i]].index = static_cast<int>(i);
    }
  }

  absl::Status BeginCall(std::optional<int> partner) override {
    SHARDKIT_RETURN_IF_ERROR(network_->BeginCall(partner));
    if (unmet_ == 0) return absl::OkStatus();
    absl::Status status =
        CatchExceptions([&] { return MeetNeighbours(partner); });
    if (status.ok()) return status;
    status =
        transport_.Fail(Annotate(status, "rank ", group_.members[group_.rank]));
    network_->EndCall();
    return status;
  }

  void EndCall() override { network_->EndCall(); }

  Ticket PostSend(Lane lane, int peer, const std::byte* data,
                  int64_t size) override {
    if (lane != Lane::kVote || !Reaches(peer)) {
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
    if (lane != Lane::kVote || !Reaches(peer)) {
      return network_->PostReceive(lane, peer, data, size);
    }
    peers_[peer].vote_buffer = data;
    return kFirstVote - peer;
  }

  absl::Status Wait(Ticket ticket) override {
    if (ticket >= 0) return network_->Wait(ticket);
    if (ticket == kSent) return absl::OkStatus();
    const int rank = kFirstVote - ticket;
    Peer& peer = peers_[rank];
    SHARDKIT_RETURN_IF_ERROR(
        Await(Lane::kVote, rank, peer.theirs->votes, peer.votes_read + 1));
    const Link::Vote& cell = peer.theirs->cells[peer.votes_read++ % 2];
    std::memcpy(peer.vote_buffer, cell.bytes.data(), cell.size);
    return absl::OkStatus();
  }

  absl::Status Watch(Lane lane, int peer,
                     absl::FunctionRef<bool()> done) override {
    return network_->Watch(lane, peer, done);
  }

  absl::Status NoteProgress() override { return network_->NoteProgress(); }

  Ring* ring() override { return this; }

  bool Reaches(int peer) const override {
    return peers_[peer].index.load(std::memory_order_relaxed) >= 0;
  }

  int64_t chunk_bytes() const override { return size_.chunk_bytes; }

  std::byte* Reserve() override {
    const Use& use = uses_[next_slot_];
    if (use.peer >= 0 &&
        !peers_[use.peer].theirs->consumed.Reached(use.count)) {
      return nullptr;
    }
    return Slot(*segment_, next_slot_);
  }

  void Publish(int peer) override {
    Link& link = *peers_[peer].ours;
    link.slot_of[link.published.value() % kMaxSlots] = next_slot_;
    link.published.Raise(peers_[peer].theirs->asleep);
    uses_[next_slot_] = {peer, link.published.value()};
    next_slot_ = (next_slot_ + 1) % size_.slots;
  }

  const std::byte* Peek(int rank) override {
    const Peer& peer = peers_[rank];
    const uint32_t next = peer.ours->consumed.value();
    if (!peer.theirs->published.Reached(next + 1)) return nullptr;
    return Slot(peer.segment, peer.theirs->slot_of[next % kMaxSlots]);
  }

  void Release(int peer) override {
    peers_[peer].ours->consumed.Raise(peers_[peer].theirs->asleep);
  }

  absl::Status AwaitRoom() override {
    const Use& use = uses_[next_slot_];
    if (use.peer < 0) return absl::OkStatus();
    return Await(Lane::kData, use.peer, peers_[use.peer].theirs->consumed,
                 use.count);
  }

  absl::Status AwaitMessage(int rank) override {
    const Peer& peer = peers_[rank];
    return Await(Lane::kData, rank, peer.theirs->published,
                 peer.ours->consumed.value() + 1);
  }

 private:
  // The network's tickets are not negative.
  static constexpr Ticket kSent = -1;
  static constexpr Ticket kFirstVote = -2;

  struct Peer {
    // Among the neighbours, or -1 to use the network. Any thread may ask.
    std::atomic<int> index{-1};
    Segment segment;
    Link* ours = nullptr;
    const Link* theirs = nullptr;
    uint32_t votes_read = 0;
    std::byte* vote_buffer = nullptr;
  };

  // A slot is free once `peer` has consumed `count` messages.
  struct Use {
    int peer = -1;
    uint32_t count = 0;
  };

  std::byte* Slot(const Segment& segment, int slot) const {
    return segment.data() + group_.neighbours.size() * sizeof(Link) +
           slot * size_.chunk_bytes;
  }

  absl::Status Await(Lane lane, int peer, const Counter& counter,
                     uint32_t target) {
    if (counter.Spin(target)) return absl::OkStatus();
    return network_->Watch(lane, peer, [&] {
      return counter.Sleep(target, peers_[peer].ours->asleep);
    });
  }

  // Two neighbours attach to each other in the first call that they share.
  absl::Status MeetNeighbours(std::optional<int> partner) {
    std::vector<int> ranks;
    for (const int rank : group_.neighbours) {
      if (rank != group_.rank && rank == partner.value_or(rank) &&
          Reaches(rank) && peers_[rank].ours == nullptr) {
        ranks.push_back(rank);
      }
    }
    if (ranks.empty()) return absl::OkStatus();
    if (!segment_.ok()) {
      segment_ = Segment::Create(size_.SegmentBytes(group_.neighbours.size()));
    }
    SHARDKIT_ASSIGN_OR_RETURN(Meeting meeting,
                              Meet(*network_, ranks, group_.members, segment_));
    for (size_t i = 0; i < ranks.size(); ++i) {
      Adopt(peers_[ranks[i]], std::move(meeting.segments[i]));
    }
    unmet_ -= static_cast<int>(ranks.size());
    if (unmet_ == 0 && segment_.ok()) segment_->Withdraw();
    if (!meeting.note.empty()) {
      on_fallback_(absl::StrCat("in the group of ", RankList(group_.members),
                                ": ", meeting.note));
    }
    return absl::OkStatus();
  }

  void Adopt(Peer& peer, Segment segment) {
    if (segment.data() == nullptr) {
      peer.index = -1;
      return;
    }
    peer.segment = std::move(segment);
    peer.ours = reinterpret_cast<Link*>(segment_->data()) + peer.index;
    peer.theirs = reinterpret_cast<const Link*>(peer.segment.data()) +
                  peers_[group_.rank].index;
  }

  Transport& transport_;
  const OnFallback on_fallback_;
  const std::unique_ptr<Channel> network_;
  const Neighbourhood group_;
  const RingSize size_;
  std::vector<Peer> peers_;  // By group rank.
  int unmet_;
  absl::StatusOr<Segment> segment_;  // Made at the first meeting.
  std::array<Use, kMaxSlots> uses_;
  int next_slot_ = 0;
};

}  // namespace

std::unique_ptr<Channel> OpenSameHostChannel(Transport& transport,
                                             std::unique_ptr<Channel> network,
                                             Neighbourhood neighbourhood,
                                             const GroupOptions& options,
                                             OnFallback on_fallback) {
  return std::make_unique<SameHostChannel>(transport, std::move(network),
                                           std::move(neighbourhood), options,
                                           std::move(on_fallback));
}

int64_t LargestSegmentBytes(int ranks, const GroupOptions& options) {
  return std::max(RingSize::For(true, options).SegmentBytes(ranks),
                  RingSize::For(false, options).SegmentBytes(ranks));
}

}  // namespace shardkit::internal
