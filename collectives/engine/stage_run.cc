#include "shardkit/collectives/engine/stage_run.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <tuple>
#include <vector>

#include "absl/types/span.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/engine/accumulator.h"
#include "shardkit/collectives/transport/host/local_copies.h"

namespace shardkit::internal {
namespace {

// A message's number in its stream; for a reduction the sender's team and its
// place there; and how many ranks ahead of the sender the receiver is.
using Turn = std::tuple<int64_t, int, int, int>;

struct Transfer {
  Turn turn;
  int peer = 0;
  const Stream* stream = nullptr;
  const Stage::Incoming* incoming = nullptr;  // Null for a send.
  Stream::Message message;
  // Once it is posted:
  Channel::Ticket ticket = 0;
  std::byte* slot = nullptr;  // Null if it goes straight from or into a tensor.
};

// A queue that, unlike std::deque, allocates nothing while it is unused.
class Fifo {
 public:
  bool empty() const { return first_ == items_.size(); }
  int size() const { return static_cast<int>(items_.size() - first_); }
  const Transfer* front() const { return empty() ? nullptr : &items_[first_]; }

  absl::Span<const Transfer> items() const {
    return absl::MakeConstSpan(items_).subspan(first_);
  }

  void Push(const Transfer& transfer) { items_.push_back(transfer); }

  Transfer Pop() {
    const Transfer transfer = items_[first_++];
    if (2 * first_ >= items_.size()) {
      items_.erase(items_.begin(),
                   items_.begin() + static_cast<ptrdiff_t>(first_));
      first_ = 0;
    }
    return transfer;
  }

  void SortByTurn() {
    std::sort(
        items_.begin(), items_.end(),
        [](const Transfer& a, const Transfer& b) { return a.turn < b.turn; });
  }

 private:
  std::vector<Transfer> items_;
  size_t first_ = 0;
};

// One direction of a stage. Streams take turns, a message at a time, so the
// first two queues hold the next message of each stream that is not finished.
struct Direction {
  Fifo shared;  // Through the ring.
  Fifo waiting;
  Fifo posted;
  int next_slot = 0;
  int slots_in_use = 0;
};

class StageRun {
 public:
  StageRun(Channel& channel, const StageContext& context, const Stage& stage)
      : channel_(channel),
        ring_(channel.ring()),
        context_(context),
        stage_(stage),
        staging_(stage.uses_device() ? context.staging : nullptr),
        local_(stage) {
    if (stage.reduction()) {
      accumulator_.emplace(*stage.reduction(), context.rank,
                           context.accumulator_slots, context.slot_bytes,
                           staging_);
    }
  }

  void ListTransfers(int64_t ridden_bytes, PayloadFrom payload_from) {
    const int rank = context_.rank;
    const int size = context_.size;
    if (staging_ != nullptr) staging_->BeginStage(stage_, ridden_bytes);
    for (const auto& [peer, outgoing] : stage_.outgoing()) {
      if (outgoing.stream.size() <= ridden_bytes) continue;
      Add(sends_,
          {0, outgoing.team, outgoing.position, (peer - rank + size) % size},
          peer, outgoing.stream, nullptr);
    }
    for (const auto& [leader, incoming] : stage_.incoming()) {
      const int team = accumulator_ ? leader : 0;
      for (int i = 0; i < static_cast<int>(incoming.team.size()); ++i) {
        const int peer = incoming.team[i];
        if (peer == rank) continue;
        if (incoming.stream.size() <= ridden_bytes) {
          Deliver(incoming, incoming.stream.All(), i, payload_from(peer));
        } else {
          Add(receives_, {0, team, i, (rank - peer + size) % size}, peer,
              incoming.stream, &incoming);
        }
      }
    }
    for (Direction* direction : {&sends_, &receives_}) {
      direction->shared.SortByTurn();
      direction->waiting.SortByTurn();
    }
    if (staging_ == nullptr) return;
    AnnounceSends(sends_.shared, staging_->shared_sends());
    AnnounceSends(sends_.waiting, staging_->posted_sends());
  }

