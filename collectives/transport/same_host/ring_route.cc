#include "shardkit/collectives/transport/same_host/ring_route.h"

#include <algorithm>

namespace shardkit::internal {

RingRoute::RingRoute(Channel& network, absl::Span<const Neighbour> peers,
                     const Segment& own, RingShape shape)
    : Route(Traits()),
      network_(network),
      peers_(peers),
      own_(own),
      shape_(shape) {}

RingRoute::~RingRoute() { Forget(); }

bool RingRoute::IsFree(const Use& use) const {
  return use.peer < 0 || peers_[use.peer].theirs->consumed.Reached(use.count);
}

std::byte* RingRoute::Slot(const Segment& segment, int slot) const {
  return segment.data() + shape_.offset + slot * shape_.slot_bytes;
}

bool RingRoute::TryFinish(Transfer& transfer) {
  return transfer.is_send() ? TrySend(transfer) : TryReceive(transfer);
}

bool RingRoute::TrySend(const Transfer& transfer) {
  BeginUse();
  if (!IsFree(uses_[next_slot_])) return false;
  transfer.reader->Read(*transfer.stream, transfer.message,
                        Slot(own_, next_slot_));
  const Neighbour& peer = peers_[transfer.peer];
  Link& link = *peer.ours;
  link.slot_of[link.published.value() % kMaxRingSlots] = next_slot_;
  link.published.Raise(peer.theirs->asleep);
  uses_[next_slot_] = {transfer.peer, link.published.value()};
  next_slot_ = (next_slot_ + 1) % shape_.slots;
  return true;
}

bool RingRoute::TryReceive(const Transfer& transfer) {
  const Neighbour& peer = peers_[transfer.peer];
  const uint32_t next = peer.ours->consumed.value();
  if (!peer.theirs->published.Reached(next + 1)) return false;
  transfer.writer->Write(
      *transfer.stream, transfer.message,
      Slot(peer.segment, peer.theirs->slot_of[next % kMaxRingSlots]));
  peer.ours->consumed.Raise(peer.theirs->asleep);
  return true;
}

absl::Status RingRoute::Wait(Transfer& transfer) {
  if (transfer.is_send()) {
    const Use& use = uses_[next_slot_];
    if (IsFree(use)) return absl::OkStatus();
    const Neighbour& reader = peers_[use.peer];
    return reader.Await(reader.theirs->consumed, use.count, network_,
                        Lane::kData, use.peer);
  }
  const Neighbour& sender = peers_[transfer.peer];
  return sender.Await(sender.theirs->published,
                      sender.ours->consumed.value() + 1, network_, Lane::kData,
                      transfer.peer);
}

absl::Status RingRoute::Flush() {
  EndUse();
  return absl::OkStatus();
}

bool RingRoute::TryRelease() {
  if (!std::all_of(uses_.begin(), uses_.end(),
                   [&](const Use& use) { return IsFree(use); })) {
    return false;
  }
  own_.ReleasePages(shape_.offset, shape_.end());
  return true;
}

}  // namespace shardkit::internal
