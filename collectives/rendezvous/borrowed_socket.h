#ifndef SHARDKIT_COLLECTIVES_RENDEZVOUS_BORROWED_SOCKET_H_
#define SHARDKIT_COLLECTIVES_RENDEZVOUS_BORROWED_SOCKET_H_

#include <sys/types.h>

#include <cstdint>

#include "absl/functional/function_ref.h"

namespace shardkit::internal {

// A TCP socket that another object owns, usually Gloo. That may close it at any
// time, and its number may then come to mean another file.
class BorrowedSocket {
 public:
  // One that is already closed.
  BorrowedSocket() = default;

  // The socket that `fd` now is. It is closed in every child that this process
  // forks from now on, since a child that held it open would hide our death.
  explicit BorrowedSocket(int fd);

  // Calls `use` with a descriptor for the socket, unless it has been closed.
  // Returns false if it has.
  bool With(absl::FunctionRef<void(int)> use) const;

  // Whether its owner has yet to close it.
  bool IsOpen() const { return Is(fd_); }

  // The bytes that have arrived, plus those that the peer has acknowledged, or
  // 0 if it is closed.
  uint64_t Traffic() const;

 private:
  static void CloseInForkedChildren();
  bool Is(int fd) const;

  int fd_ = -1;
  dev_t device_ = 0;
  ino_t inode_ = 0;
};

// Has forked children close a socket that needs no borrowing otherwise.
inline void KeepFromChildren(int fd) {
  [[maybe_unused]] const BorrowedSocket registered(fd);
}

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_RENDEZVOUS_BORROWED_SOCKET_H_
