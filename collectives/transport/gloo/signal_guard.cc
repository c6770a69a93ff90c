#include "shardkit/collectives/transport/gloo/signal_guard.h"

#include <pthread.h>

#include <cerrno>
#include <ctime>

namespace shardkit::internal {
namespace {

sigset_t OnlySigpipe() {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, SIGPIPE);
  return set;
}

}  // namespace

SigpipeGuard::SigpipeGuard() {
  const sigset_t sigpipe = OnlySigpipe();
  sigset_t set;
  pthread_sigmask(SIG_BLOCK, &sigpipe, &set);
  was_blocked_ = sigismember(&set, SIGPIPE) == 1;
  was_pending_ =
      was_blocked_ && sigpending(&set) == 0 && sigismember(&set, SIGPIPE) == 1;
}

SigpipeGuard::~SigpipeGuard() {
  const sigset_t sigpipe = OnlySigpipe();
  if (!was_pending_) {
    const timespec at_once{};
    while (sigtimedwait(&sigpipe, nullptr, &at_once) < 0 && errno == EINTR) {
    }
  }
  if (!was_blocked_) pthread_sigmask(SIG_UNBLOCK, &sigpipe, nullptr);
}

}  // namespace shardkit::internal
