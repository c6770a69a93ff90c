// The half of PairLines that finds blocking calls which can never end, and
// gives them the errors that they would have had on the shared line.

#include <chrono>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/signals_blocked.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/call/pair_lines.h"

namespace shardkit::internal {

// Without the thread, the arrival timeout still ends such a call.
void PairLines::EnsureReferee() {
  if (referee_.joinable()) return;
  IgnoreExceptions([&] {
    const AllSignalsBlocked inherited_by_the_thread;
    referee_ = std::thread(&PairLines::Referee, this);
  });
}

void PairLines::Referee() {
  constexpr std::chrono::milliseconds kPeriod{50};
  std::tuple<int, bool, uint64_t> seen_before = {};
  std::unique_lock lock(mutex_);
  while (!closing_changed_.wait_for(lock, kPeriod, [&] { return closing_; })) {
    lock.unlock();
    for (int peer = 0; peer < shared_.context.size; ++peer) {
      for (const bool sends : {false, true}) {
        const uint64_t number = pairs_[peer].blocked_in[sends];
        if (number == 0) continue;
        const std::tuple call(peer, sends, number);
        if (std::exchange(seen_before, call) != call) continue;
        const absl::Status status =
            CatchExceptions([&] { return Investigate(peer, sends, number); });
        if (!status.ok()) AbandonCall(shared_.context, status).IgnoreError();
      }
    }
    lock.lock();
  }
}

uint64_t PairLines::CallsBegun(int peer, bool sends) const {
  const Line* const line = Find(peer, sends);
  return line == nullptr ? 0 : line->pair_calls();
}

// While one is, its callback may yet make the call that a peer waits for.
bool PairLines::NoneIsStarted() const {
  bool none = true;
  ForEachLine([&](const Line& line) { none &= line.queue->idle(); });
  return none;
}

absl::Status PairLines::Investigate(int peer, bool sends, uint64_t number) {
  // Of two ranks whose calls cross, only the lower may act on it.
  const bool may_refuse = shared_.context.rank < peer && NoneIsStarted();
  Question question{members_[peer],
                    {static_cast<uint64_t>(Topic::kStalled), sends, number,
                     shared_.collective_calls(),
                     may_refuse ? CallsBegun(peer, !sends) : ~uint64_t{0}}};
  Transport& transport = shared_.context.transport;
  SHARDKIT_RETURN_IF_ERROR(transport.Ask(id_, absl::MakeSpan(&question, 1)));
  if (question.answer == kCrossed) RefuseCrossedCall(peer, !sends);
  if (question.answer != kInCollective) return absl::OkStatus();
  return transport.Fail(absl::AbortedError(absl::StrCat(
      "ranks disagree on the operation: rank ", shared_.context.global_rank,
      " is in Send or Receive, but rank ", members_[peer],
      " is in a collective call")));
}

// The asker cannot go on until this rank begins call `number` on their line.
// This rank is stuck too if it is in a call that the asker has not begun. That
// state lasts, so what is read after it is consistent with it.
PairLines::Verdict PairLines::Judge(int asker, const Question::Words& words) {
  const auto [topic, asker_sends, number, collectives, calls_back] = words;
  const bool sends = asker_sends == 0;
  Verdict verdict = kNothing;
  if (pairs_[asker].blocked_in[!sends] > calls_back) {
    verdict = kCrossed;
  } else if (shared_.collective_calls() > collectives &&
             (shared_.queue->idle() || shared_.queue->awaited())) {
    verdict = kInCollective;
  }
  if (!NoneIsStarted() || CallsBegun(asker, sends) >= number) return kNothing;
  if (verdict == kCrossed) pairs_[asker].crossed = true;
  return verdict;
}

// Makes the call that the peer is waiting for, with an error as its vote.
void PairLines::RefuseCrossedCall(int peer, bool sends) {
  const absl::Status queued = CatchExceptions([&] {
    Line& line = Open(peer, sends);
    const absl::Status error = Invalid(
        "ranks disagree on the sender (one must call Send and the other "
        "Receive): both call ",
        sends ? "Receive" : "Send");
    Task::Body refuse = [&line, peer, error] {
      line.Enter();
      line.Refuse(peer, error);
      line.Leave();
      return absl::OkStatus();
    };
    const auto task = line.queue->Push(refuse);
    // The peer must hear of it even if this process exits next.
    if (task.ok()) (*task)->Wait().IgnoreError();
    return task.status();
  });
  if (!queued.ok()) AbandonCall(shared_.context, queued).IgnoreError();
}

}  // namespace shardkit::internal
