#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_MAILBOX_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_MAILBOX_H_

#include <array>
#include <cstdint>
#include <list>
#include <map>

#include "absl/functional/function_ref.h"
#include "shardkit/collectives/transport/gloo/connections.h"

namespace shardkit::internal {

// A message about the job rather than its data. It has no padding.
struct Letter {
  enum Kind : uint8_t {
    kProbe,     // Has the receiver entered call `number` of `channel`?
    kReport,    // Answers a probe; `number` counts the sender's progress, and
                // `channel` is the rank that holds it up.
    kNotice,    // The sender has failed with the code `number`, and `text`.
    kQuestion,  // Question `number` about `channel`; `text` holds its words.
    kAnswer,    // To question `number`; `channel` holds it.
  };

  uint64_t channel = 0;
  uint64_t number = 0;
  uint64_t received = 0;  // The mailbox's own: letters read from the receiver.
  Kind kind = kProbe;
  bool entered = false;
  bool waiting = false;
  std::array<char, 484> text{};
  bool sealed = false;  // The mailbox's own. It must be the last byte.
};

// Sends letters to peers and collects theirs, without ever blocking. Gloo can
// only wait for a message, not poll it. So a letter counts as arrived when its
// last byte is set, and as delivered when a reply says so. Not thread-safe.
// Close the connections before destroying it.
class Mailbox {
 public:
  explicit Mailbox(Connections& connections) : connections_(connections) {}

  // Keeps the letter's memory until a letter from `peer` shows that it was
  // read. Send each peer at most one notice. It has a receive of its own there,
  // so it arrives even if that peer is not collecting. Any other letter to a
  // peer that has no link waits for one.
  void Send(int peer, const Letter& letter);

  // Hands over the letters that have arrived. `read` may call Send.
  void Collect(absl::FunctionRef<void(int peer, const Letter&)> read);

 private:
  struct Envelope {
    Letter letter;
    PostedMessage operation;
  };

  struct Peer {
    Envelope incoming;
    Envelope incoming_notice;
    Envelope outgoing_notice;
    std::list<Envelope> outgoing;
    std::list<Envelope> unposted;
    bool linked = false;
    uint64_t received = 0;
    uint64_t delivered = 0;
  };

  void AdoptNewLinks();
  void PostLetters(int rank, Peer& peer);
  void Post(Direction direction, int peer, uint64_t tag, Envelope& envelope);

  Connections& connections_;
  std::map<int, Peer> peers_;  // Those with a link or a letter.
  int links_ = 0;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_MAILBOX_H_
