#include "shardkit/collectives/rendezvous/borrowed_socket.h"

#include <fcntl.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <mutex>
#include <new>
#include <vector>

#include "shardkit/base/descriptor.h"

namespace shardkit::internal {
namespace {

// The sockets that a forked child closes.
struct Registry {
  // Held across fork(), and for as long as a duplicate of a socket exists.
  std::mutex mutex;
  std::vector<BorrowedSocket> sockets;
};

Registry& TheRegistry() {
  // Not on the heap, since the first use may be in a destructor.
  alignas(Registry) static std::byte storage[sizeof(Registry)];
  static auto* const registry = new (storage) Registry;
  return *registry;
}

}  // namespace

BorrowedSocket::BorrowedSocket(int fd) : fd_(fd) {
  CloseInForkedChildren();
  struct stat info{};
  fstatat(fd, "", &info, AT_EMPTY_PATH);
  device_ = info.st_dev;
  inode_ = info.st_ino;
  const std::lock_guard lock(TheRegistry().mutex);
  std::vector<BorrowedSocket>& sockets = TheRegistry().sockets;
  if (sockets.size() == sockets.capacity()) {
    sockets.erase(std::remove_if(sockets.begin(), sockets.end(),
                                 [](const auto& old) { return !old.IsOpen(); }),
                  sockets.end());
  }
  sockets.push_back(*this);
}

bool BorrowedSocket::With(absl::FunctionRef<void(int)> use) const {
  const std::lock_guard lock(TheRegistry().mutex);
  // Check a duplicate, which cannot change between the check and the use.
  const Descriptor copy(fcntl(fd_, F_DUPFD_CLOEXEC, 0));
  if (!copy.valid()) return IsOpen();
  if (!Is(copy.get())) return false;
  use(copy.get());
  return true;
}

bool BorrowedSocket::Is(int fd) const {
  struct stat info{};
  return fd >= 0 && fstatat(fd, "", &info, AT_EMPTY_PATH) == 0 &&
         info.st_dev == device_ && info.st_ino == inode_;
}

uint64_t BorrowedSocket::Traffic() const {
  tcp_info info{};
  socklen_t size = sizeof(info);
  With([&](int fd) { getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size); });
  return info.tcpi_bytes_received + info.tcpi_bytes_acked;
}

void BorrowedSocket::CloseInForkedChildren() {
  [[maybe_unused]] static const int installed = pthread_atfork(
      [] { TheRegistry().mutex.lock(); }, [] { TheRegistry().mutex.unlock(); },
      [] {
        for (const BorrowedSocket& socket : TheRegistry().sockets) {
          if (socket.IsOpen()) close(socket.fd_);
        }
        TheRegistry().mutex.unlock();
      });
}

}  // namespace shardkit::internal
