#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdint>
#include <memory>
#include <new>
#include <optional>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/memory/memory.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/backoff.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/signals_blocked.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/rendezvous/address.h"
#include "shardkit/collectives/rendezvous/borrowed_socket.h"
#include "shardkit/collectives/rendezvous/socket.h"
#include "shardkit/collectives/rendezvous/store_service.h"
#include "shardkit/collectives/rendezvous/tcp_store.h"

namespace shardkit {
namespace {

using internal::Descriptor;
using Clock = std::chrono::steady_clock;

constexpr size_t kTableBytes = size_t{256} << 20;

// Bounds the unfinished requests and unread replies of all clients together.
constexpr size_t kBufferBytes = size_t{256} << 20;

// A stranger is a connection that has not yet sent kValidate. Beyond this many
// the oldest is closed, so that port scanners and the like cannot use up the
// process's descriptors. A real client that is closed so connects again.
constexpr int kMaxStrangers = 64;

// How long a server that is stopping still serves the clients that it has. The
// more there are, the longer each sleeps between its polls.
Clock::duration LingerFor(size_t clients) {
  const absl::Duration pause =
      internal::Backoff::LongestPause(static_cast<int>(clients));
  return absl::ToChronoMilliseconds(std::max(absl::Seconds(1), 2 * pause));
}

// How often the loop wakes while it lingers or has no descriptor to spare.
constexpr int kTickMilliseconds = 20;

struct Client {
  size_t BufferedBytes() const {
    return input.size() + output.size() + session.awaited_bytes;
  }

  Descriptor socket;
  internal::StoreService::Session session;
  std::string input;
  std::string output;
  size_t output_sent = 0;
};

bool IsStranger(const Client& client) {
  return client.socket.valid() && !client.session.validated;
}

// Hangs up, and returns the bytes that this frees.
size_t Drop(Client& client) {
  return std::exchange(client, Client()).BufferedBytes();
}

bool ShouldTryLater() { return errno == EAGAIN || errno == EINTR; }

// Returns false if the client is gone.
bool Receive(Client& client) {
  char buffer[65536];
  const ssize_t count = recv(client.socket.get(), buffer, sizeof(buffer), 0);
  if (count <= 0) return count < 0 && ShouldTryLater();
  client.input.append(buffer, count);
  return true;
}

// Sends what the socket will take. Returns false if the client is gone.
bool Flush(Client& client) {
  while (client.output_sent < client.output.size()) {
    const ssize_t count =
        send(client.socket.get(), client.output.data() + client.output_sent,
             client.output.size() - client.output_sent, MSG_NOSIGNAL);
    if (count < 0) return ShouldTryLater();
    client.output_sent += count;
  }
  std::string().swap(client.output);
  client.output_sent = 0;
  return true;
}

absl::StatusOr<Descriptor> ListenOn(const std::string& numeric, int port) {
  SHARDKIT_ASSIGN_OR_RETURN(
      const std::vector<internal::SocketAddress> addresses,
      internal::ResolveHost(numeric, port));
  const internal::SocketAddress& address = addresses.front();
  Descriptor socket = internal::NewSocket(address.family());
  if (!socket.valid()) return absl::ErrnoToStatus(errno, "no socket");
  const int on = 1;
  const int off = 0;
  setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  if (address.family() == AF_INET6) {
    setsockopt(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof(off));
  }
  if (bind(socket.get(), address.get(), address.size) == 0 &&
      listen(socket.get(), SOMAXCONN) == 0) {
    return socket;
  }
  if (errno != EADDRINUSE) return absl::ErrnoToStatus(errno, "cannot listen");
  return absl::AlreadyExistsError(
      "the port is in use; choose another, or stop the job that has it");
}

absl::StatusOr<Descriptor> Listen(const std::string& host, int port) {
  if (host == "localhost") return ListenOn("127.0.0.1", port);
  if (internal::IsLoopback(host)) return ListenOn(host, port);
  absl::StatusOr<Descriptor> both_families = ListenOn("::", port);
  if (both_families.ok() || absl::IsAlreadyExists(both_families.status())) {
    return both_families;
  }
  return ListenOn("0.0.0.0", port);
}

}  // namespace

// The server's thread and everything that it owns.
class TcpStoreServer::Loop {
 public:
  explicit Loop(Descriptor listener) : listener_(std::move(listener)) {}

  ~Loop() {
    if (!thread_.has_value()) return;
    eventfd_write(stop_.get(), 1);
    pthread_join(*thread_, nullptr);
  }

  absl::Status Start() {
    stop_.Reset(eventfd(0, EFD_CLOEXEC));
    if (!stop_.valid()) return absl::ErrnoToStatus(errno, "no eventfd");
    const internal::AllSignalsBlocked inherited_by_the_thread;
    pthread_t thread;
    const int error = pthread_create(&thread, nullptr, &Main, this);
    if (error != 0) {
      return absl::ResourceExhaustedError(
          "cannot start a thread: " + std::generic_category().message(error));
    }
    thread_ = thread;
    return absl::OkStatus();
  }

 private:
  static void* Main(void* self) {
    Loop& loop = *static_cast<Loop*>(self);
    while (!loop.Finished()) {
      try {
        loop.Step();
      } catch (const std::bad_alloc&) {
        // Clients reconnect and repeat their requests.
        loop.clients_.clear();
        absl::SleepFor(absl::Milliseconds(kTickMilliseconds));
      }
    }
    return nullptr;
  }

  bool stopping() const { return !listener_.valid(); }

  bool Finished() const {
    return stopping() && (clients_.empty() || Clock::now() >= linger_end_);
  }

