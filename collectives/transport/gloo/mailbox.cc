#include "shardkit/collectives/transport/gloo/mailbox.h"

#include <cstddef>

namespace shardkit::internal {
namespace {

// A channel's tags end in the two bits of a lane, and no lane has both set.
constexpr uint64_t kMailTag = 0b011;
constexpr uint64_t kNoticeTag = 0b111;

static_assert(offsetof(Letter, sealed) + 1 == sizeof(Letter));

// The kernel may be writing the letter. This is only a hint: nothing else is
// read until Gloo has reported the message complete.
__attribute__((no_sanitize("thread"), noinline)) bool LooksSealed(
    const Letter& letter) {
  return *static_cast<const volatile bool*>(&letter.sealed);
}

}  // namespace

Mailbox::Mailbox(Connections& connections)
    : connections_(connections), peers_(connections.size()) {
  for (int peer = 0; peer < connections.size(); ++peer) {
    if (peer == connections.rank()) continue;
    Post(Direction::kReceive, peer, kMailTag, peers_[peer].incoming);
    Post(Direction::kReceive, peer, kNoticeTag, peers_[peer].incoming_notice);
  }
}

void Mailbox::Send(int peer, const Letter& letter) {
  if (letter.kind == Letter::kNotice) {
    peers_[peer].outgoing_notice.letter = letter;
    Post(Direction::kSend, peer, kNoticeTag, peers_[peer].outgoing_notice);
    return;
  }
  Envelope& envelope = peers_[peer].outgoing.emplace_back(Envelope{letter, {}});
  envelope.letter.received = peers_[peer].received;
  Post(Direction::kSend, peer, kMailTag, envelope);
}

void Mailbox::Collect(absl::FunctionRef<void(int, const Letter&)> read) {
  for (int rank = 0; rank < connections_.size(); ++rank) {
    Peer& peer = peers_[rank];
    if (Envelope& notice = peer.incoming_notice; LooksSealed(notice.letter)) {
      Connections::Finish(notice.operation);
      notice.letter.sealed = false;
      read(rank, notice.letter);
    }
    if (!LooksSealed(peer.incoming.letter)) continue;
    Connections::Finish(peer.incoming.operation);
    const Letter letter = peer.incoming.letter;
    ++peer.received;
    Post(Direction::kReceive, rank, kMailTag, peer.incoming);
    for (; peer.delivered < letter.received; ++peer.delivered) {
      Connections::Finish(peer.outgoing.front().operation);
      peer.outgoing.pop_front();
    }
    read(rank, letter);
  }
}

void Mailbox::Post(Direction direction, int peer, uint64_t tag,
                   Envelope& envelope) {
  envelope.letter.sealed = direction == Direction::kSend;
  envelope.operation =
      connections_.Post(direction, peer, tag, &envelope.letter, sizeof(Letter));
}

}  // namespace shardkit::internal
