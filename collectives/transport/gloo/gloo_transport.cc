#include "shardkit/collectives/transport/gloo/gloo_transport.h"

#include <atomic>
#include <limits>
#include <map>
#include <new>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/transport/gloo/arrival_hint.h"
#include "shardkit/collectives/transport/gloo/connections.h"
#include "shardkit/collectives/transport/gloo/link_skeleton.h"
#include "shardkit/collectives/transport/gloo/monitor.h"
#include "shardkit/collectives/transport/gloo/signal_guard.h"
#include "shardkit/collectives/transport/gloo/stall_watch.h"
#include "shardkit/collectives/transport/message_route.h"
#include "shardkit/collectives/transport/tree_gather.h"

namespace shardkit::internal {
namespace {

class GlooChannel final : public Channel {
 public:
  GlooChannel(Connections& connections, Monitor& monitor,
              const GroupOptions& options, uint64_t id,
              std::vector<int> members)
      : connections_(connections),
        monitor_(monitor),
        options_(options),
        id_(id),
        members_(std::move(members)),
        route_(*this, static_cast<int>(members_.size()), options.window) {
    monitor_.Track(id_, &calls_);
  }

  ~GlooChannel() override { monitor_.Untrack(id_); }

  void SetObserver(WaitObserver* observer) override { observer_ = observer; }

  absl::Status BeginCall(std::optional<int> partner) override {
    if (monitor_.failed()) return monitor_.status();
    call_ = {};
    if (partner) return absl::OkStatus();
    call_ = {{id_, calls_.load(std::memory_order_relaxed) + 1}, members_, {}};
    calls_.store(call_.id.number, std::memory_order_release);
    return absl::OkStatus();
  }

  void EndCall() override {
    if (free_.size() != posted_.size()) {
      Void(monitor_.failed()
               ? monitor_.status()
               : monitor_.Fail(absl::InternalError(absl::StrCat(
                     "rank ", connections_.rank(), " left a call unfinished"))))
          .IgnoreError();
    }
    guard_.reset();
  }

  Ticket PostSend(Lane lane, int peer, const std::byte* data,
                  int64_t size) override {
    return Post(Direction::kSend, lane, peer, data, size);
  }

  Ticket PostReceive(Lane lane, int peer, std::byte* data,
                     int64_t size) override {
    const bool watched = lane == Lane::kVote && size >= ArrivalHint::kBytes;
    const ArrivalHint hint = watched ? ArrivalHint(data) : ArrivalHint();
    const Ticket ticket = Post(Direction::kReceive, lane, peer, data, size);
    if (ticket != kUnposted) posted_[ticket].hint = hint;
    return ticket;
  }

  absl::Status Wait(Ticket ticket) override {
    if (ticket == kUnposted) return Void(monitor_.status());
    Posted& posted = posted_[ticket];
    posted.hint.Spin();
    // Gloo may report an interruption for a message that is in fact complete.
    // The next try sees that, so allow a few after the connection closes.
    const absl::Status status =
        Poll(posted.lane, posted.peer, /*tries_after_close=*/3,
             [&] { return connections_.Await(posted.operation); });
    if (!status.ok()) return Void(status);
    posted.operation = {};
    free_.push_back(ticket);
    monitor_.NoteProgress();
    return absl::OkStatus();
  }

  absl::Status Watch(Lane lane, int peer,
                     absl::FunctionRef<bool()> done) override {
    if (!guard_) guard_.emplace();
    const absl::Status status = Poll(
        lane, members_[peer], /*tries_after_close=*/1,
        [&] { return done() ? Completion::kDone : Completion::kInterrupted; });
    return status.ok() ? status : Void(status);
  }

  absl::Status NoteProgress() override {
    monitor_.NoteProgress();
    return monitor_.failed() ? Void(monitor_.status()) : absl::OkStatus();
  }

  Route& RouteFor(int, const Stream&) override { return route_; }

  int64_t chunk_bytes() const override { return options_.chunk_bytes; }

 private:
  struct Posted {
    PostedMessage operation;
    int peer = 0;  // A global rank.
    Lane lane = Lane::kVote;
    ArrivalHint hint = {};
  };

  static constexpr Ticket kUnposted = std::numeric_limits<Ticket>::max();

  // No exception leaves this or Poll while the connections are open: it would
  // free the caller's memory, which Gloo may still be using for other messages.
  Ticket Post(Direction direction, Lane lane, int peer, const std::byte* data,
              int64_t size) try {
    if (!guard_) guard_.emplace();
    if (!connections_.IsLinked(members_[peer]) &&
        !Link(lane, members_[peer]).ok()) {
      return kUnposted;
    }
    if (free_.empty()) {
      posted_.emplace_back();
      free_.reserve(posted_.capacity());  // So that Wait never allocates.
      free_.push_back(static_cast<Ticket>(posted_.size()) - 1);
    }
    const Ticket ticket = free_.back();
    free_.pop_back();
    const uint64_t tag = (id_ << 2) | static_cast<uint64_t>(lane);
    posted_[ticket] = {
        connections_.Post(direction, members_[peer], tag, data, size),
        members_[peer], lane};
    return ticket;
  } catch (const std::bad_alloc&) {
    monitor_.FailForLackOfMemory().IgnoreError();
    return kUnposted;
  }

  absl::Status Link(Lane lane, int peer) {
    return Poll(lane, peer, /*tries_after_close=*/0, [&] {
      return connections_.board().AwaitLink(peer) == Switchboard::State::kLinked
                 ? Completion::kDone
                 : Completion::kInterrupted;
    });
  }