  void Step() {
    // poll() skips negative descriptors.
    std::vector<pollfd> events = {
        {stopping() ? -1 : stop_.get(), POLLIN, 0},
        {accept_failed_ ? -1 : listener_.get(), POLLIN, 0}};
    size_t buffered = 0;
    for (const Client& client : clients_) {
      const int16_t wanted = client.output.empty() ? POLLIN : POLLOUT;
      events.push_back({client.socket.get(), wanted, 0});
      buffered += client.BufferedBytes();
    }
    const int timeout = stopping() || accept_failed_ ? kTickMilliseconds : -1;
    accept_failed_ = false;
    if (poll(events.data(), events.size(), timeout) < 0) {
      // The descriptor limit may have been lowered below what we hold.
      if (errno == EINVAL && !clients_.empty()) clients_.pop_back();
      absl::SleepFor(absl::Milliseconds(kTickMilliseconds));
      return;
    }

    for (size_t i = 0; i < clients_.size(); ++i) {
      if (events[i + 2].revents == 0) continue;
      Client& client = clients_[i];
      buffered -= client.BufferedBytes();
      if (!Serve(client)) Drop(client);
      buffered += client.BufferedBytes();
      WakeWaitingClients(buffered);
      while (buffered > kBufferBytes) buffered -= DropLargestClient();
    }
    if (events[0].revents != 0) {
      BeginStopping();
    } else if (events[1].revents != 0) {
      Accept();
    }
    clients_.erase(
        std::remove_if(clients_.begin(), clients_.end(),
                       [](const Client& c) { return !c.socket.valid(); }),
        clients_.end());
  }

  // Returns false to hang up. A client's next request waits until it has taken
  // the last reply, so one that never reads costs a single reply's memory.
  bool Serve(Client& client) {
    if (!client.socket.valid()) return false;
    if (!(client.output.empty() ? Receive(client) : Flush(client))) {
      return false;
    }
    absl::string_view rest = client.input;
    while (client.output.empty()) {
      const std::optional<size_t> used =
          service_.Handle(rest, client.session, client.output);
      if (!used.has_value() || !Flush(client)) return false;
      if (*used == 0) break;
      rest.remove_prefix(*used);
    }
    if (rest.size() < client.input.size()) std::string(rest).swap(client.input);
    return true;
  }

  // Answers the waits that recent requests have ended, and keeps `buffered` up
  // to date. The next step sends those answers.
  void WakeWaitingClients(size_t& buffered) {
    for (const auto& [key, only_one] : service_.TakeArrivals()) {
      for (Client& client : clients_) {
        if (client.session.awaited.empty()) continue;
        buffered -= client.BufferedBytes();
        const bool woken =
            internal::StoreService::Wake(key, client.session, client.output);
        buffered += client.BufferedBytes();
        if (woken && only_one) break;
      }
    }
  }

  // Returns the bytes that this frees.
  size_t DropLargestClient() {
    Client& largest = *std::max_element(
        clients_.begin(), clients_.end(), [](const Client& a, const Client& b) {
          return a.BufferedBytes() < b.BufferedBytes();
        });
    return Drop(largest);
  }

  void DropOldestStranger() {
    const auto oldest =
        std::find_if(clients_.begin(), clients_.end(), IsStranger);
    if (oldest != clients_.end()) Drop(*oldest);
  }

  void Accept() {
    Client client;
    client.socket.Reset(accept4(listener_.get(), nullptr, nullptr,
                                SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!client.socket.valid()) {
      // The caller stays queued, so polling again at once would spin.
      accept_failed_ = true;
      if (errno == EMFILE || errno == ENFILE) DropOldestStranger();
      return;
    }
    if (std::count_if(clients_.begin(), clients_.end(), IsStranger) >=
        kMaxStrangers) {
      DropOldestStranger();
    }
    clients_.push_back(std::move(client));
  }

  void BeginStopping() {
    // Closing alone would leave the port open if a forked child shares it.
    shutdown(listener_.get(), SHUT_RDWR);
    listener_.Reset();
    linger_end_ = Clock::now() + LingerFor(clients_.size());
    for (Client& client : clients_) {
      if (IsStranger(client)) Drop(client);
    }
  }

  Descriptor listener_;
  Descriptor stop_;
  std::optional<pthread_t> thread_;
  internal::StoreService service_{kTableBytes};
  std::vector<Client> clients_;  // Oldest first.
  bool accept_failed_ = false;
  Clock::time_point linger_end_;
};

absl::StatusOr<std::unique_ptr<TcpStoreServer>> TcpStoreServer::Start(
    const std::string& host, int port) try {
  if (port < 0 || port > UINT16_MAX) {
    return internal::Invalid("TCP store port is ", port,
                             "; expected 0 to 65535");
  }
  const std::string context =
      absl::StrCat("cannot serve a TCP store on port ", port);
  absl::StatusOr<Descriptor> listener = Listen(host, port);
  if (!listener.ok()) return internal::Annotate(listener.status(), context);
  // A forked child must not keep the port from this process's successor.
  internal::KeepFromChildren(listener->get());
  const int bound_port = internal::BoundAddress(*listener).Port();
  auto loop = std::make_unique<Loop>(*std::move(listener));
  SHARDKIT_RETURN_IF_ERROR(internal::Annotate(loop->Start(), context));
  return absl::WrapUnique(new TcpStoreServer(std::move(loop), bound_port));
} catch (const std::bad_alloc&) {
  return internal::OutOfMemory();
}

TcpStoreServer::TcpStoreServer(std::unique_ptr<Loop> loop, int port)
    : loop_(std::move(loop)), port_(port) {}

TcpStoreServer::~TcpStoreServer() = default;

}  // namespace shardkit
