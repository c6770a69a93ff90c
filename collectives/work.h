#ifndef SHARDKIT_COLLECTIVES_WORK_H_
#define SHARDKIT_COLLECTIVES_WORK_H_

#include <functional>
#include <memory>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace shardkit {
namespace internal {
class Task;
}  // namespace internal

// A call that has been started, and goes on while its caller does other things:
//
//   Work work = group.PrepareAllReduce(gradients).Start();
//   Compute();
//   SHARDKIT_RETURN_IF_ERROR(work.Wait());
//
// It can be moved, but not copied. Dropping one, or assigning to it, waits for
// it and discards its result; ProcessGroup::Abort ends that wait early. Any
// threads may call its const methods at once. None of them is collective.
//
// In a forked child, what was unfinished at the fork counts as done, with
// FailedPrecondition. Callbacks that were added before the fork do not run.
class Work {
 public:
  // Holds no call, as after a move. It is done, with FailedPrecondition.
  Work();
  Work(Work&& other) noexcept;
  Work& operator=(Work&& other) noexcept;
  ~Work();

  // Blocks until it is done, and returns what the blocking call would have. It
  // gives the same result every time.
  absl::Status Wait() const;

  // Whether it is done within `timeout`. If it is not, it simply goes on.
  bool WaitFor(absl::Duration timeout) const;

  // Whether the call has ended and its callbacks have returned. Never blocks.
  bool IsDone() const;

  // Has `callback` called once with the call's result, after any that were
  // added before it. If the work is done, that happens here and now. Otherwise
  // it happens on a thread of the group or on one that is waiting, and the
  // calls that are queued behind this one wait for it.
  //
  // A callback may start calls, wait for this Work or another, and drop the
  // Work, the PreparedCall or the group. A blocking call that it makes goes
  // ahead of those that it holds up, so take care that ranks keep one order.
  // Two callbacks must not wait for each other. An exception from a callback
  // that has not run here and now becomes the error of Wait.
  void OnDone(std::function<void(const absl::Status&)> callback) const;

  // For Shardkit's own use. The first is done from the outset.
  explicit Work(absl::Status result);
  explicit Work(std::shared_ptr<internal::Task> task);

 private:
  std::shared_ptr<internal::Task> task_;
  absl::Status result_;  // If there is no task.
};

}  // namespace shardkit

#endif  // SHARDKIT_COLLECTIVES_WORK_H_
