#include "shardkit/collectives/transport/gloo/full_mesh.h"

#include <chrono>
#include <exception>
#include <future>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "gloo/transport/context.h"
#include "gloo/transport/pair.h"
#include "gloo/transport/tcp/device.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/backoff.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/rank_list.h"
#include "shardkit/base/signals_blocked.h"
#include "shardkit/base/status_codec.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/transport/gloo/handshake.h"

// The keys, under the session's prefix:
//   gloo/R         the addresses at which rank R listens, one for each peer
//   gloo/failure   the first rank's error
//   gloo/alive/R   rank R has seen that this error is a timeout

namespace shardkit::internal {
namespace {

constexpr std::chrono::milliseconds kPollPeriod{50};
constexpr absl::Duration kStorePatience = absl::Seconds(1);

// A context whose pairs listen but are not connected. Gloo's own rendezvous
// cannot be interrupted, and gives every pair a timeout of its own.
class ListeningContext final : public gloo::Context {
 public:
  ListeningContext(int rank, int size, const std::string& address)
      : gloo::Context(rank, size) {
    const AllSignalsBlocked inherited_by_the_io_thread;
    device_ = gloo::transport::tcp::CreateDevice(address.c_str());
    transportContext_ = device_->createContext(rank, size);
    transportContext_->setTimeout(std::chrono::hours(24 * 365));
    for (int peer = 0; peer < size; ++peer) {
      if (peer != rank) transportContext_->createPair(peer);
    }
  }
};

// Newer Gloo listens for all pairs at once, and would hand a late caller to a
// pair that has been destroyed. Older Gloo has neither the fault nor the cure.
template <typename Device>
auto StopListening(Device* device) -> decltype(device->shutdown()) {
  device->shutdown();
}
[[maybe_unused]] void StopListening(gloo::transport::Device*) {}

class MeshBuilder {
 public:
  MeshBuilder(Store& store, const std::string& session, int rank, int size,
              absl::Time deadline)
      : store_(store),
        session_(session),
        rank_(rank),
        size_(size),
        deadline_(deadline) {}

  absl::StatusOr<FullMesh> Build(const std::string& address) {
    const absl::Status status = CatchExceptions([&] {
      SHARDKIT_RETURN_IF_ERROR(Listen(address));
      SHARDKIT_RETURN_IF_ERROR(FetchAddresses());
      return Connect();
    });
    if (status.ok()) return mesh_;
    // Before closing, which makes the peers fail in turn.
    absl::Status first = CatchExceptions([&] { return Explain(status); });
    if (handshake_) handshake_->Cancel();
    if (sockets_.valid()) sockets_.wait();
    if (handshake_) {
      StopListening(static_cast<gloo::transport::tcp::Device*>(
          mesh_.context->getDevice().get()));
    }
    return first;
  }

 private:
  std::string Key(const absl::AlphaNum& name) const {
    return absl::StrCat(session_, "/gloo/", name);
  }

  absl::Status Listen(const std::string& address) {
    try {
      mesh_.context = std::make_shared<ListeningContext>(rank_, size_, address);
    } catch (const std::exception& error) {
      return absl::ResourceExhaustedError(absl::StrCat(
          "rank ", rank_, " cannot listen on ", address, ": ", error.what()));
    }
    std::string all;
    for (int peer = 0; peer < size_; ++peer) {
      if (peer == rank_) continue;
      const std::vector<char> one =
          mesh_.context->getPair(peer)->address().bytes();
      address_bytes_ = one.size();
      all.append(one.begin(), one.end());
    }
    return store_.Set(Key(rank_), all, deadline_ + kStorePatience);
  }

  absl::Status FetchAddresses() {
    addresses_.resize(size_);
    for (Backoff backoff(deadline_);;) {
      std::vector<int> missing;
      for (int peer = 0; peer < size_; ++peer) {
        if (peer == rank_ || !addresses_[peer].empty()) continue;
        SHARDKIT_RETURN_IF_ERROR(FetchAddress(peer));
        if (addresses_[peer].empty()) missing.push_back(peer);
      }
      if (missing.empty()) return absl::OkStatus();
      SHARDKIT_RETURN_IF_ERROR(FailureOfAnyRank());
      if (!backoff.Sleep()) {
        return absl::DeadlineExceededError(absl::StrCat(
            RankList(missing),
            " joined, but gave no address within the set-up timeout"));
      }
    }
  }

