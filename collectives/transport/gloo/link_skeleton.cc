#include "shardkit/collectives/transport/gloo/link_skeleton.h"

#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/backoff.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/interruption.h"
#include "shardkit/base/rank_list.h"
#include "shardkit/base/status_codec.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/rendezvous/session_keys.h"
#include "shardkit/collectives/transport/skeleton.h"

// A rank's AddressesKey holds the numeric address at which it listens, a line
// break, and then the bytes of its Door.

namespace shardkit::internal {
namespace {

constexpr absl::Duration kStorePatience = absl::Seconds(1);

// As in "the IPv6 address ::1".
std::string DescribeAddress(absl::string_view numeric) {
  return absl::StrCat("the IPv", absl::StrContains(numeric, ':') ? 6 : 4,
                      " address ", numeric);
}

class SkeletonLinker {
 public:
  SkeletonLinker(Store& store, const std::string& session, int rank, int size,
                 const std::string& address, absl::Time deadline)
      : store_(store),
        session_(session),
        rank_(rank),
        size_(size),
        address_(address),
        deadline_(deadline) {}

  absl::StatusOr<std::unique_ptr<Switchboard>> Link() {
    absl::Status status = CatchExceptions([&] {
      peers_ = SkeletonOf(rank_, size_);
      SHARDKIT_RETURN_IF_ERROR(Listen());
      SHARDKIT_RETURN_IF_ERROR(board_->StartThread());
      SHARDKIT_RETURN_IF_ERROR(FetchDoors());
      return Connect();
    });
    if (status.ok()) return std::move(board_);
    if (status == OutOfMemory()) status = Annotate(status, "rank ", rank_);
    // The cause is published first, since closing makes the peers fail too.
    return CatchExceptions([&] { return Publish(status); });
  }

 private:
  absl::Status Listen() {
    SHARDKIT_ASSIGN_OR_RETURN(
        board_, Switchboard::Open(rank_, size_, address_, session_));
    const Door door = board_->own_door();
    return store_.Set(
        AddressesKey(session_, rank_),
        absl::StrCat(address_, "\n",
                     absl::string_view(reinterpret_cast<const char*>(&door),
                                       sizeof(door))),
        deadline_ + kStorePatience);
  }

  // Asks for one key at a time, and for the rest only to report a timeout.
  absl::Status FetchDoors() {
    std::vector<int> missing;
    Backoff backoff = Backoff::ForRanks(size_, deadline_);
    for (const int peer : peers_) {
      while (true) {
        SHARDKIT_ASSIGN_OR_RETURN(const bool found, FetchDoor(peer));
        if (found) break;
        SHARDKIT_RETURN_IF_ERROR(PublishedFailure(store_, session_));
        if (backoff.Sleep()) continue;
        missing.push_back(peer);
        break;
      }
    }
    if (missing.empty()) return absl::OkStatus();
    return absl::DeadlineExceededError(
        absl::StrCat(RankList(missing),
                     " joined, but gave no address within the set-up timeout"));
  }

  absl::StatusOr<bool> FetchDoor(int peer) {
    SHARDKIT_ASSIGN_OR_RETURN(
        const std::optional<std::string> entry,
        store_.Get(AddressesKey(session_, peer), deadline_ + kStorePatience));
    if (!entry) return false;
    const std::pair<absl::string_view, absl::string_view> parts =
        absl::StrSplit(*entry, absl::MaxSplits('\n', 1));
    const auto [theirs, bytes] = parts;
    if (absl::StrContains(theirs, ':') != absl::StrContains(address_, ':')) {
      return Invalid(
          "rank ", rank_, " has ", DescribeAddress(address_), ", but rank ",
          peer, " has ", DescribeAddress(theirs),
          "; all ranks need the same kind, so set GLOO_SOCKET_IFNAME "
          "or GroupOptions::address");
    }
    Door door{};
    bytes.copy(reinterpret_cast<char*>(&door), sizeof(door));
    board_->SetDoor(peer, door);
    return true;
  }

  // Calls the higher ranks at once, and any lower one that has not called yet.
  absl::Status Connect() {
    for (const int peer : peers_) {
      if (peer > rank_) board_->Dial(peer);
    }
    const absl::Duration period = Backoff::LongestPause(size_);
    absl::Time next_look = absl::Now() + period;
    for (const int peer : peers_) {
      const auto cannot_connect = [&](const absl::Status& why) {
        return Annotate(why, "rank ", rank_, " cannot connect to rank ", peer);
      };
      while (board_->AwaitLink(peer) != Switchboard::State::kLinked) {
        SHARDKIT_RETURN_IF_ERROR(board_->status());
        if (board_->state(peer) == Switchboard::State::kRefused) {
          return cannot_connect(
              absl::UnavailableError(board_->WhyRefused(peer)));
        }
        SHARDKIT_RETURN_IF_ERROR(InterruptionScope::Check());
        if (absl::Now() < next_look) continue;
        next_look = absl::Now() + period;
        SHARDKIT_RETURN_IF_ERROR(PublishedFailure(store_, session_));
        if (absl::Now() < deadline_) continue;
        return cannot_connect(absl::DeadlineExceededError(
            "the set-up timeout has passed; check the firewalls and "
            "GLOO_SOCKET_IFNAME"));
      }
    }
    return absl::OkStatus();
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

  Store& store_;
  const std::string& session_;
  const int rank_;
  const int size_;
  const std::string& address_;
  const absl::Time deadline_;

  std::vector<int> peers_;
  std::unique_ptr<Switchboard> board_;
};

}  // namespace

absl::Status PublishedFailure(Store& store, const std::string& session) {
  return DecodeStatus(
      store.Get(ConnectFailureKey(session), absl::Now() + kStorePatience)
          .value_or(std::nullopt)
          .value_or(EncodeStatus(absl::OkStatus())));
}

absl::StatusOr<std::unique_ptr<Switchboard>> LinkSkeleton(
    Store& store, const std::string& session, int rank, int size,
    const std::string& address, absl::Time deadline) {
  return SkeletonLinker(store, session, rank, size, address, deadline).Link();
}

}  // namespace shardkit::internal
