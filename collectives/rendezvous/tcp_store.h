#ifndef SHARDKIT_COLLECTIVES_RENDEZVOUS_TCP_STORE_H_
#define SHARDKIT_COLLECTIVES_RENDEZVOUS_TCP_STORE_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "shardkit/collectives/rendezvous/store.h"

namespace shardkit {

// Serves a store over TCP from a thread of its own, which takes no signals.
// One process of a job runs it; every rank, that one included, is a client.
// PyTorch's TCPStore can be a client too.
//
// Nothing is authenticated or encrypted, so use it on a trusted network. It
// holds up to 256 MiB and hangs up on a client that exceeds that or sends
// nonsense. No client can hold up another.
class TcpStoreServer {
 public:
  // `host` is the name by which clients will call. For "localhost" and a
  // loopback address the server listens there alone. For any other it listens
  // on all interfaces, because a host's own name may resolve to 127.0.1.1 on
  // that host. Port 0 picks a free port.
  //
  // Returns InvalidArgument for a port outside [0, 65535], AlreadyExists if
  // the port is in use, and ResourceExhausted if there is no memory or thread.
  static absl::StatusOr<std::unique_ptr<TcpStoreServer>> Start(
      const std::string& host, int port);

  // Stops listening at once, but serves the clients it has until they have all
  // disconnected, so slower ranks can finish reading. That takes at most a
  // second, or a millisecond for each client if that is more. Destroy this
  // process's own client first. Must not run in a forked child.
  ~TcpStoreServer();

  TcpStoreServer(const TcpStoreServer&) = delete;
  TcpStoreServer& operator=(const TcpStoreServer&) = delete;

  int port() const { return port_; }

 private:
  class Loop;

  TcpStoreServer(std::unique_ptr<Loop> loop, int port);

  std::unique_ptr<Loop> loop_;
  int port_;
};

// Connects to a TcpStoreServer or to the store of torchrun 2.4 or later, trying
// until `deadline` in case the server, or its host's name, is yet to appear. A
// later call that loses the connection makes a new one within its own deadline,
// and sees the keys of whichever server then has the port.
//
// Returns InvalidArgument for a port outside [1, 65535] and for a host that is
// still unknown at the deadline, or at once if no host could have that name;
// FailedPrecondition if the port answers in another protocol, and otherwise
// DeadlineExceeded with the last obstacle. Later calls return the same errors,
// and Unavailable if the server keeps hanging up on a request, as a full one
// does. Looking up a host name can outlast a deadline.
absl::StatusOr<std::unique_ptr<Store>> ConnectTcpStore(const std::string& host,
                                                       int port,
                                                       absl::Time deadline);

}  // namespace shardkit

#endif  // SHARDKIT_COLLECTIVES_RENDEZVOUS_TCP_STORE_H_
