#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_BORROWED_SOCKET_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_BORROWED_SOCKET_H_

#include <sys/socket.h>
#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"

namespace shardkit::internal {

// "[host]:port", or "" if the address is not on IP.
std::string EndpointName(const sockaddr_storage& address);

// A connected TCP socket that Gloo owns and does not expose. Gloo may close it
// at any time, and its number may then come to mean another file.
class BorrowedSocket {
 public:
  // This process's connected TCP sockets.
  static std::vector<BorrowedSocket> List();

  // One that is already closed.
  BorrowedSocket() = default;

  // The two ends, as EndpointName gives them.
  const std::string& local() const { return local_; }
  const std::string& remote() const { return remote_; }

  // Calls `use` with a descriptor for the socket, unless Gloo has closed it.
  // Returns false if it has.
  bool With(absl::FunctionRef<void(int)> use) const;

  // Whether Gloo has yet to close it.
  bool IsOpen() const { return Is(fd_); }

  // The bytes that have arrived, plus those that the peer has acknowledged, or
  // 0 if it is closed.
  uint64_t Traffic() const;

  // Closes it in every child that this process forks or spawns from now on. A
  // child that held it open would hide our death from the peer.
  void KeepFromChildren() const;

 private:
  static void CloseInForkedChildren();
  bool Is(int fd) const;

  int fd_ = -1;
  dev_t device_ = 0;
  ino_t inode_ = 0;
  std::string local_;
  std::string remote_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_BORROWED_SOCKET_H_
