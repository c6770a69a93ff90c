#ifndef SHARDKIT_COLLECTIVES_CALL_LINE_H_
#define SHARDKIT_COLLECTIVES_CALL_LINE_H_

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "shardkit/base/stopwatch.h"
#include "shardkit/collectives/call/call.h"
#include "shardkit/collectives/call/recent_calls.h"
#include "shardkit/collectives/call/task_queue.h"
#include "shardkit/collectives/call/usage_counters.h"
#include "shardkit/collectives/record/group_record.h"

namespace shardkit::internal {

// A channel, and the calls that take turns on it. Started calls wait in its
// queue, and a blocking call goes behind them.
struct Line final : private WaitObserver {
  // `record` must outlive this. The other arguments are those of CallContext.
  Line(Transport& transport, uint64_t id, const std::vector<int>& members,
       int rank, const GroupOptions& options, GroupRecord& record)
      : context(transport, id, members, rank, options),
        record(record),
        log(record.AddLog()),
        plain_calls_(context) {
    context.channel->SetObserver(this);
  }
  ~Line() { queue->Close(); }

  // Takes the line for one call, once the queue is empty. Returns false if
  // another thread is in a blocking call.
  bool Enter() { return (queue->idle() && TryTake()) || EnterBehindOthers(); }
  void Leave() { busy_.store(false, std::memory_order_release); }

  struct Outcome {
    absl::StatusOr<bool> moved;  // As from Call::Run.
    Exchange::Totals totals = {};
  };

  // These two are for the thread that has entered. `prepared` is null for a
  // plain call. `note` gets the partner's, if Operation::Reconcile must follow.
  Outcome Run(Operation& operation, Call* prepared, Note& note,
              const Stopwatch& began);
  // Meets `partner`'s send or receive only to give it `error`.
  void Refuse(int partner, const absl::Status& error);

  // How many of each kind have begun. Any thread may ask.
  uint64_t collective_calls() const { return begun_[0]; }
  uint64_t pair_calls() const { return begun_[1]; }

  const std::shared_ptr<TaskQueue> queue = std::make_shared<TaskQueue>();
  CallContext context;
  UsageCounters counters;
  GroupRecord& record;
  CallLog& log;

 private:
  bool TryTake() { return !busy_.exchange(true, std::memory_order_acquire); }
  bool EnterBehindOthers();
  void NoteStillWaiting() override {
    if (!record.is_closed())
      log.SetInBackground(TaskQueue::OnWorker() && !queue->watched());
  }
  void NoteLongWait(absl::Duration waited,
                    absl::Span<const int> missing) override {
    record.GiveNotice(log, waited, missing);
  }

  std::atomic<bool> busy_{false};
  std::array<std::atomic<uint64_t>, 2> begun_{};
  RecentCalls plain_calls_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_CALL_LINE_H_
