#include "shardkit/collectives/transport/gloo/borrowed_socket.h"

#include <fcntl.h>
#include <linux/tcp.h>
#include <netdb.h>
#include <netinet/in.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <mutex>
#include <new>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "shardkit/base/descriptor.h"
#include "shardkit/base/open_descriptors.h"

namespace shardkit::internal {
namespace {

// `query` is getsockname or getpeername.
template <typename Query>
std::string EndOf(int fd, Query query) {
  sockaddr_storage address{};
  socklen_t size = sizeof(address);
  if (query(fd, reinterpret_cast<sockaddr*>(&address), &size) != 0) return "";
  return EndpointName(address);
}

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

std::string EndpointName(const sockaddr_storage& address) {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if ((address.ss_family != AF_INET && address.ss_family != AF_INET6) ||
      getnameinfo(reinterpret_cast<const sockaddr*>(&address), sizeof(address),
                  host.data(), host.size(), port.data(), port.size(),
                  NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return "";
  }
  // An IPv6 scope means nothing to another host.
  const absl::string_view scoped = host.data();
  return absl::StrCat("[", scoped.substr(0, scoped.find('%')),
                      "]:", port.data());
}

std::vector<BorrowedSocket> BorrowedSocket::List() {
  CloseInForkedChildren();
  std::vector<BorrowedSocket> sockets;
  for (const int number : OpenDescriptors()) {
    BorrowedSocket socket;
    socket.fd_ = number;
    struct stat info{};
    if (stat(absl::StrCat("/proc/self/fd/", number).c_str(), &info) != 0 ||
        !S_ISSOCK(info.st_mode)) {
      continue;
    }
    socket.device_ = info.st_dev;
    socket.inode_ = info.st_ino;
    socket.With([&](int fd) {
      socket.local_ = EndOf(fd, getsockname);
      socket.remote_ = EndOf(fd, getpeername);
    });
    if (!socket.remote_.empty()) sockets.push_back(std::move(socket));
  }
  return sockets;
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

void BorrowedSocket::KeepFromChildren() const {
  With([&](int) { fcntl(fd_, F_SETFD, FD_CLOEXEC); });
  const std::lock_guard lock(TheRegistry().mutex);
  std::vector<BorrowedSocket>& sockets = TheRegistry().sockets;
  if (sockets.size() == sockets.capacity()) {
    sockets.erase(std::remove_if(sockets.begin(), sockets.end(),
                                 [](const auto& old) { return !old.IsOpen(); }),
                  sockets.end());
  }
  sockets.push_back(*this);
}

}  // namespace shardkit::internal
