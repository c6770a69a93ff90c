#include "shardkit/collectives/transport/gloo/full_mesh.h"

#include <chrono>
#include <exception>
#include <future>
#include <optional>
#include <system_error>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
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
#include "shardkit/collectives/rendezvous/session_keys.h"
#include "shardkit/collectives/transport/gloo/batch_scheduling.h"
#include "shardkit/collectives/transport/gloo/gloo_version.h"
#include "shardkit/collectives/transport/gloo/handshake.h"

// A rank's AddressesKey holds the numeric address at which it listens, a line
// break, and then Gloo's own form of one address for each peer.

namespace shardkit::internal {
namespace {

#ifndef SHARDKIT_ALLOW_FRAGILE_GLOO
static_assert(
    !kGlooAbortsOnStrayConnections<gloo::transport::tcp::Device>,
    "This Gloo dates from 2023-05 to 2025-04, as Ubuntu 24.04's does, and an "
    "unrelated connection to a rank's port can abort the process. Install Gloo "
    "from 2025-04-04 or later and set SHARDKIT_PREFIX, or accept the risk with "
    "--copt=-DSHARDKIT_ALLOW_FRAGILE_GLOO. See docs/depending.md.");
#endif

constexpr std::chrono::milliseconds kPollPeriod{50};
constexpr absl::Duration kStorePatience = absl::Seconds(1);

// A Gloo context whose pairs (its connections, one for each peer) listen but
// are not yet connected. We connect them ourselves, because Gloo's own
// rendezvous cannot be interrupted, and gives every pair a timeout of its own.
class ListeningContext final : public gloo::Context {
 public:
  ListeningContext(int rank, int size, const std::string& address)
      : gloo::Context(rank, size) {
    const AllSignalsBlocked inherited_by_the_io_thread;
    const BatchScheduling also_inherited;
    device_ = gloo::transport::tcp::CreateDevice(address.c_str());
    transportContext_ = device_->createContext(rank, size);
    transportContext_->setTimeout(std::chrono::hours(24 * 365));
    for (int peer = 0; peer < size; ++peer) {
      if (peer != rank) transportContext_->createPair(peer);
    }
  }
};

// Closes the port that newer Gloo shares between all pairs. It would otherwise
// hand a late caller to a pair that has been destroyed. Older Gloo has a port
// for each pair, which closes with it.
template <typename Device>
void StopListening(Device& device) {
  if constexpr (kGlooCanStopListening<Device>) device.shutdown();
}

// As in "the IPv6 address ::1".
std::string DescribeAddress(absl::string_view numeric) {
  return absl::StrCat("the IPv", absl::StrContains(numeric, ':') ? 6 : 4,
                      " address ", numeric);
}

class MeshBuilder {
 public:
  MeshBuilder(Store& store, const std::string& session, int rank, int size,
              const std::string& address, absl::Time deadline)
      : store_(store),
        session_(session),
        rank_(rank),
        size_(size),
        address_(address),
        deadline_(deadline) {}

  absl::StatusOr<FullMesh> Build() {
    absl::Status status = CatchExceptions([&] {
      SHARDKIT_RETURN_IF_ERROR(Listen());
      SHARDKIT_RETURN_IF_ERROR(FetchAddresses());
      return Connect();
    });
    if (status.ok()) return std::move(mesh_);
    if (status == OutOfMemory()) status = Annotate(status, "rank ", rank_);
    // The cause is published first, since closing makes the peers fail too.
    absl::Status first = CatchExceptions([&] { return Explain(status); });
    if (handshake_) handshake_->Cancel();
    if (sockets_.valid()) sockets_.wait();
    if (handshake_) {
      StopListening(*static_cast<gloo::transport::tcp::Device*>(
          mesh_.context->getDevice().get()));
    }
    return first;
  }

 private:
  absl::Status CannotStartThread(const std::system_error& error) const {
    return absl::ResourceExhaustedError(
        absl::StrCat("rank ", rank_, " cannot start a thread: ", error.what()));
  }

