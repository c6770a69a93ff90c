#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_ROUTE_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_ROUTE_H_

#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "shardkit/collectives/exchange/stream.h"
#include "shardkit/collectives/transport/tensor_access.h"

namespace shardkit::internal {

// One message on its way to or from a peer.
struct Transfer {
  int peer = 0;  // A group rank.
  const Stream* stream = nullptr;
  Stream::Message message;
  // A send has the reader, and a receive has the writer.
  StreamReader* reader = nullptr;
  StreamWriter* writer = nullptr;
  // Whether the receiver should read the sender's tensor, if the route can.
  bool single_copy = false;

  // For the route's own use, from Start onwards.
  int ticket = 0;
  const std::byte* loan = nullptr;
  bool complete = false;

  bool is_send() const { return reader != nullptr; }
};

// A way for messages to cross between two ranks. Each stream gets one when its
// call is prepared, and the engine moves data through nothing else.
//
// In each direction, the engine starts a route's transfers in an order that
// both ends know, and finishes them in that order. A route belongs to one
// group, so only one thread uses it at a time.
class Route {
 public:
  struct Traits {
    // The most transfers that may be started and unfinished, each way.
    int in_flight = 1;
    // How many of those must be able to borrow memory from their reader or
    // writer. It is 0 for a route that only calls Read and Write.
    int loans = 0;
    // Whether a started message moves while the calling thread does other work,
    // and is only seen to be complete by Wait.
    bool moves_in_background = false;
    // Whether a stream is a single message, sent before the agreement.
    bool travels_with_vote = false;
    // If not 0, messages are in a device's memory rather than the host's, and
    // are cut to this size rather than the channel's. All the addends of a
    // team must then use the route.
    int64_t device_chunk_bytes = 0;
  };

  const Traits& traits() const { return traits_; }

  // Returns false, having done nothing, if there is no room for it yet. There
  // is always room when no other transfer in its direction is unfinished.
  virtual bool Start(Transfer& /*transfer*/) { return true; }

  // Finishes the oldest transfer in its direction, unless that would block.
  virtual bool TryFinish(Transfer& transfer) = 0;

  // Blocks until TryFinish can make progress. Errors are as for Channel::Wait.
  virtual absl::Status Wait(Transfer& transfer) = 0;

  // Called at least once after a run's last transfer. When it returns, this
  // process may exit without its peers losing any data.
  virtual absl::Status Flush() { return absl::OkStatus(); }

 protected:
  explicit Route(Traits traits) : traits_(traits) {}
  ~Route() = default;

 private:
  Traits traits_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_ROUTE_H_
