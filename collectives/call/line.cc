#include "shardkit/collectives/call/line.h"

#include <utility>

#include "absl/time/clock.h"
#include "shardkit/base/catch_exceptions.h"

namespace shardkit::internal {

bool Line::EnterBehindOthers() {
  if (queue->HeldByThisThread()) {
    // Only a call that was started during another thread's blocking call waits
    // here. It polls, so that a blocking call has nobody to wake.
    while (!TryTake()) absl::SleepFor(absl::Microseconds(200));
    return true;
  }
  // The line's user is a blocking call only if no task has come since Drain.
  uint64_t pushed = 0;
  do {
    pushed = queue->pushed();
    queue->Drain();
    if (TryTake()) return true;
  } while (queue->pushed() != pushed);
  return false;
}

Line::Outcome Line::Run(Operation& operation, Call* prepared, Note& note,
                        const Stopwatch& began) {
  std::atomic<uint64_t>& count = begun_[operation.partner().has_value()];
  count.store(count.load(std::memory_order_relaxed) + 1,
              std::memory_order_release);
  const bool logged = !record.is_closed();
  const bool repeats = logged && prepared != nullptr && !prepared->failed() &&
                       log.Repeat(prepared->facts(), began);
  if (logged && !repeats) log.Begin(operation, began);
  TraceSpan span;
  if (TraceSpan::is_on() && logged) record.BeginSpan(log, span);
  Channel& channel = *context.channel;
  Call* call = prepared;
  Outcome outcome{false};
  try {
    if (absl::Status begun = channel.BeginCall(operation.partner());
        !begun.ok()) {
      outcome.moved = std::move(begun);
    } else {
      if (call == nullptr) call = &plain_calls_.Prepare(operation);
      if (logged && !repeats && !call->failed()) log.Describe(call->facts());
      outcome.moved = call->Run();
    }
  } catch (...) {
    outcome.moved = AbandonCall(context, CurrentExceptionAsStatus());
  }
  channel.EndCall();
  if (outcome.moved.ok()) {
    if (*outcome.moved) {
      outcome.totals = call->totals();
    } else {
      context.agreement.ReadNote(note);
    }
  }
  if (prepared == nullptr) plain_calls_.Finish();
  if (logged) log.End(outcome.moved.status().code());
  if (span.begun()) GroupRecord::EndSpan(log, span);
  return outcome;
}

void Line::Refuse(int partner, const absl::Status& error) {
  FailedOperation refusal("Send", partner, /*sends=*/true, error);
  Note unused;
  Run(refusal, /*prepared=*/nullptr, unused, Stopwatch());
}

}  // namespace shardkit::internal
