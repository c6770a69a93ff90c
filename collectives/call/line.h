#ifndef SHARDKIT_COLLECTIVES_CALL_LINE_H_
#define SHARDKIT_COLLECTIVES_CALL_LINE_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "shardkit/collectives/call/call.h"
#include "shardkit/collectives/call/task_queue.h"
#include "shardkit/collectives/call/usage_counters.h"

namespace shardkit::internal {

// A channel, and the calls that take turns on it. Started calls wait in its
// queue, and a blocking call goes behind them.
struct Line {
  // The arguments are those of CallContext.
  Line(Transport& transport, uint64_t id, const std::vector<int>& members,
       int rank, const GroupOptions& options)
      : context(transport, id, members, rank, options),
        plain_call(context, /*repeated=*/false) {}
  ~Line() { queue->Close(); }

  // Takes the line for one call, once the queue is empty. Returns false if
  // another thread is in a blocking call.
  bool Enter() { return (queue->idle() && TryTake()) || EnterBehindOthers(); }
  void Leave() { busy.store(false, std::memory_order_release); }

  // As Call::Run, for the thread that has entered. `call` is prepared first if
  // it is `plain_call`.
  absl::StatusOr<bool> Run(Operation& operation, Call& call);

  const std::shared_ptr<TaskQueue> queue = std::make_shared<TaskQueue>();
  std::atomic<bool> busy{false};
  CallContext context;
  Call plain_call;
  UsageCounters counters;

 private:
  bool TryTake() { return !busy.exchange(true, std::memory_order_acquire); }
  bool EnterBehindOthers();
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_CALL_LINE_H_
