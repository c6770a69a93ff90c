#include "shardkit/collectives/transport/in_process/in_process_transport.h"

#include <algorithm>
#include <list>
#include <map>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/transport/in_process/parcel_route.h"
#include "shardkit/collectives/transport/in_process/scheduler.h"
#include "shardkit/collectives/transport/message_route.h"

namespace shardkit::internal {
namespace {

// A message that one end has posted, or both. Its bytes are copied as late as
// possible, when an end waits for it, which exposes memory that is reused
// early.
struct SimulatedMessage {
  int posts = 0;
  bool copied = false;
  const std::byte* from = nullptr;
  int64_t size = 0;
  std::byte* to = nullptr;
  int64_t capacity = 0;
};

// What the members of one group share.
struct GroupMail {
  // Messages that only one end has posted, by sender, receiver and lane.
  struct Unmatched {
    bool sends = false;
    std::list<std::shared_ptr<SimulatedMessage>> messages;
  };
  std::map<std::tuple<int, int, Lane>, Unmatched> unmatched;
  Parcels parcels;
};

struct SimulatedJob {
  Scheduler scheduler;
  const uint64_t seed;
  const GroupOptions& options;
  const SimulatedNetwork& network;
  std::map<uint64_t, GroupMail> groups;  // By channel.
};

class InProcessChannel final : public Channel {
 public:
  InProcessChannel(SimulatedJob& job, uint64_t id, std::vector<int> members,
                   int self)
      : job_(job),
        mail_(job.groups[id]),
        members_(std::move(members)),
        self_(self),
        rank_(
            static_cast<int>(std::find(members_.begin(), members_.end(), self) -
                             members_.begin())),
        messages_(*this, static_cast<int>(members_.size()), job.options.window),
        parcels_(job.scheduler, mail_.parcels, members_, rank_,
                 job.options.window) {}

  absl::Status BeginCall(std::optional<int>) override { return NoteProgress(); }

  void EndCall() override {
    if (outstanding_ != 0) {
      job_.scheduler
          .Fail(absl::InternalError(
              absl::StrCat("rank ", self_, " left a call unfinished")))
          .IgnoreError();
    }
    outstanding_ = 0;
    posted_.clear();
  }

  Ticket PostSend(Lane lane, int peer, const std::byte* data,
                  int64_t size) override {
    SimulatedMessage& message = Post(lane, peer, /*sends=*/true);
    if (job_.network.on_send) job_.network.on_send(self_, members_[peer], size);
    message.from = data;
    message.size = size;
    return static_cast<Ticket>(posted_.size()) - 1;
  }

  Ticket PostReceive(Lane lane, int peer, std::byte* data,
                     int64_t size) override {
    SimulatedMessage& message = Post(lane, peer, /*sends=*/false);
    message.to = data;
    message.capacity = size;
    return static_cast<Ticket>(posted_.size()) - 1;
  }

  absl::Status Wait(Ticket ticket) override {
    const std::shared_ptr<SimulatedMessage> message =
        std::move(posted_[ticket]);
    SHARDKIT_RETURN_IF_ERROR(
        job_.scheduler.Await(self_, [&] { return message->posts == 2; }));
    --outstanding_;
    if (message->size > message->capacity) {
      return job_.scheduler.Fail(absl::InternalError(absl::StrCat(
          "a message has ", message->size,
          " bytes, but its receiver has room for ", message->capacity)));
    }
    if (!std::exchange(message->copied, true)) {
      std::copy_n(message->from, message->size, message->to);
    }
    return absl::OkStatus();
  }

  absl::Status Watch(Lane, int, absl::FunctionRef<bool()> done) override {
    return job_.scheduler.Await(self_, done);
  }

  absl::Status NoteProgress() override { return job_.scheduler.status(); }

  // Half of the seeds give all pairs one route or all the other.
  Route& RouteFor(int peer, const Stream&) override {
    const uint64_t mixture = job_.seed % 4;
    const uint64_t pair = (rank_ + 1) * (peer + 1) + job_.seed / 4;
    if (mixture < 2 ? mixture == 0 : pair % 3 == 0) return messages_;
    return parcels_;
  }

  int64_t chunk_bytes() const override { return job_.options.chunk_bytes; }

 private:
  SimulatedMessage& Post(Lane lane, int peer, bool sends) {
    job_.scheduler.MaybeYield(self_);
    const auto key =
        sends ? std::tuple(rank_, peer, lane) : std::tuple(peer, rank_, lane);
    GroupMail::Unmatched& queue = mail_.unmatched[key];
    if (queue.messages.empty() || queue.sends == sends) {
      queue.sends = sends;
      posted_.push_back(
          queue.messages.emplace_back(std::make_shared<SimulatedMessage>()));
    } else {
      posted_.push_back(std::move(queue.messages.front()));
      queue.messages.pop_front();
      if (queue.messages.empty()) mail_.unmatched.erase(key);
      job_.scheduler.Wake(members_[peer]);
    }
    ++outstanding_;
    ++posted_.back()->posts;
    return *posted_.back();
  }

  SimulatedJob& job_;
  GroupMail& mail_;
  const std::vector<int> members_;
  const int self_;  // A global rank.
  const int rank_;
  MessageRoute messages_;
  ParcelRoute parcels_;
  std::vector<std::shared_ptr<SimulatedMessage>>
      posted_;  // By ticket, for this call.
  int outstanding_ = 0;
};

class InProcessTransport final : public Transport {
 public:
  InProcessTransport(SimulatedJob& job, int rank) : job_(job), rank_(rank) {}

  std::unique_ptr<Channel> OpenChannel(uint64_t id,
                                       std::vector<int> members) override {
    return std::make_unique<InProcessChannel>(job_, id, std::move(members),
                                              rank_);
  }

  absl::Status Fail(const absl::Status& error) override {
    return job_.scheduler.Fail(error);
  }

  absl::Status status() const override { return job_.scheduler.status(); }

  absl::Span<const int> hosts() const override { return job_.network.hosts; }

 private:
  SimulatedJob& job_;
  const int rank_;
};

}  // namespace

absl::Status RunInProcess(
    int size, uint64_t seed, const GroupOptions& options,
    absl::FunctionRef<void(int rank, std::shared_ptr<Transport>)> body,
    const SimulatedNetwork& network) {
  SimulatedJob job{Scheduler(size, seed), seed, options, network, {}};
  job.scheduler.Run([&](int rank) {
    body(rank, std::make_shared<InProcessTransport>(job, rank));
  });
  return job.scheduler.status();
}

}  // namespace shardkit::internal