  // A peer may finish its part and then leave, so a closed connection counts
  // only once `await` has had more tries.
  absl::Status Poll(Lane lane, int peer, int tries_after_close,
                    absl::FunctionRef<Completion()> await) try {
    std::optional<StallWatch> watch;
    while (true) {
      const Completion state = await();
      if (state == Completion::kDone) return absl::OkStatus();
      if (state == Completion::kBroken ||
          (!connections_.IsOpen(peer) && --tries_after_close < 0)) {
        return monitor_.FailForLossOf(peer);
      }
      if (!watch) {
        watch.emplace(connections_, monitor_, options_, call_, peer,
                      lane == Lane::kVote, observer_);
      }
      SHARDKIT_RETURN_IF_ERROR(watch->Check());
    }
  } catch (const std::bad_alloc&) {
    return monitor_.FailForLackOfMemory();
  }

  // Drops every ticket. That is safe because `error` came from the monitor,
  // which has closed the connections.
  absl::Status Void(absl::Status error) {
    posted_.clear();
    free_.clear();
    return error;
  }

  Connections& connections_;
  Monitor& monitor_;
  const GroupOptions& options_;
  const uint64_t id_;
  const std::vector<int> members_;
  MessageRoute route_;

  std::atomic<uint64_t> calls_{0};
  CallState call_;
  WaitObserver* observer_ = nullptr;
  std::optional<SigpipeGuard> guard_;
  std::vector<Posted> posted_;  // Indexed by ticket.
  std::vector<Ticket> free_;
};

class GlooTransport final : public Transport {
 public:
  GlooTransport(std::unique_ptr<Switchboard> board, GroupOptions options,
                std::string job)
      : options_(std::move(options)),
        job_(std::move(job)),
        connections_(std::make_unique<Connections>(std::move(board))),
        monitor_(std::make_unique<Monitor>(*connections_, !job_.empty())) {}

  absl::Status Start() { return monitor_->StartThread(); }

  // Collective. Tells every rank where all listen, and which share a host.
  absl::Status ShareDirectory(const HostDigest& host, absl::Time deadline) {
    struct Entry {
      Door door;
      HostDigest host;
    };
    const int size = connections_->size();
    std::vector<int> everyone(size);
    std::iota(everyone.begin(), everyone.end(), 0);
    GroupOptions forming = options_;
    forming.arrival_timeout = forming.progress_timeout =
        std::max(deadline - absl::Now(), absl::ZeroDuration()) +
        absl::Seconds(1);
    GlooChannel channel(*connections_, *monitor_, forming, kDirectoryChannel,
                        everyone);
    const absl::Cleanup end_call = [&] { channel.EndCall(); };
    SHARDKIT_RETURN_IF_ERROR(channel.BeginCall(std::nullopt));
    Switchboard& board = connections_->board();
    SHARDKIT_ASSIGN_OR_RETURN(
        const auto entries,
        GatherThroughTree(channel, connections_->rank(), size,
                          Entry{board.own_door(), host}));
    std::map<HostDigest, int> numbers;
    for (int rank = 0; rank < size; ++rank) {
      board.SetDoor(rank, entries[rank].door);
      hosts_.push_back(numbers.try_emplace(entries[rank].host, numbers.size())
                           .first->second);
    }
    if (numbers.size() == 1) hosts_ = {};
    return absl::OkStatus();
  }

  absl::Span<const int> hosts() const override { return hosts_; }
  absl::string_view job() const override { return job_; }

  std::unique_ptr<Channel> OpenChannel(uint64_t id,
                                       std::vector<int> members) override {
    return std::make_unique<GlooChannel>(*connections_, *monitor_, options_, id,
                                         std::move(members));
  }

  absl::Status Fail(const absl::Status& error) override {
    return monitor_->Fail(error);
  }

  absl::Status status() const override { return monitor_->status(); }

  void SetRespondent(uint64_t id, Respondent* respondent) override {
    monitor_->SetRespondent(id, respondent);
  }

  absl::Status Ask(uint64_t id, absl::Span<Question> questions) override {
    uint64_t serial = monitor_->Ask(id, questions);
    for (Question& question : questions) {
      CallState no_call;
      StallWatch watch(*connections_, *monitor_, options_, no_call,
                       question.peer, /*arrival=*/true);
      while (!monitor_->AwaitAnswer(serial, question)) {
        SHARDKIT_RETURN_IF_ERROR(watch.Check());
      }
      ++serial;
    }
    return monitor_->status();
  }

 private:
  const GroupOptions options_;
  const std::string job_;
  const std::unique_ptr<Connections> connections_;
  const std::unique_ptr<Monitor> monitor_;
  std::vector<int> hosts_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<Transport>> ConnectGlooTransport(
    Store& store, const std::string& session, int rank, int size,
    const std::string& address, const HostDigest& host,
    const GroupOptions& options, bool is_one_job, absl::Time deadline) {
  const SigpipeGuard guard;
  SHARDKIT_ASSIGN_OR_RETURN(
      auto board, LinkSkeleton(store, session, rank, size, address, deadline));
  auto transport = std::make_shared<GlooTransport>(std::move(board), options,
                                                   is_one_job ? session : "");
  SHARDKIT_RETURN_IF_ERROR(transport->Start());
  const absl::Status shared = transport->ShareDirectory(host, deadline);
  if (shared.ok()) return transport;
  // A rank that was still linking could only hang up.
  absl::Status cause =
      CatchExceptions([&] { return PublishedFailure(store, session); });
  cause.Update(shared);
  return cause;
}

}  // namespace shardkit::internal
