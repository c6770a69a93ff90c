#include "shardkit/shard/sync/subscriber.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/interruption.h"
#include "shardkit/base/process_id.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/rendezvous/session_keys.h"
#include "shardkit/shard/internal/agree.h"
#include "shardkit/shard/sync/bridge/access.h"
#include "shardkit/shard/sync/bridge/bridge.h"

namespace shardkit {
namespace internal {
namespace {

constexpr char kReceive[] = "Subscriber::Receive";

// Whether trying again may help, with no change by the user.
bool IsLostPublisher(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status) ||
         absl::IsAborted(status);
}

}  // namespace
}  // namespace internal

// Between calls of Receive, the bridge's thread joins and waits for an offer.
// The ranks of the engine decide everything else together.
class Subscriber::State {
 public:
  using Bridge = internal::Bridge;

  State(internal::Side side, Mapping mapping, std::string token)
      : side_(std::move(side)),
        mapping_(std::move(mapping)),
        token_(std::move(token)) {}

  absl::Status Join() {
    bridge_ = std::make_unique<Bridge>(side_);
    bridge_->Begin(
        [this, &bridge = *bridge_, id = absl::StrCat(token_, "-", attempt_)] {
          SHARDKIT_RETURN_IF_ERROR(bridge.JoinAsEngine(id, mapping_));
          return bridge.AwaitOffer();
        });
    return absl::OkStatus();
  }

  absl::StatusOr<bool> Receive(absl::Duration patience) {
    const absl::Time deadline = absl::Now() + patience;
    while (true) {
      bool over = false;
      const absl::StatusOr<bool> received = TakeTurn(deadline, over);
      if (!received.ok()) Leave();
      if (!received.ok() || *received) return received;
      if (over) break;
    }
    if (!torn_) return false;
    return side_.group.communicator().InContext(
        internal::kReceive,
        absl::DataLossError("a transfer broke off, so the tensors hold a "
                            "mixture of versions until one succeeds"));
  }

  std::optional<int64_t> version() const { return version_; }
  absl::Status obstacle() const {
    return bridge_ == nullptr ? obstacle_
                              : bridge_->reach().value_or(obstacle_);
  }

  absl::Status Refuse(const absl::Status& error) {
    Leave();
    version_.reset();
    return side_.Greatest(internal::kReceive, error, {});
  }

 private:
  void Leave() {
    bridge_ = nullptr;
    ++attempt_;
  }

  // Collective. Tells each rank of an error that only the user can put right.
  absl::Status Agree(const absl::Status& own, absl::Span<int32_t> numbers) {
    obstacle_ = own.ok() ? obstacle_ : own;
    return side_.Greatest(
        internal::kReceive,
        internal::IsLostPublisher(own) ? absl::OkStatus() : own, numbers);
  }

  // Waits a moment for an offer, and takes it.
  absl::StatusOr<bool> TakeTurn(absl::Time deadline, bool& over) {
    const absl::Duration slice =
        std::min(deadline - absl::Now(), absl::Milliseconds(100));
    absl::Status own = bridge_ != nullptr
                           ? absl::OkStatus()
                           : internal::CatchExceptions([&] { return Join(); });
    const bool done = own.ok() && bridge_->work().WaitFor(slice);
    if (done) own = bridge_->work().Wait();
    std::array<int32_t, 3> news = {
        !own.ok(), done,
        absl::Now() >= deadline ||
            internal::InterruptionScope::CallerGivesUp()};
    SHARDKIT_RETURN_IF_ERROR(Agree(own, absl::MakeSpan(news)));
    const auto [lost, offered, expired] = news;
    over = expired != 0;
    if (lost == 0) return offered != 0 ? Take() : false;
    SHARDKIT_RETURN_IF_ERROR(Rejoin());
    return false;
  }

  absl::Status Rejoin() {
    Leave();
    return internal::DoAndAgree(side_.group, internal::kReceive,
                                [&] { return Join(); });
  }

  absl::StatusOr<bool> Take() {
    obstacle_ = absl::OkStatus();
    Bridge::Progress own_progress = Bridge::kUntouched;
    const absl::Status own = internal::CatchExceptions([&] {
      SHARDKIT_RETURN_IF_ERROR(bridge_->work().Wait());
      return bridge_->Transfer(own_progress);
    });
    // Every rank has heard of a bad argument. Of the rest, some may not have.
    if (!own.ok() && !absl::IsInvalidArgument(own))
      bridge_->Cancel(own.message());
    std::array<int32_t, 2> outcome = {!own.ok(), own_progress};
    if (absl::Status agreed = side_.Greatest(
            internal::kReceive, absl::OkStatus(), absl::MakeSpan(outcome));
        !agreed.ok()) {
      version_.reset();
      torn_ = true;
      return agreed;
    }
    const auto [lost, progress] = outcome;
    const bool whole = progress == Bridge::kWhole;
    if (progress != Bridge::kUntouched) {
      torn_ = !whole;
      version_ =
          whole ? std::optional(bridge_->offered_version()) : std::nullopt;
    }
    if (lost != 0) {
      if (!whole) SHARDKIT_RETURN_IF_ERROR(Agree(own, {}));
      SHARDKIT_RETURN_IF_ERROR(Rejoin());
    } else {
      bridge_->Begin([&bridge = *bridge_] { return bridge.AwaitOffer(); });
    }
    return whole;
  }

  const internal::Side side_;
  const Mapping mapping_;
  const std::string token_;  // The same on every rank, as is the attempt.
  int64_t attempt_ = 0;
  std::optional<int64_t> version_;
  bool torn_ = false;
  absl::Status obstacle_;
  std::unique_ptr<Bridge> bridge_;
};

absl::StatusOr<Subscriber> Subscriber::Create(
    const ProcessGroup& group, const std::string& address,
    const DistributedDictView& tensors, const Mapping& mapping) {
  constexpr char kOperation[] = "Subscriber::Create";
  SHARDKIT_ASSIGN_OR_RETURN(
      internal::Side side,
      internal::Side::Create(group, kOperation, address, tensors));
  const auto make_token = [&]() -> absl::StatusOr<std::string> {
    if (side.endpoint.port == 0)
      return internal::Invalid(
          "the port is 0; expected the one in Publisher::address");
    return side.leads() ? internal::RandomToken() : "";
  };
  SHARDKIT_ASSIGN_OR_RETURN(
      std::string token,
      side.FromLeader(kOperation, internal::CatchExceptions(make_token)));
  std::shared_ptr<State> state;
  SHARDKIT_RETURN_IF_ERROR(internal::DoAndAgree(group, kOperation, [&] {
    state = {new State(std::move(side), mapping, std::move(token)),
             internal::DeleteInOwnProcess()};
    return state->Join();
  }));
  return Subscriber(std::move(state));
}

absl::StatusOr<bool> Subscriber::Receive(absl::Duration patience) const {
  return internal::CatchExceptions([&] { return state_->Receive(patience); });
}

std::optional<int64_t> Subscriber::version() const { return state_->version(); }

absl::Status Subscriber::last_obstacle() const { return state_->obstacle(); }

absl::Status internal::SyncAccess::Refuse(const Subscriber& subscriber,
                                          const absl::Status& error) {
  return subscriber.state_->Refuse(error);
}

}  // namespace shardkit
