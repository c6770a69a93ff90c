#include "shardkit/collectives/transport/gloo/gloo_pairs.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <chrono>
#include <mutex>
#include <stdexcept>
#include <utility>

#include "gloo/transport/tcp/context.h"
#include "gloo/transport/tcp/device.h"
#include "gloo/transport/tcp/pair.h"
#include "shardkit/base/signals_blocked.h"
#include "shardkit/collectives/transport/gloo/batch_scheduling.h"
#include "shardkit/collectives/transport/gloo/gloo_version.h"

namespace shardkit::internal {
namespace {

namespace tcp = gloo::transport::tcp;

#ifndef SHARDKIT_ALLOW_FRAGILE_GLOO
static_assert(
    !kGlooAbortsOnStrayConnections<tcp::Device>,
    "This Gloo dates from 2023-05 to 2025-04, as Ubuntu 24.04's does, and an "
    "unrelated connection to a rank's port can abort the process. Install Gloo "
    "from 2025-04-04 or later and set SHARDKIT_PREFIX, or accept the risk with "
    "--copt=-DSHARDKIT_ALLOW_FRAGILE_GLOO. See docs/depending.md.");
#endif

constexpr std::chrono::hours kNoTimeout{24 * 365};

// It uses the members that Gloo's own TLS pair builds on.
class AdoptedPair final : public tcp::Pair {
 public:
  using tcp::Pair::Pair;

  BorrowedSocket Take(Descriptor socket) {
    const std::lock_guard lock(m_);
    if (state_ >= CONNECTED) throw std::runtime_error("a stranger has called");
    // Older Gloo's pairs start by listening. Replacing that socket also takes
    // it out of Gloo's epoll set, without the 10 ms that asking for that takes.
    if (fd_ < 0) {
      fd_ = socket.Release();
    } else if (dup3(socket.get(), fd_, O_CLOEXEC) < 0) {
      throw std::runtime_error("cannot duplicate a socket");
    }
    device_->registerDescriptor(fd_, EPOLLIN, this);
    changeState(CONNECTED);
    return BorrowedSocket(fd_);
  }
};

}  // namespace

GlooPairs::GlooPairs(int rank, int size, const std::string& address)
    : gloo::Context(rank, size) {
  const AllSignalsBlocked inherited_by_the_io_thread;
  const BatchScheduling also_inherited;
  device_ = tcp::CreateDevice(address.c_str());
  transportContext_ = device_->createContext(rank, size);
  transportContext_->setTimeout(kNoTimeout);
}

BorrowedSocket GlooPairs::Adopt(int peer, Descriptor socket) {
  auto made = std::make_unique<AdoptedPair>(
      static_cast<tcp::Context*>(transportContext_.get()),
      static_cast<tcp::Device*>(device_.get()), peer, kNoTimeout);
  AdoptedPair& pair = *made;
  getPair(peer) = std::move(made);
  return pair.Take(std::move(socket));
}

}  // namespace shardkit::internal