  absl::Status Run() {
    constexpr int64_t kLastSliceBytes = 4 << 20;
    while (true) {
      // Receives first: a peer's send cannot start before ours is posted.
      Post(receives_, context_.receive_slots);
      Post(sends_, context_.send_slots);
      const bool sent = TrySharedSend();
      const bool received = TrySharedReceive();
      if (!sent && !received) {
        if (const Transfer* earliest = Earliest()) {
          SHARDKIT_RETURN_IF_ERROR(WaitFor(*earliest));
        } else if (!CopyLocally(kLastSliceBytes)) {
          if (staging_ != nullptr) staging_->EndStage();
          return absl::OkStatus();
        }
      }
      SHARDKIT_RETURN_IF_ERROR(channel_.NoteProgress());
    }
  }

 private:
  void Add(Direction& direction, Turn turn, int peer, const Stream& stream,
           const Stage::Incoming* incoming) const {
    const bool shared = ring_ != nullptr && ring_->Reaches(peer);
    (shared ? direction.shared : direction.waiting)
        .Push({turn, peer, &stream, incoming,
               stream.Next({}, context_.chunk_bytes)});
  }

  static void AnnounceSends(const Fifo& sends, ReadAhead& downloads) {
    for (const Transfer& send : sends.items()) {
      downloads.Announce(*send.stream, send.message);
    }
    downloads.Refill();
  }

  // Copies a slice within this rank. Returns false if none was left.
  bool CopyLocally(int64_t bytes) {
    if (staging_ != nullptr && staging_->StepCopies()) return true;
    if (local_.done()) return false;
    local_.Copy(bytes);
    return true;
  }

  // Whether a posted message travels from or into pinned memory.
  bool IsStaged(const Transfer& transfer) const {
    return transfer.stream->on_device() &&
           (transfer.incoming == nullptr || !accumulator_);
  }

  // Takes the front message, and queues the next one of its stream.
  Transfer Take(Fifo& queue) const {
    const Transfer transfer = queue.Pop();
    Transfer next = transfer;
    ++std::get<0>(next.turn);
    next.message = next.stream->Next(next.message, context_.chunk_bytes);
    if (next.message.size > 0) queue.Push(next);
    return transfer;
  }

  // Fills the window. Messages that need no slot cost nothing to keep in
  // flight, so the square of it bounds those.
  void Post(Direction& direction, std::byte* slots) {
    const int window = context_.window;
    while (!direction.waiting.empty() &&
           direction.posted.size() < window * window) {
      const Transfer& next = *direction.waiting.front();
      const bool send = next.incoming == nullptr;
      std::byte* data = !IsStaged(next) && (send || !accumulator_)
                            ? next.stream->Contiguous(next.message)
                            : nullptr;
      if (data == nullptr && direction.slots_in_use == window) return;
      Transfer transfer = Take(direction.waiting);
      if (data == nullptr) {
        data = transfer.slot = TakeSlot(direction, slots, transfer);
      }
      const int64_t size = transfer.message.size;
      transfer.ticket =
          send ? channel_.PostSend(Lane::kData, transfer.peer, data, size)
               : channel_.PostReceive(Lane::kData, transfer.peer, data, size);
      direction.posted.Push(transfer);
    }
  }

  // For a send, it holds the message.
  std::byte* TakeSlot(Direction& direction, std::byte* slots,
                      const Transfer& transfer) {
    ++direction.slots_in_use;
    const bool send = transfer.incoming == nullptr;
    if (IsStaged(transfer)) {
      return send ? staging_->posted_sends().Take(*transfer.stream,
                                                  transfer.message)
                  : staging_->posted_receives().Reserve();
    }
    std::byte* const slot = slots + direction.next_slot * context_.slot_bytes;
    direction.next_slot = (direction.next_slot + 1) % context_.window;
    if (send) transfer.stream->Pack(transfer.message, slot);
    return slot;
  }

