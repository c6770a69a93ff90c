#include "shardkit/collectives/transport/message_route.h"

#include <utility>

#include "shardkit/base/status_macros.h"

namespace shardkit::internal {
namespace {

Route::Traits MessageTraits(int window) {
  Route::Traits traits;
  // A message that needs no slot costs nothing to keep in flight.
  traits.in_flight = window * window;
  traits.loans = window;
  traits.moves_in_background = true;
  return traits;
}

}  // namespace

MessageRoute::MessageRoute(Channel& channel, int group_size, int window)
    : Route(MessageTraits(window)), channel_(channel), peers_(group_size) {}

bool MessageRoute::Start(Transfer& transfer) {
  const int peer = transfer.peer;
  const Stream::Message& message = transfer.message;
  if (transfer.is_send()) {
    transfer.loan = transfer.reader->Lend(*transfer.stream, message);
    if (transfer.loan == nullptr) return false;
    if (!std::exchange(peers_[peer].sent_to, true)) {
      receivers_.push_back(peer);
      receipts_.push_back(
          channel_.PostReceive(Lane::kReceipt, peer, nullptr, 0));
    }
    transfer.ticket =
        channel_.PostSend(Lane::kData, peer, transfer.loan, message.size);
    return true;
  }
  std::byte* const room = transfer.writer->Lend(*transfer.stream, message);
  if (room == nullptr) return false;
  if (!std::exchange(peers_[peer].received_from, true))
    senders_.push_back(peer);
  transfer.loan = room;
  transfer.ticket = channel_.PostReceive(Lane::kData, peer, room, message.size);
  return true;
}

bool MessageRoute::TryFinish(Transfer& transfer) {
  if (!transfer.complete) return false;
  if (transfer.is_send()) {
    transfer.reader->Reclaim(transfer.loan);
  } else {
    transfer.writer->Accept(*transfer.stream, transfer.message, transfer.loan);
  }
  return true;
}

absl::Status MessageRoute::Wait(Transfer& transfer) {
  SHARDKIT_RETURN_IF_ERROR(channel_.Wait(transfer.ticket));
  transfer.complete = true;
  return absl::OkStatus();
}

absl::Status MessageRoute::Flush() {
  for (const int peer : senders_) {
    receipts_.push_back(channel_.PostSend(Lane::kReceipt, peer, nullptr, 0));
    peers_[peer] = {};
  }
  for (const int peer : receivers_) peers_[peer] = {};
  for (const Channel::Ticket receipt : receipts_) {
    SHARDKIT_RETURN_IF_ERROR(channel_.Wait(receipt));
  }
  receivers_.clear();
  senders_.clear();
  receipts_.clear();
  return absl::OkStatus();
}

}  // namespace shardkit::internal
