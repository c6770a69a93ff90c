#include "shardkit/collectives/call/pair_lines.h"

#include <algorithm>
#include <new>
#include <utility>

#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"

namespace shardkit::internal {

PairLines::PairLines(Line& shared, uint64_t id, const std::vector<int>& members,
                     const GroupOptions& options)
    : shared_(shared),
      id_(id),
      members_(members),
      options_(options),
      pairs_(members.size()) {
  shared_.context.transport.SetRespondent(id_, this);
}

PairLines::~PairLines() {
  shared_.queue->Close();  // It may still be separating.
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  closing_changed_.notify_one();
  if (referee_.joinable()) referee_.join();
  shared_.context.transport.SetRespondent(id_, nullptr);
  for (const Pair& pair : pairs_) {
    for (const auto& line : pair.lines) delete line.load();
  }
}

void PairLines::ForEachLine(absl::FunctionRef<void(const Line&)> visit) const {
  for (const Pair& pair : pairs_) {
    for (const Line* const line : pair.lines) {
      if (line != nullptr) visit(*line);
    }
  }
}

Line& PairLines::Open(int peer, bool sends) {
  if (Line* const line = Find(peer, sends)) return *line;
  const std::lock_guard lock(mutex_);
  std::atomic<Line*>& line = pairs_[peer].lines[sends];
  if (line == nullptr) {
    const int rank = shared_.context.rank;
    Signature identity;
    identity.Mix(id_);
    identity.Add("the sender", sends ? rank : peer);
    identity.Add("the receiver", sends ? peer : rank);
    auto made =
        std::make_unique<Line>(shared_.context.transport, identity.digest()[0],
                               members_, rank, options_, shared_.record);
    // A collective's callback holds up the task that would separate the pair,
    // so it must do that itself before it waits. Its hold keeps `this` alive.
    made->queue->SetBeforeWaiting([this, peer, shared = shared_.queue] {
      if (shared->HeldByThisThread() && AwaitsSeparation(peer)) Separate();
    });
    line = made.release();
  }
  return *line;
}

absl::StatusOr<std::shared_ptr<Task>> PairLines::Push(int peer, bool sends,
                                                      Task::Body& body) try {
  Pair& pair = pairs_[peer];
  if ((pair.state & kSeparated) == 0 && !pair.must_separate.exchange(true)) {
    Task::Body separate = [this] {
      Separate();
      return absl::OkStatus();
    };
    SHARDKIT_RETURN_IF_ERROR(shared_.queue->Push(separate).status());
  }
  return Open(peer, sends).queue->Push(body);
} catch (const std::bad_alloc&) {
  return OutOfMemory();
}

bool PairLines::AwaitsSeparation(int peer) const {
  return pairs_[peer].must_separate && (pairs_[peer].state & kSeparated) == 0;
}

void PairLines::Separate() {
  shared_.Enter();
  SeparateThoseThatMust();
  shared_.Leave();
}

void PairLines::SeparateThoseThatMust() {
  const absl::Status status = CatchExceptions([&] { return AskToSeparate(); });
  if (!status.ok()) AbandonCall(shared_.context, status).IgnoreError();
}

// All at once, since an answer takes milliseconds.
absl::Status PairLines::AskToSeparate() {
  std::vector<int> peers;
  std::vector<Question> questions;
  for (int peer = 0; peer < shared_.context.size; ++peer) {
    if (!pairs_[peer].must_separate) continue;
    const uint64_t state = pairs_[peer].state.fetch_or(kSeparated);
    if ((state & kSeparated) != 0) continue;
    peers.push_back(peer);
    questions.push_back(
        {members_[peer], {static_cast<uint64_t>(Topic::kSeparate), state}});
  }
  SHARDKIT_RETURN_IF_ERROR(
      shared_.context.transport.Ask(id_, absl::MakeSpan(questions)));
  for (size_t i = 0; i < peers.size(); ++i) {
    if (questions[i].answer != kCalledOff) continue;
    shared_.Refuse(peers[i], absl::CancelledError());
  }
  return absl::OkStatus();
}

uint64_t PairLines::Respond(int asker, const Question::Words& words) {
  const auto member = std::find(members_.begin(), members_.end(), asker);
  if (member == members_.end()) return kNothing;
  const int peer = static_cast<int>(member - members_.begin());
  if (static_cast<Topic>(words[0]) == Topic::kStalled)
    return Judge(peer, words);
  Pair& pair = pairs_[peer];
  const uint64_t state = pair.state.fetch_or(kSeparated);
  if ((state & kSeparated) != 0 || state <= words[1]) return kNothing;
  pair.called_off = true;
  return kCalledOff;
}

Line::Outcome PairLines::RunBlocking(Operation& operation, Call* prepared,
                                     Note& note, const Stopwatch& began) {
  Pair& pair = pairs_[*operation.partner()];
  // A callback's call may be ahead of the task that would do this.
  if (AwaitsSeparation(*operation.partner())) SeparateThoseThatMust();
  if ((pair.state.fetch_add(2) & kSeparated) == 0) {
    Line::Outcome outcome = shared_.Run(operation, prepared, note, began);
    if (!pair.called_off) return outcome;
  }
  return RunBlockingOnOwnLine(operation, note);
}

Line::Outcome PairLines::RunBlockingOnOwnLine(Operation& operation,
                                              Note& note) {
  const int peer = *operation.partner();
  const bool sends = operation.sends();
  const absl::StatusOr<Line*> opened = CatchExceptions(
      [&]() -> absl::StatusOr<Line*> { return &Open(peer, sends); });
  if (!opened.ok()) return {AbandonCall(shared_.context, opened.status())};
  EnsureReferee();
  Pair& pair = pairs_[peer];
  Line& line = **opened;
  line.Enter();  // Any rival would have had to enter the shared line.
  pair.blocked_in[sends] = line.pair_calls() + 1;
  Line::Outcome outcome =
      line.Run(operation, /*prepared=*/nullptr, note, Stopwatch());
  pair.blocked_in[sends] = 0;
  line.Leave();
  if (pair.crossed && pair.crossed.exchange(false)) {
    RefuseCrossedCall(peer, !sends);
  }
  return outcome;
}

}  // namespace shardkit::internal
