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

void Mailbox::AdoptNewLinks() {
  const Switchboard& board = connections_.board();
  for (; links_ < board.num_links(); ++links_) {
    const int rank = board.linked_peer(links_);
    Peer& peer = peers_[rank];
    Post(Direction::kReceive, rank, kMailTag, peer.incoming);
    Post(Direction::kReceive, rank, kNoticeTag, peer.incoming_notice);
    peer.linked = true;
  }
}

void Mailbox::PostLetters(int rank, Peer& peer) {
  if (!peer.linked) return connections_.board().Dial(rank);
  while (!peer.unposted.empty()) {
    peer.outgoing.splice(peer.outgoing.end(), peer.unposted,
                         peer.unposted.begin());
    peer.outgoing.back().letter.received = peer.received;
    Post(Direction::kSend, rank, kMailTag, peer.outgoing.back());
  }
}

void Mailbox::Send(int peer, const Letter& letter) {
  if (letter.kind == Letter::kNotice) {
    peers_[peer].outgoing_notice.letter = letter;
    Post(Direction::kSend, peer, kNoticeTag, peers_[peer].outgoing_notice);
    return;
  }
  peers_[peer].unposted.push_back({letter, {}});
  PostLetters(peer, peers_[peer]);
}

void Mailbox::Collect(absl::FunctionRef<void(int, const Letter&)> read) {
  AdoptNewLinks();
  for (auto& [rank, peer] : peers_) {
    PostLetters(rank, peer);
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
