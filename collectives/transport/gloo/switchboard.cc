#include "shardkit/collectives/transport/gloo/switchboard.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <exception>
#include <new>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/signals_blocked.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/rendezvous/address.h"

namespace shardkit::internal {
namespace {

// Callers that have yet to say who they are. The oldest makes room, and calls
// again if it is a rank.
constexpr int kMaxStrangers = 128;

absl::Span<uint8_t> HostBytes(SocketAddress& address) {
  void* const any = &address.storage;
  if (address.family() == AF_INET) {
    return {
        reinterpret_cast<uint8_t*>(&static_cast<sockaddr_in*>(any)->sin_addr),
        4};
  }
  return {static_cast<sockaddr_in6*>(any)->sin6_addr.s6_addr, 16};
}

// Both families have it in the same place.
uint16_t& PortBytes(SocketAddress& address) {
  return reinterpret_cast<sockaddr_in*>(&address.storage)->sin_port;
}

// Within a host, pacing only adds timers, and a small send buffer keeps the
// bytes in the cache until they are read. Both are hints that may be refused.
void TuneForLoopback(int fd) {
  constexpr absl::string_view kUnpaced = "reno";
  constexpr int kSendBufferBytes = 512 << 10;
  setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, kUnpaced.data(), kUnpaced.size());
  setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &kSendBufferBytes, sizeof(int));
}

}  // namespace

absl::Status CannotStartThread(int rank, const std::system_error& error) {
  return absl::ResourceExhaustedError(
      absl::StrCat("rank ", rank, " cannot start a thread: ", error.what()));
}

Switchboard::Switchboard(int rank, int size, const std::string& session)
    : rank_(rank),
      peers_(size),
      linked_(size),
      out_of_memory_(absl::ResourceExhaustedError(
          absl::StrCat("rank ", rank, " ran out of memory while connecting"))) {
  session.copy(session_.data(), session_.size(), session.rfind('/') + 1);
  wanted_.reserve(size);  // So that Dial never allocates.
}

Switchboard::~Switchboard() { Stop(); }

absl::StatusOr<std::unique_ptr<Switchboard>> Switchboard::Open(
    int rank, int size, const std::string& address,
    const std::string& session) {
  const auto cannot_listen = [&](absl::string_view why) {
    return absl::ResourceExhaustedError(
        absl::StrCat("rank ", rank, " cannot listen on ", address, ": ", why));
  };
  std::unique_ptr<Switchboard> board(new Switchboard(rank, size, session));
  SHARDKIT_ASSIGN_OR_RETURN(const auto resolved, ResolveHost(address, 0));
  board->listener_ = NewSocket(resolved.front().family());
  const int fd = board->listener_.get();
  if (fd >= 0) board->wake_.Reset(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!board->wake_.valid() ||
      bind(fd, resolved.front().get(), resolved.front().size) != 0 ||
      listen(fd, SOMAXCONN) != 0) {
    return cannot_listen(std::generic_category().message(errno));
  }
  board->address_ = BoundAddress(board->listener_);
  KeepFromChildren(fd);
  try {
    board->pairs_ = std::make_shared<GlooPairs>(rank, size, address);
  } catch (const std::system_error& error) {
    return CannotStartThread(rank, error);
  } catch (const std::bad_alloc&) {
    return OutOfMemory();
  } catch (const std::exception& error) {
    return cannot_listen(error.what());
  }
  return board;
}

Door Switchboard::own_door() const {
  SocketAddress address = address_;
  Door door{{}, PortBytes(address)};
  const absl::Span<uint8_t> host = HostBytes(address);
  std::copy(host.begin(), host.end(), door.address.begin());
  return door;
}

void Switchboard::SetDoor(int peer, const Door& door) {
  const std::lock_guard lock(mutex_);
  peers_[peer].door = door;
}

absl::Status Switchboard::StartThread() try {
  const AllSignalsBlocked inherited_by_the_thread;
  thread_ = std::thread(&Switchboard::Run, this);
  return absl::OkStatus();
} catch (const std::system_error& error) {
  return CannotStartThread(rank_, error);
}

void Switchboard::Stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  stopped_.notify_one();
  if (!thread_.joinable()) return;
  eventfd_write(wake_.get(), 1);
  thread_.join();
}

void Switchboard::Dial(int peer) {
  const std::lock_guard lock(mutex_);
  if (state(peer) != State::kNone || peers_[peer].door.port == 0 || stopping_)
    return;
  peers_[peer].state = State::kDialing;
  wanted_.push_back(peer);
  eventfd_write(wake_.get(), 1);
}

Switchboard::State Switchboard::AwaitLink(int peer) {
  Dial(peer);
  std::unique_lock lock(mutex_);
  settled_.wait_for(lock, std::chrono::milliseconds(10), [&] {
    return state(peer) == State::kLinked || state(peer) == State::kRefused;
  });
  return state(peer);
}

std::string Switchboard::WhyRefused(int peer) const {
  return std::generic_category().message(peers_[peer].error);
}

absl::Status Switchboard::status() const {
  const std::lock_guard lock(mutex_);
  return status_;
}

void Switchboard::Settle(int peer, State state, int error) {
  const std::lock_guard lock(mutex_);
  peers_[peer].error = error;
  peers_[peer].state = state;
  settled_.notify_all();
}

void Switchboard::RunOut(int error) {
  const absl::Status status = absl::ResourceExhaustedError(
      absl::StrCat("rank ", rank_, " cannot make another connection: ",
                   std::generic_category().message(error),
                   error == EMFILE ? "; raise ulimit -n" : ""));
  const std::lock_guard lock(mutex_);
  status_.Update(status);
}

