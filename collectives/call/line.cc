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
  do {
    queue->Drain();
    if (TryTake()) return true;
  } while (!queue->idle());
  return false;
}

absl::StatusOr<bool> Line::Run(Operation& operation, Call& call) {
  Channel& channel = *context.channel;
  absl::StatusOr<bool> moved = false;
  try {
    if (absl::Status begun = channel.BeginCall(operation.partner());
        !begun.ok()) {
      moved = std::move(begun);
    } else {
      if (&call == &plain_call) call.Prepare(operation);
      moved = call.Run();
    }
  } catch (...) {
    moved = AbandonCall(context, CurrentExceptionAsStatus());
  }
  channel.EndCall();
  return moved;
}

}  // namespace shardkit::internal
