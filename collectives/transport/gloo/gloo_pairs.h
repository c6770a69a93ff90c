#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_GLOO_PAIRS_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_GLOO_PAIRS_H_

#include <memory>
#include <string>

#include "gloo/context.h"
#include "shardkit/base/descriptor.h"
#include "shardkit/collectives/rendezvous/borrowed_socket.h"

namespace shardkit::internal {

// A Gloo context whose pairs (its connections, one for each peer) are made one
// at a time, from sockets that we have connected. Gloo's own way connects all
// of them at once, needs a port for each in its older versions, cannot be
// interrupted, and takes whoever calls first for the peer.
//
// Both methods throw, as Gloo does.
class GlooPairs final : public gloo::Context {
 public:
  GlooPairs(int rank, int size, const std::string& address);

  // Call this once for a peer, before any message is posted for it.
  BorrowedSocket Adopt(int peer, Descriptor socket);
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_GLOO_PAIRS_H_