  absl::Status Listen() {
    try {
      mesh_.context =
          std::make_shared<ListeningContext>(rank_, size_, address_);
    } catch (const std::system_error& error) {
      return CannotStartThread(error);
    } catch (const std::bad_alloc&) {
      return Annotate(OutOfMemory(), "rank ", rank_);
    } catch (const std::exception& error) {
      return absl::ResourceExhaustedError(absl::StrCat(
          "rank ", rank_, " cannot listen on ", address_, ": ", error.what()));
    }
    std::string all = address_ + "\n";
    for (int peer = 0; peer < size_; ++peer) {
      if (peer == rank_) continue;
      const std::vector<char> one =
          mesh_.context->getPair(peer)->address().bytes();
      address_bytes_ = one.size();
      all.append(one.begin(), one.end());
    }
    return store_.Set(AddressesKey(session_, rank_), all,
                      deadline_ + kStorePatience);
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
        const std::optional<std::string> entry,
        store_.Get(AddressesKey(session_, peer), deadline_ + kStorePatience));
    if (!entry) return absl::OkStatus();
    const std::pair<absl::string_view, absl::string_view> parts =
        absl::StrSplit(*entry, absl::MaxSplits('\n', 1));
    const auto [theirs, all] = parts;
    if (absl::StrContains(theirs, ':') != absl::StrContains(address_, ':')) {
      return Invalid(
          "rank ", rank_, " has ", DescribeAddress(address_), ", but rank ",
          peer, " has ", DescribeAddress(theirs),
          "; all ranks need the same kind, so set GLOO_SOCKET_IFNAME "
          "or GroupOptions::address");
    }
    if (all.size() != address_bytes_ * (size_ - 1)) {
      return Invalid("ranks ", rank_, " and ", peer,
                     " have different versions of Gloo");
    }
    const char* ours =
        all.data() + address_bytes_ * (rank_ > peer ? rank_ - 1 : rank_);
    addresses_[peer].assign(ours, ours + address_bytes_);
    return absl::OkStatus();
  }

  // A thread does the waiting, so that this one can watch the store and clock.
  absl::Status Connect() {
    handshake_.emplace(*mesh_.context, session_);
    try {
      const AllSignalsBlocked inherited_by_the_thread;
      sockets_ = std::async(std::launch::async,
                            [this] { return handshake_->Run(addresses_); });
    } catch (const std::system_error& error) {
      return CannotStartThread(error);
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

  // The error that any rank has published. Losing the store is not reported
  // here: its host may be a rank that has failed, which shows in other ways.
  absl::Status FailureOfAnyRank() {
    return DecodeStatus(
        store_.Get(ConnectFailureKey(session_), absl::Now() + kStorePatience)
            .value_or(std::nullopt)
            .value_or(EncodeStatus(absl::OkStatus())));
  }

  // Returns the first error that any rank has published.
  absl::Status Publish(const absl::Status& error) {
    const std::string ours = EncodeStatus(error);
    absl::Status first =
        DecodeStatus(store_
                         .SetIfAbsent(ConnectFailureKey(session_), ours,
                                      absl::Now() + kStorePatience)
                         .value_or(ours));
    first.Update(error);
    return first;
  }

  // Publishes `error`, and returns what to report. After a timeout, the peer
  // that we waited for may only have been waiting for another. So each rank
  // shows that it is alive, and those that do not are blamed.
  absl::Status Explain(const absl::Status& error) {
    absl::Status first = Publish(error);
    if (!absl::IsDeadlineExceeded(first) || !handshake_) return first;
    const absl::Time give_up = absl::Now() + kStorePatience;
    if (!store_.Set(AliveKey(session_, rank_), "yes", give_up).ok())
      return first;
    std::vector<int> silent;
    Backoff backoff(give_up);
    do {
      silent.clear();
      for (int peer = 0; peer < size_; ++peer) {
        const auto alive =
            store_.Get(AliveKey(session_, peer), give_up + kStorePatience);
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
  const std::string& address_;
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
  return MeshBuilder(store, session, rank, size, address, deadline).Build();
}

}  // namespace shardkit::internal