  absl::Status FetchAddress(int peer) {
    SHARDKIT_ASSIGN_OR_RETURN(
        const std::optional<std::string> all,
        store_.Get(Key(peer), deadline_ + kStorePatience));
    if (!all) return absl::OkStatus();
    if (all->size() != address_bytes_ * (size_ - 1)) {
      return Invalid("ranks ", rank_, " and ", peer,
                     " have different versions of Gloo");
    }
    const char* ours =
        all->data() + address_bytes_ * (rank_ > peer ? rank_ - 1 : rank_);
    addresses_[peer].assign(ours, ours + address_bytes_);
    return absl::OkStatus();
  }

  // A thread does the waiting, so that this one can watch the store and clock.
  absl::Status Connect() {
    handshake_.emplace(*mesh_.context, session_);
    {
      const AllSignalsBlocked inherited_by_the_thread;
      sockets_ = std::async(std::launch::async,
                            [this] { return handshake_->Run(addresses_); });
    }
    absl::Status status;
    while (status.ok() &&
           sockets_.wait_for(kPollPeriod) != std::future_status::ready) {
      SHARDKIT_RETURN_IF_ERROR(FailureOfAnyRank());
      if (absl::Now() < deadline_) continue;
      status = absl::DeadlineExceededError(
          "the set-up timeout has passed; check the firewalls and "
          "GLOO_SOCKET_IFNAME");
    }
    if (status.ok()) {
      absl::StatusOr<std::vector<BorrowedSocket>> sockets = sockets_.get();
      status = sockets.status();
      if (status.ok()) mesh_.sockets = *std::move(sockets);
    }
    return Annotate(status, "rank ", rank_, " cannot connect to rank ",
                    handshake_->peer());
  }

  // The store may have gone with a rank, which is no news of its own.
  absl::Status FailureOfAnyRank() {
    return DecodeStatus(store_.Get(Key("failure"), absl::Now() + kStorePatience)
                            .value_or(std::nullopt)
                            .value_or(EncodeStatus(absl::OkStatus())));
  }

  // Returns the first error that any rank has published.
  absl::Status Publish(const absl::Status& error) {
    const std::string ours = EncodeStatus(error);
    absl::Status first = DecodeStatus(
        store_.SetIfAbsent(Key("failure"), ours, absl::Now() + kStorePatience)
            .value_or(ours));
    first.Update(error);
    return first;
  }

  // A rank that times out may only have been waiting for one that waits itself,
  // so the blame goes to those that do not react.
  absl::Status Explain(const absl::Status& error) {
    absl::Status first = Publish(error);
    if (!absl::IsDeadlineExceeded(first) || !handshake_) return first;
    const absl::Time give_up = absl::Now() + kStorePatience;
    const auto key = [&](int rank) {
      return Key(absl::StrCat("alive/", rank));
    };
    if (!store_.Set(key(rank_), "yes", give_up).ok()) return first;
    std::vector<int> silent;
    Backoff backoff(give_up);
    do {
      silent.clear();
      for (int peer = 0; peer < size_; ++peer) {
        const auto alive = store_.Get(key(peer), give_up + kStorePatience);
        if (!alive.ok()) return first;
        if (!*alive) silent.push_back(peer);
      }
      if (silent.empty()) return first;
    } while (backoff.Sleep());
    return absl::DeadlineExceededError(
        absl::StrCat("cannot connect to ", RankList(silent),
                     " within the set-up timeout: dead, stopped or cut off"));
  }

  Store& store_;
  const std::string& session_;
  const int rank_;
  const int size_;
  const absl::Time deadline_;

  FullMesh mesh_;
  size_t address_bytes_ = 0;
  std::vector<std::vector<char>> addresses_;  // Of our peers' pairs, by rank.
  std::optional<Handshake> handshake_;
  std::future<absl::StatusOr<std::vector<BorrowedSocket>>> sockets_;
};

}  // namespace

absl::StatusOr<FullMesh> ConnectFullMesh(Store& store,
                                         const std::string& session, int rank,
                                         int size, const std::string& address,
                                         absl::Time deadline) {
  return MeshBuilder(store, session, rank, size, deadline).Build(address);
}

}  // namespace shardkit::internal
