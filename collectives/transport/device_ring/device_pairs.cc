#include "shardkit/collectives/transport/device_ring/device_pairs.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/transport/tensor_access.h"

namespace shardkit::internal {
namespace {

// Processes that share a GPU take turns on it, and each change of turn costs as
// much as copying tens of MiB. So messages are far larger than the host's.
constexpr int64_t kChunksInASlot = 8;
constexpr int64_t kMaxSlotBytes = 16 << 20;

// Where an offer or an answer starts in a vote's cell.
constexpr int64_t kCellOffset = 8;

using Reason = std::array<char, 256>;

Reason ReasonOf(const absl::Status& status) {
  Reason reason{};
  status.message().copy(reason.data(), reason.size() - 1);
  return reason;
}

absl::Status TurnedOff() {
  return absl::UnavailableError(
      "the ring is off, by GroupOptions::device_ring or SHARDKIT_DEVICE_RING");
}

}  // namespace

// In both, there is a reason only if the tensors would have allowed a ring.
struct DevicePairs::Offer {
  bool made;
  Reason why_not;
  ExportedBlock::Name ring;
};

struct DevicePairs::Answer {
  bool accepts;
  Reason why_not;
};

DevicePairs::DevicePairs(Channel& channel, absl::Span<const int> members,
                         int rank, const GroupOptions& options)
    : channel_(channel),
      members_(members),
      rank_(rank),
      enabled_(options.device_ring),
      slot_bytes_(
          std::min(kChunksInASlot * options.chunk_bytes, kMaxSlotBytes)) {}

template <typename Visit>
void DevicePairs::ForEachFlow(const Exchange& exchange, Visit visit) const {
  const auto is_neighbour = [&](int peer) {
    return peer != rank_ && channel_.SharesMemoryWith(peer);
  };
  for (const Stage& stage : exchange.stages()) {
    for (const Stage::Outgoing& out : stage.outgoing()) {
      if (!IsLarge(out.stream) || !is_neighbour(out.peer)) continue;
      visit(Flow{out.peer, /*sends=*/true, /*reduces=*/false,
                 out.stream.on_device(), out.stream.only_device()});
    }
    for (const Stage::Incoming& in : stage.incoming()) {
      if (!IsLarge(in.stream)) continue;
      const int device = in.stream.only_device();
      const bool own_is_there =
          in.own.size() == 0 || in.own.only_device() == device;
      for (const int peer : in.team) {
        if (!is_neighbour(peer)) continue;
        visit(Flow{peer, /*sends=*/false, stage.reduction().has_value(),
                   in.stream.on_device(), own_is_there ? device : -1});
      }
    }
  }
}

// A reduction's addends must all be cut alike, and be combined in one memory.
void DevicePairs::KeepTeamsWhole(const Exchange& exchange,
                                 std::set<int>& from) const {
  const auto is_direct = [&](int peer) {
    return peer == rank_ || from.count(peer) > 0;
  };
  for (size_t before = 0; std::exchange(before, from.size()) != from.size();) {
    for (const Stage& stage : exchange.stages()) {
      for (const Stage::Incoming& in : stage.incoming()) {
        if (!IsLarge(in.stream) ||
            std::all_of(in.team.begin(), in.team.end(), is_direct)) {
          continue;
        }
        for (const int peer : in.team) {
          if (from.erase(peer) > 0)
            NoteStaged(peer, rank_, "so does another addend of its reduction");
        }
      }
    }
  }
}

DeviceRoutes DevicePairs::Propose(const Exchange& exchange) const {
  DeviceRoutes routes;
  ForEachFlow(exchange, [&](const Flow& flow) {
    if (routes.device < 0) routes.device = flow.device;
    if (flow.on_device)
      (flow.sends ? routes.to : routes.from).insert(flow.peer);
  });
  ForEachFlow(exchange, [&](const Flow& flow) {
    if (flow.device >= 0 && flow.device == routes.device) return;
    if ((flow.sends ? routes.to : routes.from).erase(flow.peer) == 0) return;
    NoteStaged(flow.sends ? rank_ : flow.peer, flow.sends ? flow.peer : rank_,
               "this rank's tensors in a call are not all on one GPU");
  });
  KeepTeamsWhole(exchange, routes.from);
  return routes;
}

template <typename Message>
void DevicePairs::SendTo(int peer, const Message& message) {
  static_assert(kCellOffset + sizeof(Message) <= kVoteOverheadBytes);
  VoteCells& cells = *channel_.VoteCellsFor(peer);
  std::memcpy(cells.Next() + kCellOffset, &message, sizeof(message));
  cells.Send();
}

template <typename Message>
absl::StatusOr<Message> DevicePairs::ReceiveFrom(int peer) {
  const std::byte* cell = nullptr;
  SHARDKIT_RETURN_IF_ERROR(channel_.VoteCellsFor(peer)->Receive(cell));
  Message message;
  std::memcpy(&message, cell + kCellOffset, sizeof(message));
  return message;
}

absl::Status DevicePairs::TakeOwnRing(int device) {
  if (!enabled_) return TurnedOff();
  SHARDKIT_ASSIGN_OR_RETURN(own_,
                            ExportedBlock::Take(device, kSlots * slot_bytes_));
  return absl::OkStatus();
}

// Not shared, but as large as a ring, so the two can take each other's blocks.
absl::Status DevicePairs::TakeSums(int device) {
  if (sums_ != nullptr) return absl::OkStatus();
  SHARDKIT_ASSIGN_OR_RETURN(
      sums_, ExportedBlock::Take(device, Accumulators::kSlots * slot_bytes_));
  return absl::OkStatus();
}

absl::Status DevicePairs::OpenRing(int peer, const ExportedBlock::Name& name,
                                   int device) {
  if (!enabled_) return TurnedOff();
  const auto [entry, is_new] = opened_.try_emplace({name.token, device});
  absl::StatusOr<Block>& ring = entry->second;
  if (is_new) ring = ExportedBlock::Open(name, device);
  if (ring.ok()) rings_[peer] = ring->get();
  return ring.status();
}

absl::StatusOr<DeviceRoutes> DevicePairs::Settle(const Exchange& exchange) {
  DeviceRoutes routes = Propose(exchange);
  std::set<int> peers;
  std::set<int> addends;
  ForEachFlow(exchange, [&](const Flow& flow) {
    peers.insert(flow.peer);
    if (flow.reduces) addends.insert(flow.peer);
  });

  const absl::Status own =
      routes.to.empty() ? absl::OkStatus() : TakeOwnRing(routes.device);
  for (const int peer : peers) {
    Offer offer{};
    if (routes.to.count(peer) > 0 && own.ok()) {
      offer = {true, {}, own_->name()};
    } else if (routes.to.erase(peer) > 0) {
      offer.why_not = ReasonOf(own);
      NoteStaged(rank_, peer, own.message());
    }
    SendTo(peer, offer);
  }

  std::map<int, absl::Status> opened;
  for (const int peer : peers) {
    SHARDKIT_ASSIGN_OR_RETURN(const auto offer, ReceiveFrom<Offer>(peer));
    if (routes.from.count(peer) == 0) continue;
    if (offer.made) {
      absl::Status& ready = opened[peer];
      ready = OpenRing(peer, offer.ring, routes.device);
      if (ready.ok() && addends.count(peer) > 0)
        ready = TakeSums(routes.device);
      if (ready.ok()) continue;
    }
    routes.from.erase(peer);
    NoteStaged(peer, rank_,
               offer.made ? opened[peer].message() : offer.why_not.data());
  }
  KeepTeamsWhole(exchange, routes.from);
  for (const int peer : peers) {
    SendTo(peer, Answer{routes.from.count(peer) > 0, ReasonOf(opened[peer])});
  }

  for (const int peer : peers) {
    SHARDKIT_ASSIGN_OR_RETURN(const auto answer, ReceiveFrom<Answer>(peer));
    if (answer.accepts) continue;
    routes.to.erase(peer);
    NoteStaged(rank_, peer, answer.why_not.data());
  }
  const std::lock_guard lock(mutex_);
  peers_served_.insert(routes.to.begin(), routes.to.end());
  peers_served_.insert(routes.from.begin(), routes.from.end());
  return routes;
}

void DevicePairs::NoteStaged(int sender, int receiver,
                             absl::string_view why) const {
  const std::lock_guard lock(mutex_);
  if (why.empty() || !note_.empty()) return;
  note_ = absl::StrCat("device data from rank ", members_[sender], " to rank ",
                       members_[receiver], " passes through the host: ", why);
}

std::set<int> DevicePairs::peers_served() const {
  const std::lock_guard lock(mutex_);
  return peers_served_;
}

std::string DevicePairs::note() const {
  const std::lock_guard lock(mutex_);
  return note_;
}

}  // namespace shardkit::internal
