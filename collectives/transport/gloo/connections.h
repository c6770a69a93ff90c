#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_CONNECTIONS_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_CONNECTIONS_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "gloo/transport/unbound_buffer.h"
#include "shardkit/collectives/transport/gloo/switchboard.h"

namespace shardkit::internal {

enum class Direction : uint8_t { kSend, kReceive };
enum class Completion : uint8_t { kDone, kBroken, kInterrupted };

// One posted message. Destroying it while it is pending on an open connection
// would jam that connection, so close the connections first.
struct PostedMessage {
  // Null if the connection had already closed.
  std::unique_ptr<gloo::transport::UnboundBuffer> buffer;
  Direction direction = Direction::kSend;
};

// Messages over Gloo's pairs, with no exception but std::bad_alloc and none of
// Gloo's timeouts, one of which would close every connection. Peers are global
// ranks other than this one. Thread-safe. Threads that post must have SIGPIPE
// blocked.
class Connections {
 public:
  explicit Connections(std::unique_ptr<Switchboard> board)
      : board_(std::move(board)) {}

  int rank() const { return board_->pairs()->rank; }
  int size() const { return board_->pairs()->size; }

  Switchboard& board() const { return *board_; }
  bool IsLinked(int peer) const {
    return board_->state(peer) == Switchboard::State::kLinked;
  }

  // Messages match by peer and `tag`, of which the low 56 bits count. The peer
  // must be linked.
  PostedMessage Post(Direction direction, int peer, uint64_t tag,
                     const void* data, size_t size);

  // Waits for a message. kBroken means that the connection has closed. Gloo
  // does not report that for a message that it has begun to move, so after
  // kInterrupted ask IsOpen. A message gives kDone only once, and may in fact
  // be complete when it gives kInterrupted.
  Completion Await(const PostedMessage& operation);

  // Waits, without interruption, for a message whose bytes are known to have
  // arrived.
  static void Finish(const PostedMessage& operation);

  // Interrupts every Await that was already under way at the previous Tick.
  void Tick();

  // Once this is false, whatever has not completed with `peer` never will. It
  // is true of a peer that has not been called yet.
  bool IsOpen(int peer) const;

  // Counts the bytes that have travelled to and from `peer`, mail included.
  uint64_t Traffic(int peer) const;

  // Whether the kernel still holds bytes for some peer that it has not sent.
  bool HasUnsent() const;

  // When this returns, Gloo touches no posted memory again.
  void Close();

 private:
  struct Waiter {
    const PostedMessage* operation;
    bool seen = false;
  };

  const std::unique_ptr<Switchboard> board_;
  std::mutex mutex_;
  std::vector<Waiter*> waiters_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_CONNECTIONS_H_
