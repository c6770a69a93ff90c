#include "shardkit/collectives/transport/gloo/connections.h"

#include <linux/sockios.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <chrono>
#include <exception>
#include <new>

#include "absl/strings/match.h"
#include "absl/strings/string_view.h"
#include "absl/time/clock.h"

namespace shardkit::internal {
namespace {

constexpr uint64_t kTagMask = (uint64_t{1} << 56) - 1;

Completion Wait(const PostedMessage& operation) {
  constexpr std::chrono::hours kNever{24 * 365};
  if (operation.buffer == nullptr) return Completion::kBroken;
  try {
    const bool done = operation.direction == Direction::kSend
                          ? operation.buffer->waitSend(kNever)
                          : operation.buffer->waitRecv(kNever);
    return done ? Completion::kDone : Completion::kInterrupted;
  } catch (const std::exception&) {
    return Completion::kBroken;
  }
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

Connections::Connections(FullMesh mesh) : mesh_(std::move(mesh)) {
  for (const BorrowedSocket& socket : mesh_.sockets) {
    if (absl::StartsWith(socket.remote(), "[127.") ||
        absl::StartsWith(socket.remote(), "[::1]")) {
      socket.With(TuneForLoopback);
    }
  }
}

PostedMessage Connections::Post(Direction direction, int peer, uint64_t tag,
                                const void* data, size_t size) {
  const uint64_t slot = kSlotPrefix | (tag & kTagMask);
  auto buffer =
      mesh_.context->createUnboundBuffer(const_cast<void*>(data), size);
  try {
    if (direction == Direction::kSend) {
      buffer->send(peer, slot, 0, size);
    } else {
      buffer->recv(peer, slot, 0, size);
    }
  } catch (const std::bad_alloc&) {
    throw;  // The peer is not to blame.
  } catch (const std::exception&) {
    return {};
  }
  return {std::move(buffer), direction};
}

Completion Connections::Await(const PostedMessage& operation) {
  if (operation.buffer == nullptr) return Completion::kBroken;
  Waiter waiter{&operation};
  std::unique_lock lock(mutex_);
  waiters_.push_back(&waiter);
  lock.unlock();
  const Completion completion = Wait(operation);
  lock.lock();
  waiters_.erase(std::find(waiters_.begin(), waiters_.end(), &waiter));
  return completion;
}

void Connections::Finish(const PostedMessage& operation) { Wait(operation); }

void Connections::Tick() {
  const std::lock_guard lock(mutex_);
  for (Waiter* waiter : waiters_) {
    if (!std::exchange(waiter->seen, true)) continue;
    if (waiter->operation->direction == Direction::kSend) {
      waiter->operation->buffer->abortWaitSend();
    } else {
      waiter->operation->buffer->abortWaitRecv();
    }
  }
}

bool Connections::IsOpen(int peer) const {
  return mesh_.sockets[peer].IsOpen();
}

uint64_t Connections::Traffic(int peer) const {
  return mesh_.sockets[peer].Traffic();
}

bool Connections::HasUnsent() const {
  for (const BorrowedSocket& socket : mesh_.sockets) {
    int unsent = 0;
    socket.With([&](int fd) { ioctl(fd, SIOCOUTQNSD, &unsent); });
    if (unsent > 0) return true;
  }
  return false;
}

void Connections::Close() {
  // Gloo's own close resets the connection, which can discard what the peer has
  // not received, and takes 10 ms a peer. This way its I/O thread finds every
  // socket at its end, and closes them all in one pass.
  for (const BorrowedSocket& socket : mesh_.sockets) {
    socket.With([](int fd) { shutdown(fd, SHUT_RDWR); });
  }
  const absl::Time deadline = absl::Now() + absl::Milliseconds(500);
  for (int peer = 0; peer < size(); ++peer) {
    while (IsOpen(peer) && absl::Now() < deadline) {
      absl::SleepFor(absl::Microseconds(200));
    }
  }
  mesh_.context->closeConnections();
}

}  // namespace shardkit::internal
