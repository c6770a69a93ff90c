#include "shardkit/collectives/transport/same_host/ring_route.h"

#include <algorithm>
#include <cstring>

#include "shardkit/collectives/transport/same_host/pull.h"

namespace shardkit::internal {
namespace {

// A pull is a system call, which no shorter message repays.
constexpr int64_t kMinOfferBytes = 32 << 10;

Route::Traits RingTraits(const RingShape& shape) {
  Route::Traits traits;
  traits.in_flight = shape.slots;
  return traits;
}

// No access to memory crosses this. ThreadSanitizer rejects the standard fence.
void FullFence() { __sync_synchronize(); }

}  // namespace

RingRoute::RingRoute(Channel& network, absl::Span<const Neighbour> peers,
                     const Segment& own, RingShape shape)
    : Route(RingTraits(shape)),
      network_(network),
      peers_(peers),
      own_(own),
      shape_(shape) {}

RingRoute::~RingRoute() { Forget(); }

bool RingRoute::IsFree(const SlotUse& use) const {
  return use.peer < 0 || peers_[use.peer].theirs->consumed.Reached(use.count);
}

std::byte* RingRoute::Slot(const Segment& segment, int slot) const {
  return segment.data() + shape_.offset + slot * shape_.slot_bytes;
}

int RingRoute::TakeSlot() {
  const int slot = next_slot_;
  next_slot_ = slot + 1 == shape_.slots ? 0 : slot + 1;
  return slot;
}

void RingRoute::Publish(const Transfer& transfer, int slot,
                        const std::byte* offered) {
  const Neighbour& peer = peers_[transfer.peer];
  peer.Publish({reinterpret_cast<uintptr_t>(offered), slot});
  uses_[slot] = {transfer.peer, peer.ours->published.value()};
}

void RingRoute::PackAndPublish(const Transfer& transfer, int slot) {
  transfer.reader->Read(*transfer.stream, transfer.message, Slot(own_, slot));
  Publish(transfer, slot, /*offered=*/nullptr);
}

bool RingRoute::Start(Transfer& transfer) {
  if (!transfer.is_send()) return true;
  if (packing_) return false;
  BeginUse();
  if (TryOffer(transfer)) return true;
  packing_ = open_offers_ == 0;
  return packing_;
}

// An offer keeps its address in `loan`, and its slot in `ticket`.
bool RingRoute::TryOffer(Transfer& transfer) {
  if (!transfer.single_copy || transfer.message.size < kMinOfferBytes ||
      transfer.stream->on_device() ||
      peers_[transfer.peer].theirs->refusal.load() != 0 ||
      !IsFree(uses_[next_slot_])) {
    return false;
  }
  transfer.loan = transfer.stream->Contiguous(transfer.message);
  if (transfer.loan == nullptr) return false;
  transfer.ticket = TakeSlot();
  Publish(transfer, transfer.ticket, transfer.loan);
  ++open_offers_;
  return true;
}

bool RingRoute::TryFinish(Transfer& transfer) {
  if (!transfer.is_send()) return TryReceive(transfer);
  return packing_ ? TrySend(transfer) : TryFinishOffer(transfer);
}

bool RingRoute::TrySend(const Transfer& transfer) {
  if (!IsFree(uses_[next_slot_])) return false;
  PackAndPublish(transfer, TakeSlot());
  packing_ = false;
  return true;
}

// No later send has taken the offer's slot, since no more are in flight than
// there are slots.
bool RingRoute::TryFinishOffer(const Transfer& transfer) {
  const SlotUse& use = uses_[transfer.ticket];
  if (!IsFree(use)) return false;
  const uint64_t refusal = peers_[transfer.peer].theirs->refusal.load();
  if (refusal != 0 &&
      Counter::Covers(use.count - 1, static_cast<uint32_t>(refusal))) {
    PackAndPublish(transfer, transfer.ticket);
  }
  --open_offers_;
  return true;
}

bool RingRoute::TryReceive(Transfer& transfer) {
  const Neighbour& peer = peers_[transfer.peer];
  const uint32_t next = peer.ours->consumed.value();
  if (!peer.theirs->published.Reached(next + 1)) return false;
  const auto [address, slot] = peer.theirs->messages[next % kMaxMessages];
  const std::byte* const packed = Slot(peer.segment, static_cast<int>(slot));
  bool received = true;
  if (address != 0) {
    received = TakeOffer(transfer, address);
  } else if (transfer.loan == nullptr) {
    transfer.writer->Write(*transfer.stream, transfer.message, packed);
  } else {
    // The writer lent this for a pull that failed.
    std::memcpy(const_cast<std::byte*>(transfer.loan), packed,
                transfer.message.size);
    transfer.writer->Accept(*transfer.stream, transfer.message, transfer.loan);
  }
  peer.ours->consumed.Raise(peer.theirs->asleep);
  return received;
}

bool RingRoute::TakeOffer(Transfer& transfer, uint64_t address) {
  const Neighbour& peer = peers_[transfer.peer];
  if (peer.ours->refusal.load() != 0) return false;
  const Stream::Message& message = transfer.message;
  std::byte* const loan = transfer.writer->Lend(*transfer.stream, message);
  transfer.loan = loan;
  if (loan == nullptr) BeginUse();
  std::byte* const room = loan != nullptr ? loan : Slot(own_, shape_.slots);
  const bool pulled = Pull(peer.theirs->mark, address, message.size, room);
  // If the offer still stands after the pull, the bytes had not been reused. If
  // not, the sender's failure will end our wait for it to pack them.
  FullFence();
  if (!pulled || peer.theirs->withdrawn.load() != 0) {
    peer.ours->refusal.store(uint64_t{1} << 32 | peer.ours->consumed.value());
    return false;
  }
  if (loan != nullptr) {
    transfer.writer->Accept(*transfer.stream, message, loan);
  } else {
    transfer.writer->Write(*transfer.stream, message, room);
  }
  return true;
}

void RingRoute::WithdrawOffers() {
  if (open_offers_ == 0) return;
  for (const Neighbour& peer : peers_) {
    if (peer.ours != nullptr) peer.ours->withdrawn.store(1);
  }
  FullFence();
}

absl::Status RingRoute::Wait(Transfer& transfer) {
  if (transfer.is_send()) {
    const SlotUse& use = uses_[packing_ ? next_slot_ : transfer.ticket];
    if (IsFree(use)) return absl::OkStatus();
    return peers_[use.peer].AwaitConsumed(use, network_);
  }
  return peers_[transfer.peer].AwaitMessage(network_, transfer.peer);
}

absl::Status RingRoute::Flush() {
  EndUse();
  return absl::OkStatus();
}

bool RingRoute::TryRelease() {
  if (!std::all_of(uses_.begin(), uses_.end(),
                   [&](const SlotUse& use) { return IsFree(use); })) {
    return false;
  }
  own_.ReleasePages(shape_.offset, shape_.end());
  return true;
}

}  // namespace shardkit::internal