void Switchboard::Run() {
  try {
    while (!stopping_ && status().ok() &&
           num_links() + 1 < static_cast<int>(peers_.size())) {
      Turn();
    }
  } catch (const std::bad_alloc&) {
    const std::lock_guard lock(mutex_);
    status_.Update(out_of_memory_);
  }
  pending_.clear();
  // After a failure, callers are left waiting until they hear its cause.
  if (status().ok()) listener_.Reset();
  // A thread that had ended unjoined would be a leak if the process exits.
  std::unique_lock lock(mutex_);
  stopped_.wait(lock, [&] { return stopping_.load(); });
}

void Switchboard::Turn() {
  std::vector<pollfd> watched = {{wake_.get(), POLLIN, 0},
                                 {listener_.get(), POLLIN, 0}};
  for (const Pending& pending : pending_) {
    watched.push_back(
        {pending.socket.get(),
         static_cast<int16_t>(pending.connecting ? POLLOUT : POLLIN), 0});
  }
  if (poll(watched.data(), watched.size(), -1) <= 0) return;
  auto ready = watched.begin() + 2;
  for (Pending& pending : pending_) {
    if (ready++->revents != 0 && pending.socket.valid()) Advance(pending);
  }
  pending_.remove_if([](const Pending& done) { return !done.socket.valid(); });
  if (watched[1].revents != 0) Answer();

  eventfd_t unused = 0;
  eventfd_read(wake_.get(), &unused);
  std::unique_lock lock(mutex_);
  const std::vector<int> wanted = wanted_;
  wanted_.clear();
  lock.unlock();
  for (const int peer : wanted) {
    if (state(peer) == State::kDialing) Call(peer);
  }
}

void Switchboard::Call(int peer) {
  SocketAddress address = address_;
  {
    const std::lock_guard lock(mutex_);
    const absl::Span<uint8_t> host = HostBytes(address);
    std::copy_n(peers_[peer].door.address.begin(), host.size(), host.begin());
    PortBytes(address) = peers_[peer].door.port;
  }
  Descriptor socket = NewSocket(address.family());
  if (!socket.valid()) return RunOut(errno);
  KeepFromChildren(socket.get());
  if (connect(socket.get(), address.get(), address.size) == 0 ||
      errno == EINPROGRESS) {
    pending_.push_back({std::move(socket), peer, /*connecting=*/true});
  } else if (errno == EADDRNOTAVAIL) {
    RunOut(errno);
  } else {
    Settle(peer, State::kRefused, errno);
  }
}

void Switchboard::Answer() {
  Descriptor socket(
      accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!socket.valid()) {
    if (errno == EMFILE || errno == ENFILE || errno == ENOMEM) RunOut(errno);
    return;
  }
  KeepFromChildren(socket.get());
  const auto is_stranger = [](const Pending& pending) {
    return pending.peer < 0;
  };
  if (std::count_if(pending_.begin(), pending_.end(), is_stranger) >=
      kMaxStrangers) {
    pending_.erase(std::find_if(pending_.begin(), pending_.end(), is_stranger));
  }
  pending_.push_back({std::move(socket), /*peer=*/-1, /*connecting=*/false});
}

// A new connection's buffer always has room for it.
bool Switchboard::Greet(const Pending& pending, int peer) const {
  const Greeting own{session_, rank_, peer};
  return send(pending.socket.get(), &own, sizeof(own), MSG_NOSIGNAL) ==
         sizeof(own);
}

void Switchboard::Advance(Pending& pending) {
  const int fd = pending.socket.get();
  int error = 0;
  if (std::exchange(pending.connecting, false)) {
    socklen_t size = sizeof(error);
    getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &size);
    if (error == 0 && Greet(pending, pending.peer)) return;
  } else {
    // No more than the greeting, since what follows it is Gloo's.
    const ssize_t count =
        recv(fd, reinterpret_cast<char*>(&pending.heard) + pending.bytes_heard,
             sizeof(Greeting) - pending.bytes_heard, 0);
    if (count < 0 && errno == EAGAIN) return;
    if (count > 0) {
      pending.bytes_heard += count;
      if (pending.bytes_heard == sizeof(Greeting)) Conclude(pending);
      return;
    }
  }
  pending.socket.Reset();
  if (pending.peer < 0) return;
  Settle(pending.peer, error != 0 ? State::kRefused : State::kNone, error);
}

void Switchboard::Conclude(Pending& pending) {
  const int peer = pending.heard.from;
  const bool is_rank = pending.heard.session == session_ &&
                       pending.heard.to == rank_ && peer >= 0 &&
                       peer < static_cast<int>(peers_.size()) && peer != rank_;
  if (pending.peer >= 0) {
    if (is_rank && peer == pending.peer)
      return Link(peer, std::move(pending.socket));
    Settle(pending.peer, State::kRefused, EPROTO);
  } else if (is_rank) {
    // If both ends have called, the lower rank's call stands.
    const State ours = state(peer);
    if ((ours == State::kNone || (ours == State::kDialing && peer < rank_)) &&
        Greet(pending, peer)) {
      return Link(peer, std::move(pending.socket));
    }
  }
  pending.socket.Reset();
}

void Switchboard::Link(int peer, Descriptor socket) {
  for (Pending& other : pending_) {
    if (other.peer == peer) other.socket.Reset();
  }
  if (IsLoopback(BoundAddress(socket).NumericHost()))
    TuneForLoopback(socket.get());
  try {
    peers_[peer].socket = pairs_->Adopt(peer, std::move(socket));
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception&) {
    return RunOut(errno);
  }
  linked_[num_links()] = peer;
  const std::lock_guard lock(mutex_);
  peers_[peer].state = State::kLinked;
  ++num_links_;
  settled_.notify_all();
}

}  // namespace shardkit::internal
