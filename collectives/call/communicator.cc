#include "shardkit/collectives/call/communicator.h"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <set>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/environment.h"
#include "shardkit/base/process_id.h"
#include "shardkit/base/rank_list.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/stopwatch.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/collectives/call/call.h"
#include "shardkit/collectives/call/line.h"
#include "shardkit/collectives/call/pair_lines.h"

namespace shardkit::internal {
namespace {

bool LogIsOn() {
  return absl::string_view(EnvironmentVariable("SHARDKIT_LOG", "0")) != "0";
}

absl::Status AddClosedNotice(const absl::Status& error) {
  const absl::Status longer = CatchExceptions([&] {
    return absl::Status(
        error.code(),
        absl::StrCat(error.message(), "; this group is now closed"));
  });
  return longer.code() == error.code() ? longer : error;
}

Hosts HostsOf(const std::vector<int>& members,
              absl::Span<const int> job_hosts) {
  if (job_hosts.empty()) return Hosts({});
  std::vector<int> labels = members;
  for (int& label : labels) label = job_hosts[label];
  return Hosts(labels);
}

class FunctionOperation final : public Operation {
 public:
  FunctionOperation(absl::string_view name, std::optional<int> partner,
                    bool sends, Communicator::Build build,
                    internal::Describe describe)
      : Operation(name, partner, sends), build_(build), describe_(describe) {}

  absl::Status Build(Exchange& exchange) override { return build_(exchange); }
  void Describe(Signature& signature) const override { describe_(signature); }