  bool TrySharedSend() {
    std::byte* const slot = sends_.shared.empty() ? nullptr : ring_->Reserve();
    if (slot == nullptr) return false;
    const Transfer transfer = Take(sends_.shared);
    if (transfer.stream->on_device()) {
      ReadAhead& downloads = staging_->shared_sends();
      std::memcpy(slot, downloads.Take(*transfer.stream, transfer.message),
                  transfer.message.size);
      downloads.Release();
    } else {
      transfer.stream->Pack(transfer.message, slot);
    }
    ring_->Publish(transfer.peer);
    // In an all-gather the bytes that stay are those that leave, so keeping in
    // step finds them in the cache.
    if (transfer.peer == stage_.outgoing().begin()->first &&
        !local_.has_helper()) {
      local_.Copy(transfer.message.size);
    }
    return true;
  }

  bool TrySharedReceive() {
    const Transfer* next = receives_.shared.front();
    // Addends are combined in turn, whichever way they come.
    if (next == nullptr || Earlier(next, receives_.posted.front()) != next)
      return false;
    const std::byte* const data = ring_->Peek(next->peer);
    if (data == nullptr) return false;
    const Transfer transfer = Take(receives_.shared);
    Deliver(transfer, data);
    ring_->Release(transfer.peer);
    return true;
  }

  static const Transfer* Earlier(const Transfer* a, const Transfer* b) {
    return b == nullptr || (a != nullptr && a->turn <= b->turn) ? a : b;
  }

  // A send wins a tie: its peer's receive may be waiting for it.
  const Transfer* Earliest() const {
    return Earlier(Earlier(sends_.shared.front(), sends_.posted.front()),
                   Earlier(receives_.shared.front(), receives_.posted.front()));
  }

  absl::Status WaitFor(const Transfer& earliest) {
    const bool send = earliest.incoming == nullptr;
    Direction& direction = send ? sends_ : receives_;
    const bool shared = &earliest == direction.shared.front();
    // While a message travels, this thread is free to copy about as much.
    const bool copied =
        !local_.has_helper() &&
        CopyLocally(shared ? context_.chunk_bytes : earliest.message.size);
    if (shared) {
      if (copied) return absl::OkStatus();
      return send ? ring_->AwaitRoom() : ring_->AwaitMessage(earliest.peer);
    }
    SHARDKIT_RETURN_IF_ERROR(channel_.Wait(earliest.ticket));
    const Transfer transfer = direction.posted.Pop();
    if (transfer.slot == nullptr) return absl::OkStatus();
    --direction.slots_in_use;
    if (!IsStaged(transfer)) {
      if (!send) Deliver(transfer, transfer.slot);
    } else if (send) {
      staging_->posted_sends().Release();
    } else {
      staging_->posted_receives().Upload(*transfer.stream, transfer.message,
                                         transfer.slot);
    }
    return absl::OkStatus();
  }

  void Deliver(const Transfer& transfer, const std::byte* data) {
    Deliver(*transfer.incoming, transfer.message, std::get<2>(transfer.turn),
            data);
  }

  void Deliver(const Stage::Incoming& incoming, const Stream::Message& message,
               int position, const std::byte* data) {
    if (accumulator_) {
      accumulator_->Add(incoming, message, position, data);
    } else if (incoming.stream.on_device()) {
      std::byte* const slot = staging_->results().Reserve();
      std::memcpy(slot, data, message.size);
      staging_->results().Upload(incoming.stream, message, slot);
    } else {
      incoming.stream.Unpack(message, data);
    }
  }

  Channel& channel_;
  Ring* const ring_;
  const StageContext& context_;
  const Stage& stage_;
  DeviceStaging* const staging_;  // Null unless the stage uses a device.
  LocalWork local_;
  std::optional<Accumulator> accumulator_;
  Direction sends_;
  Direction receives_;
};

}  // namespace

absl::Status RunStage(Channel& channel, const StageContext& context,
                      const Stage& stage, int64_t ridden_bytes,
                      PayloadFrom payload_from) {
  StageRun run(channel, context, stage);
  run.ListTransfers(ridden_bytes, payload_from);
  return run.Run();
}

}  // namespace shardkit::internal
