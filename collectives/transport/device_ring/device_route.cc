#include "shardkit/collectives/transport/device_ring/device_route.h"

#include <chrono>

#include "shardkit/base/spin.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/transport/same_host/link.h"

namespace shardkit::internal {
namespace {

Route::Traits DeviceTraits(const DevicePairs& pairs) {
  Route::Traits traits;
  traits.in_flight = DevicePairs::kSlots;
  traits.device_chunk_bytes = pairs.slot_bytes();
  return traits;
}

}  // namespace

DeviceRoute::DeviceRoute(Channel& channel, const DevicePairs& pairs)
    : Route(DeviceTraits(pairs)), channel_(channel), pairs_(pairs) {}

void DeviceRoute::BeginRun(CopyQueue& queue) {
  queue_ = &queue;
  sends_ = {};
  receives_ = {};
  uses_ = {};
  next_slot_ = 0;
}

bool DeviceRoute::Start(Transfer& transfer) {
  (transfer.is_send() ? sends_ : receives_).started.push_back({transfer});
  return true;
}

const Neighbour& DeviceRoute::NeighbourOf(const Started& started) const {
  return *channel_.NeighbourAt(started.transfer.peer);
}

// How many messages of the next transfer's peer are in the queue before it.
uint32_t DeviceRoute::CountAhead(const Direction& direction) const {
  const int peer = direction.started[direction.launched].transfer.peer;
  uint32_t count = 0;
  for (size_t i = direction.signalled; i < direction.launched; ++i) {
    if (direction.started[i].transfer.peer == peer) ++count;
  }
  return count;
}

bool DeviceRoute::IsFree(const SlotUse& use) const {
  return use.peer < 0 ||
         channel_.NeighbourAt(use.peer)->theirs->consumed.Reached(use.count);
}

absl::Status DeviceRoute::AwaitFree(const SlotUse& use) const {
  if (use.peer < 0) return absl::OkStatus();
  return channel_.NeighbourAt(use.peer)->AwaitConsumed(use, channel_);
}

bool DeviceRoute::AdvanceSends() {
  const size_t before = sends_.launched + sends_.signalled;
  for (; sends_.launched < sends_.started.size() && IsFree(uses_[next_slot_]);
       ++sends_.launched) {
    Started& send = sends_.started[sends_.launched];
    const Transfer& transfer = send.transfer;
    send.slot = next_slot_;
    next_slot_ = (next_slot_ + 1) % DevicePairs::kSlots;
    uses_[send.slot] = {
        transfer.peer,
        NeighbourOf(send).ours->published.value() + CountAhead(sends_) + 1};
    transfer.reader->Read(*transfer.stream, transfer.message,
                          pairs_.own_ring() + send.slot * pairs_.slot_bytes());
    send.done = queue_->Mark();
  }
  for (;
       sends_.busy() && queue_->Reached(sends_.started[sends_.signalled].done);
       ++sends_.signalled) {
    const Started& send = sends_.started[sends_.signalled];
    NeighbourOf(send).Publish({/*address=*/0, send.slot});
  }
  return sends_.launched + sends_.signalled != before;
}

bool DeviceRoute::AdvanceReceives() {
  const size_t before = receives_.launched + receives_.signalled;
  for (; receives_.launched < receives_.started.size(); ++receives_.launched) {
    Started& receive = receives_.started[receives_.launched];
    const Transfer& transfer = receive.transfer;
    const Neighbour& peer = NeighbourOf(receive);
    const uint32_t number = peer.ours->consumed.value() + CountAhead(receives_);
    if (!peer.theirs->published.Reached(number + 1)) break;
    const int64_t slot = peer.theirs->messages[number % kMaxMessages].slot;
    transfer.writer->Write(
        *transfer.stream, transfer.message,
        pairs_.RingOf(transfer.peer) + slot * pairs_.slot_bytes());
    receive.done = queue_->Mark();
  }
  for (; receives_.busy() &&
         queue_->Reached(receives_.started[receives_.signalled].done);
       ++receives_.signalled) {
    const Neighbour& peer = NeighbourOf(receives_.started[receives_.signalled]);
    peer.ours->consumed.Raise(peer.theirs->asleep);
  }
  return receives_.launched + receives_.signalled != before;
}

bool DeviceRoute::Advance() {
  const bool sent = AdvanceSends();
  return AdvanceReceives() || sent;
}

bool DeviceRoute::TryFinish(Transfer& transfer) {
  Direction& direction = transfer.is_send() ? sends_ : receives_;
  if (direction.signalled == 0) Advance();
  if (direction.signalled == 0) return false;
  direction.started.pop_front();
  --direction.launched;
  --direction.signalled;
  return true;
}

absl::Status DeviceRoute::Wait(Transfer& transfer) {
  const Direction& direction = transfer.is_send() ? sends_ : receives_;
  // Later messages are launched and signalled meanwhile, so that a turn on a
  // shared GPU finds as much work as it can.
  if (direction.signalled > 0 ||
      SpinUntil([&] { return Advance(); }, std::chrono::microseconds(500))) {
    return absl::OkStatus();
  }
  for (const Direction* either : {&sends_, &receives_}) {
    if (!either->busy()) continue;
    queue_->Wait(either->started[either->signalled].done);
    Advance();
    return absl::OkStatus();
  }
  if (transfer.is_send()) return AwaitFree(uses_[next_slot_]);
  return channel_.NeighbourAt(transfer.peer)
      ->AwaitMessage(channel_, transfer.peer);
}

absl::Status DeviceRoute::Flush() {
  for (const SlotUse& use : uses_) SHARDKIT_RETURN_IF_ERROR(AwaitFree(use));
  return absl::OkStatus();
}

}  // namespace shardkit::internal
