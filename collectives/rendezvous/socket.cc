#include "shardkit/collectives/rendezvous/socket.h"

#include <linux/tcp.h>
#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <string>
#include <system_error>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"

namespace shardkit::internal {
namespace {

absl::Status Unavailable(int error) {
  return absl::UnavailableError(std::generic_category().message(error));
}

absl::Status WaitFor(const Descriptor& socket, int16_t events,
                     absl::Time deadline) {
  while (true) {
    const absl::Duration left = deadline - absl::Now();
    const timespec timeout = absl::ToTimespec(
        std::clamp(left, absl::ZeroDuration(), absl::Hours(1)));
    pollfd entry = {socket.get(), events, 0};
    const int ready = ppoll(&entry, 1, &timeout, nullptr);
    if (ready > 0) return absl::OkStatus();
    if (ready < 0 && errno != EINTR) return Unavailable(errno);
    if (left <= absl::ZeroDuration()) {
      return absl::DeadlineExceededError("no answer");
    }
  }
}

// A socket that calls a local port where nothing listens yet can be given that
// very port as its own, and then connects to itself.
bool IsConnectedToItself(const Descriptor& socket, const SocketAddress& peer) {
  const SocketAddress local = BoundAddress(socket);
  return local.Port() == peer.Port() &&
         local.NumericHost() == peer.NumericHost();
}

}  // namespace

int SocketAddress::Port() const {
  static_assert(offsetof(sockaddr_in, sin_port) ==
                offsetof(sockaddr_in6, sin6_port));
  sockaddr_in address;
  std::memcpy(&address, &storage, sizeof(address));
  return ntohs(address.sin_port);
}

std::string SocketAddress::NumericHost() const {
  char host[NI_MAXHOST];
  const int error =
      getnameinfo(get(), size, host, sizeof(host), nullptr, 0, NI_NUMERICHOST);
  return error == 0 ? host : "";
}

SocketAddress CopySocketAddress(const sockaddr& address) {
  SocketAddress copy;
  copy.size =
      address.sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  std::memcpy(&copy.storage, &address, copy.size);
  return copy;
}

SocketAddress BoundAddress(const Descriptor& socket) {
  SocketAddress address;
  address.size = sizeof(address.storage);
  getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address.storage),
              &address.size);
  return address;
}

absl::StatusOr<std::vector<SocketAddress>> ResolveHost(const std::string& host,
                                                       int port) {
  addrinfo hints = {};
  hints.ai_socktype = SOCK_STREAM;
  hints.ai_flags = AI_NUMERICSERV;
  addrinfo* list = nullptr;
  const int error =
      getaddrinfo(host.c_str(), absl::StrCat(port).c_str(), &hints, &list);
  if (error == EAI_MEMORY) return OutOfMemory();
  if (error != 0) {
    const std::string reason = error == EAI_SYSTEM
                                   ? std::generic_category().message(errno)
                                   : gai_strerror(error);
    return absl::Status(
        error == EAI_AGAIN || error == EAI_SYSTEM
            ? absl::StatusCode::kUnavailable
            : absl::StatusCode::kInvalidArgument,
        absl::StrCat("cannot resolve host name '", host, "': ", reason));
  }
  const absl::Cleanup free_list = [list] { freeaddrinfo(list); };
  std::vector<SocketAddress> addresses;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const addrinfo* entry = list; entry != nullptr;
         entry = entry->ai_next) {
      if (entry->ai_family == family) {
        addresses.push_back(CopySocketAddress(*entry->ai_addr));
      }
    }
  }
  return addresses;
}

Descriptor NewSocket(int family) {
  Descriptor result(
      socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (result.valid()) {
    // Accepted sockets inherit this from their listener.
    const int on = 1;
    setsockopt(result.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  }
  return result;
}

absl::StatusOr<Descriptor> ConnectSocket(const SocketAddress& address,
                                         absl::Time deadline) {
  Descriptor socket = NewSocket(address.family());
  if (!socket.valid()) {
    if (errno != EMFILE) return Unavailable(errno);
    return absl::ResourceExhaustedError(
        "too many open files; raise the limit (ulimit -n)");
  }
  if (connect(socket.get(), address.get(), address.size) != 0) {
    if (errno != EINPROGRESS) return Unavailable(errno);
    SHARDKIT_RETURN_IF_ERROR(WaitFor(socket, POLLOUT, deadline));
    int error = 0;
    socklen_t size = sizeof(error);
    getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &size);
    if (error != 0) return Unavailable(error);
  }
  if (IsConnectedToItself(socket, address)) {
    // A reset frees the port at once for the server that is yet to start.
    const linger reset = {1, 0};
    setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
    return Unavailable(ECONNREFUSED);
  }
  return socket;
}

absl::Status SendAll(const Descriptor& socket, absl::string_view bytes,
                     absl::Time deadline) {
  while (!bytes.empty()) {
    const ssize_t count =
        send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count >= 0) {
      bytes.remove_prefix(count);
    } else if (errno == EAGAIN || errno == EINTR) {
      SHARDKIT_RETURN_IF_ERROR(WaitFor(socket, POLLOUT, deadline));
    } else {
      return Unavailable(errno);
    }
  }
  return absl::OkStatus();
}

absl::Status ReceiveAll(const Descriptor& socket, void* bytes, size_t size,
                        absl::Time deadline) {
  for (size_t done = 0; done < size;) {
    const ssize_t count =
        recv(socket.get(), static_cast<char*>(bytes) + done, size - done, 0);
    if (count > 0) {
      done += count;
    } else if (count == 0) {
      return absl::UnavailableError("the connection was closed");
    } else if (errno == EAGAIN || errno == EINTR) {
      SHARDKIT_RETURN_IF_ERROR(WaitFor(socket, POLLIN, deadline));
    } else {
      return Unavailable(errno);
    }
  }
  return absl::OkStatus();
}

}  // namespace shardkit::internal