 private:
  Communicator::Build build_;
  internal::Describe describe_;
};

}  // namespace

std::shared_ptr<Communicator> Communicator::Create(
    std::shared_ptr<Transport> transport, const GroupOptions& options,
    uint64_t id, std::vector<int> members, int rank, std::string name) {
  return {new Communicator(std::move(transport), options, id,
                           std::move(members), rank, std::move(name)),
          // A forked child has none of the threads, and shares Gloo's epoll
          // set. Tearing down would hang the child and cut off the parent.
          DeleteInOwnProcess()};
}

Communicator::Communicator(std::shared_ptr<Transport> transport,
                           GroupOptions options, uint64_t id,
                           std::vector<int> members, int rank, std::string name)
    : transport_(std::move(transport)),
      options_(std::move(options)),
      id_(id),
      members_(std::move(members)),
      ranks_(members_.begin(), members_.end()),
      hosts_(HostsOf(members_, transport_->hosts())),
      rank_(rank),
      process_(ProcessId()),
      log_(LogIsOn()),
      index_of_(*std::max_element(members_.begin(), members_.end()) + 1, -1),
      record_(std::make_unique<GroupRecord>(*transport_, id_, members_, rank_,
                                            options_, std::move(name))),
      line_(std::make_unique<Line>(*transport_, id_, members_, rank_, options_,
                                   *record_)),
      pair_lines_(
          std::make_unique<PairLines>(*line_, id_, members_, options_)) {
  for (int i = 0; i < size(); ++i) {
    everyone_.push_back(i);
    index_of_[members_[i]] = i;
  }
}

Communicator::~Communicator() = default;

absl::StatusOr<int> Communicator::IndexOf(GlobalRank rank) const {
  const auto index = static_cast<size_t>(rank.value());
  if (index < index_of_.size() && index_of_[index] >= 0)
    return index_of_[index];
  return Invalid("rank ", rank.value(), " is not in the group, which has ",
                 RankList(members_));
}

absl::Status Communicator::CheckRank(absl::string_view what,
                                     GroupRank rank) const {
  if (rank.value() >= 0 && rank.value() < size()) return absl::OkStatus();
  return Invalid(what, " is group rank ", rank.value(), "; expected 0 to ",
                 size() - 1);
}

int64_t Communicator::payload_limit() const {
  return line_->context.agreement.PayloadLimit({});
}

int64_t Communicator::small_bytes() const {
  return line_->context.channel->vote_payload_bytes();
}

absl::Span<const int> Communicator::job_hosts() const {
  return transport_->hosts();
}

absl::Status Communicator::Run(absl::string_view name, Build build,
                               Describe describe, std::optional<int> partner,
                               bool sends) {
  return Run(FunctionOperation(name, partner, sends, build, describe));
}

absl::Status Communicator::Run(Operation& operation) {
  return Run(operation, /*prepared=*/nullptr);
}

std::unique_ptr<Call> Communicator::Prepare(Operation& operation) {
  if (!CheckCaller(operation).ok()) return nullptr;
  auto call = std::make_unique<Call>(line_->context, /*repeated=*/true);
  call->Prepare(operation);
  return call;
}

absl::Status Communicator::CheckCaller(const Operation& operation) const {
  if (process_ != ProcessId()) {
    return absl::FailedPreconditionError(
        "a forked child cannot use its parent's group");
  }
  const std::optional<int> partner = operation.partner();
  if (!partner) return absl::OkStatus();
  if (*partner == rank_) return Invalid("the peer is this rank itself");
  return CheckRank("the peer", GroupRank(*partner));
}

absl::StatusOr<Line*> Communicator::Enter(const Operation& operation) {
  SHARDKIT_RETURN_IF_ERROR(CheckCaller(operation));
  Line* line = line_.get();
  if (const std::optional<int> partner = operation.partner()) {
    if (Line* const own = pair_lines_->Find(*partner, operation.sends())) {
      if (own->queue->HeldByThisThread()) {
        line = own;
      } else if (!own->queue->idle()) {
        own->queue->Drain();  // First, as its callbacks may need the other.
      }
    }
  }
  if (line->Enter()) return line;
  return absl::FailedPreconditionError(
      "the group is already in a call; give each thread a subgroup of its own");
}

absl::Status Communicator::Run(Operation& operation, Call* prepared) {
  const absl::StatusOr<Line*> entered =
      CatchExceptions([&] { return Enter(operation); });
  if (!entered.ok()) return InContext(operation.name(), entered.status());
  Line& line = **entered;
  const bool shared = &line == line_.get();

  const Stopwatch stopwatch;
  Note note;
  const auto [moved, totals] =
      shared && operation.partner()
          ? pair_lines_->RunBlocking(operation, prepared, note, stopwatch)
          : line.Run(operation, shared ? prepared : nullptr, note, stopwatch);
  const auto time = stopwatch.Elapsed();
  line.counters.AddCall(moved.ok(), totals, time);
  if (log_) {
    Log(operation.name(), moved.status(), totals,
        std::chrono::duration_cast<std::chrono::microseconds>(time).count());
  }
  line.Leave();

  if (moved.ok()) {
    // Any further calls are part of this one, whichever thread makes them.
    std::optional<CallLabel> label;
    if (Label::Current().hash != operation.label().hash)
      label.emplace(operation.label());
    if (*moved) return operation.Continue();
    return operation.Reconcile(note);
  }
  record_->NoteFailure();
  absl::Status error = moved.status();
  if (error == transport_->status()) error = AddClosedNotice(error);
  return InContext(operation.name(), error);
}

Work Communicator::Start(const Operation& kind,
                         absl::StatusOr<Task::Body> run) {
  const absl::Status refusal =
      CatchExceptions([&] { return CheckCaller(kind); });
  if (!refusal.ok()) return Work(InContext(kind.name(), refusal));
  const std::optional<int> partner = kind.partner();
  auto task = !run.ok() ? run.status()
              : partner ? pair_lines_->Push(*partner, kind.sends(), *run)
                        : line_->queue->Push(*run);
  if (task.ok()) return Work(*std::move(task));
  if (!partner) return Work(Run(FailedOperation(kind, task.status())));
  // Waiting here to tell the peer could be the deadlock that Start avoids.
  return Work(InContext(kind.name(), AddClosedNotice(AbandonCall(
                                         line_->context, task.status()))));
}

absl::Status Communicator::AwaitStarted(absl::string_view name) {
  return StartTask(name, [] { return absl::OkStatus(); }).Wait();
}

Work Communicator::StartTask(absl::string_view name, Task::Body task) {
  const absl::Status refusal = CatchExceptions(
      [&] { return CheckCaller(FailedOperation(name, {}, false, {})); });
  if (!refusal.ok()) return Work(InContext(name, refusal));
  if (auto queued = line_->queue->Push(task); queued.ok()) {
    return Work(*std::move(queued));
  }
  if (!line_->queue->HeldByThisThread()) line_->queue->Drain();
  return Work(CatchExceptions([&] { return task(); }));
}

bool Communicator::SharesMemoryWith(int rank) const {
  return rank != rank_ && line_->context.channel->SharesMemoryWith(rank);
}

void Communicator::Log(absl::string_view operation, const absl::Status& status,
                       const Exchange::Totals& moved,
                       int64_t microseconds) const {
  const int shared = CountSharedPeers();
  const char* const transport =
      shared == 0 ? "tcp" : (shared == size() - 1 ? "shm" : "shm+tcp");
  IgnoreExceptions([&] {
    const std::string line = absl::StrCat(
        "time=",
        absl::FormatTime("%Y-%m-%dT%H:%M:%E6SZ", absl::Now(),
                         absl::UTCTimeZone()),
        " group=", Quote(name()), " shardkit: rank=", members_[rank_],
        " group_size=", size(), " operation=", operation,
        " transport=", transport, " sent=", moved.bytes_sent,
        " received=", moved.bytes_received, " microseconds=", microseconds,
        " status=", absl::StatusCodeToString(status.code()), "\n");
    std::fputs(line.c_str(), stderr);
  });
}

int Communicator::CountSharedPeers() const {
  int count = 0;
  for (int peer = 0; peer < size(); ++peer) {
    if (SharesMemoryWith(peer)) ++count;
  }
  return count;
}

std::string Communicator::WhyDeviceDataIsStaged() const {
  std::string staged = line_->context.device_pairs.note();
  pair_lines_->ForEachLine([&](const Line& line) {
    if (staged.empty()) staged = line.context.device_pairs.note();
  });
  return staged;
}

GroupTransports Communicator::transports() const {
  const int shared = CountSharedPeers();
  const std::string staged = WhyDeviceDataIsStaged();
  std::string note = transport_->note();
  absl::StrAppend(&note, note.empty() || staged.empty() ? "" : "; ", staged);
  return {shared, size() - 1 - shared, note};
}

int Communicator::CountDeviceRingPeers() const {
  std::set<int> served = line_->context.device_pairs.peers_served();
  pair_lines_->ForEachLine([&](const Line& line) {
    served.merge(line.context.device_pairs.peers_served());
  });
  return static_cast<int>(served.size());
}

GroupCounters Communicator::counters() const {
  GroupCounters sum = line_->counters.Read();
  pair_lines_->ForEachLine([&](const Line& line) {
    const GroupCounters more = line.counters.Read();
    sum.calls += more.calls;
    sum.failed_calls += more.failed_calls;
    sum.bytes_sent += more.bytes_sent;
    sum.bytes_received += more.bytes_received;
    sum.time += more.time;
  });
  return sum;
}

void Communicator::ResetUsage() {
  line_->counters.Reset();
  line_->log.Clear();
}

std::string Communicator::name() const { return record_->name(); }

void Communicator::SetName(std::string name) {
  if (process_ == ProcessId()) record_->SetName(std::move(name));
}

std::shared_ptr<Communicator> Communicator::Subgroup(std::vector<int> members,
                                                     uint64_t occasion,
                                                     std::string name) const {
  if (name.empty()) name = absl::StrCat(this->name(), "/", occasion);
  Signature identity;
  identity.Mix(id_);
  identity.Mix(occasion);
  for (const int member : members) identity.Mix(member);
  const auto self = std::find(members.begin(), members.end(), members_[rank_]);
  const int rank = static_cast<int>(self - members.begin());
  return Create(transport_, options_, identity.digest()[0], std::move(members),
                rank, std::move(name));
}

absl::Status Communicator::InContext(absl::string_view operation,
                                     const absl::Status& status) const {
  if (status.ok()) return status;
  if (id_ == 0) {
    return Annotate(status, operation, " on rank ", rank_, " of ", size());
  }
  return Annotate(status, operation, " on rank ", members_[rank_],
                  " (group rank ", rank_, " of ", size(), ")");
}

void Communicator::Abort(absl::string_view reason) {
  if (process_ != ProcessId()) return;
  const absl::Status error = CatchExceptions([&] {
    return absl::AbortedError(absl::StrCat("rank ", members_[rank_],
                                           " called Abort",
                                           reason.empty() ? "" : ": ", reason));
  });
  (absl::IsAborted(error) ? transport_->Fail(error)
                          : AbandonCall(line_->context, error))
      .IgnoreError();
}

absl::Status Communicator::status() const { return transport_->status(); }

}  // namespace shardkit::internal
