#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_SIGNAL_GUARD_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_SIGNAL_GUARD_H_

#include <csignal>

namespace shardkit::internal {

// Gloo writes to sockets from whichever thread posts, and a write to a dead
// peer raises SIGPIPE. While this lives, the signal is blocked in this thread;
// one raised meanwhile is discarded. The program's handlers are left alone.
class SigpipeGuard {
 public:
  SigpipeGuard();
  ~SigpipeGuard();
  SigpipeGuard(const SigpipeGuard&) = delete;
  SigpipeGuard& operator=(const SigpipeGuard&) = delete;

 private:
  bool was_blocked_;
  bool was_pending_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_SIGNAL_GUARD_H_
