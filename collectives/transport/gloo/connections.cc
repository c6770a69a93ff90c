#include "shardkit/collectives/transport/gloo/connections.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <chrono>
#include <exception>
#include <new>

#include "absl/time/clock.h"

namespace shardkit::internal {
namespace {

// Gloo's own collectives use slots whose top byte is 1 to 8.
constexpr uint64_t kSlotPrefix = uint64_t{0x53} << 56;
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

}  // namespace

PostedMessage Connections::Post(Direction direction, int peer, uint64_t tag,
                                const void* data, size_t size) {
  const uint64_t slot = kSlotPrefix | (tag & kTagMask);
  auto buffer =
      board_->pairs()->createUnboundBuffer(const_cast<void*>(data), size);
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
  const Switchboard::State state = board_->state(peer);
  return state == Switchboard::State::kLinked
             ? board_->socket(peer).IsOpen()
             : state != Switchboard::State::kRefused;
}

uint64_t Connections::Traffic(int peer) const {
  return IsLinked(peer) ? board_->socket(peer).Traffic() : 0;
}

bool Connections::HasUnsent() const {
  for (int i = 0; i < board_->num_links(); ++i) {
    const BorrowedSocket& socket = board_->socket(board_->linked_peer(i));
    int unsent = 0;
    socket.With([&](int fd) { ioctl(fd, SIOCOUTQNSD, &unsent); });
    if (unsent > 0) return true;
  }
  return false;
}

void Connections::Close() {
  board_->Stop();
  // Gloo's own close resets the connection, which can discard what the peer has
  // not received, and takes 10 ms a peer. This way its I/O thread finds every
  // socket at its end, and closes them all in one pass.
  for (int i = 0; i < board_->num_links(); ++i) {
    const BorrowedSocket& socket = board_->socket(board_->linked_peer(i));
    socket.With([](int fd) { shutdown(fd, SHUT_RDWR); });
  }
  const absl::Time deadline = absl::Now() + absl::Milliseconds(500);
  for (int i = 0; i < board_->num_links(); ++i) {
    while (IsOpen(board_->linked_peer(i)) && absl::Now() < deadline) {
      absl::SleepFor(absl::Microseconds(200));
    }
  }
  board_->pairs()->closeConnections();
}

}  // namespace shardkit::internal
