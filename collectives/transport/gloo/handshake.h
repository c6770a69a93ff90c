#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_HANDSHAKE_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_HANDSHAKE_H_

#include <array>
#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "gloo/context.h"
#include "gloo/transport/unbound_buffer.h"
#include "shardkit/collectives/transport/gloo/borrowed_socket.h"

namespace shardkit::internal {

// Connects a context's pairs, and checks that each leads to the right rank of
// the right session: Gloo takes whoever calls first.
class Handshake {
 public:
  Handshake(gloo::Context& context, const std::string& session);

  // `addresses` are those of the peers' pairs, by rank. Returns the sockets, by
  // rank, once every peer has checked all of its own. It has no time limit.
  absl::StatusOr<std::vector<BorrowedSocket>> Run(
      absl::Span<const std::vector<char>> addresses);

  // The peer that Run is working on. Any thread may ask.
  int peer() const { return peer_; }

  // Closes the connections and makes Run fail, from any thread. Unless Run has
  // succeeded, this must be called before destruction.
  void Cancel();

 private:
  using Buffer = std::unique_ptr<gloo::transport::UnboundBuffer>;

  // Says who sent it, and from which end of the connection.
  struct Greeting {
    std::array<char, 64> sender{};
    std::array<char, 64> end{};
  };

  // What is exchanged with one peer.
  struct Greetings {
    Greeting ours, theirs;
    Buffer send, receive;
  };

  // These throw, as Gloo does.
  void ForEachPeer(absl::FunctionRef<void(int, Greetings&)> visit);
  void ExchangeGreetings();
  std::vector<BorrowedSocket> FindSockets();

  gloo::Context& context_;
  const std::string session_;
  std::vector<Greetings> greetings_;  // By rank.
  std::atomic<int> peer_{0};
  std::atomic<bool> cancelled_{false};
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_HANDSHAKE_H_
