#ifndef SHARDKIT_COLLECTIVES_CALL_TASK_QUEUE_H_
#define SHARDKIT_COLLECTIVES_CALL_TASK_QUEUE_H_

#include <sys/types.h>

#include <atomic>
#include <condition_variable>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <thread>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace shardkit::internal {

class TaskQueue;

// What a Work refers to: a function in a queue, its result and its callbacks.
// Thread-safe. To a task's own callbacks it is already done.
class Task {
 public:
  using Body = std::function<absl::Status()>;
  using Callback = std::function<void(const absl::Status&)>;

  Task(std::shared_ptr<TaskQueue> queue, Body&& body)
      : queue_(std::move(queue)), body_(std::move(body)) {}

  absl::Status Wait();
  bool WaitFor(absl::Duration timeout);

  // Leaves `callback` alone if the task is done, or memory has run out.
  bool TryAddCallback(Callback& callback);

 private:
  friend class TaskQueue;

  bool done() const { return done_.load(std::memory_order_acquire); }
  // Runs the body and the callbacks, and destroys them. It releases the queue's
  // lock meanwhile.
  void Run(std::unique_lock<std::mutex>& lock);

  const std::shared_ptr<TaskQueue> queue_;
  std::atomic<bool> done_{false};
  // These belong to the thread that runs it, until it is done.
  Body body_;
  absl::Status result_;
  // These are guarded by the queue's lock.
  std::shared_ptr<Task> next_;
  std::thread::id runner_;
  std::list<Callback> callbacks_;
};

// Runs tasks one at a time, in order, on a worker that is made on first use. A
// thread that would only wait for the worker runs them itself instead, which
// saves two changes of thread. The thread that runs a task *holds* the queue.
// Thread-safe, and must be owned by a std::shared_ptr.
class TaskQueue : public std::enable_shared_from_this<TaskQueue> {
 public:
  TaskQueue();

  // Returns ResourceExhausted, leaving `body` alone, if there is no thread or
  // no memory for it.
  absl::StatusOr<std::shared_ptr<Task>> Push(Task::Body& body);

  // Whether no task is queued or running. It takes no lock.
  bool idle() const { return unfinished_.load(std::memory_order_acquire) == 0; }

  // How many tasks have ever been queued. It takes no lock.
  uint64_t pushed() const { return pushed_.load(); }

  bool HeldByThisThread() const {
    return holder_.load(std::memory_order_relaxed) ==
           std::this_thread::get_id();
  }

  // Whether some thread is waiting, with no time limit, for one of its tasks.
  bool awaited() const { return waiters_.load() > 0; }

  // The same, with or without a limit.
  bool watched() const { return awaited() || timed_waiters_.load() > 0; }

  // Has a thread call `prepare` before it waits for any of the tasks. This must
  // come before the queue is shared.
  void SetBeforeWaiting(std::function<void()> prepare) {
    before_waiting_ = std::move(prepare);
  }

  // Returns once every task is done, but for any that this thread is inside.
  void Drain();

  // Drains it and ends the worker. It may be called from a task.
  void Close();

  // Whether the calling thread is some queue's worker.
  static bool OnWorker();

 private:
  friend class Task;

  // These need `mutex_`.
  bool MayRunNext() const;
  void RunNext(std::unique_lock<std::mutex>& lock);

  // `done` is called with and without `mutex_`.
  void HelpUntil(absl::FunctionRef<bool()> done);
  absl::Status StartWorker();
  void Serve();

  const pid_t process_;
  std::function<void()> before_waiting_ = [] {};
  std::atomic<uint64_t> pushed_{0};
  std::atomic<int64_t> unfinished_{0};
  std::atomic<int> waiters_{0};
  std::atomic<int> timed_waiters_{0};
  std::atomic<std::thread::id> holder_{};  // Changes only under `mutex_`.

  std::mutex mutex_;
  std::condition_variable for_worker_;
  std::condition_variable task_done_;
  std::shared_ptr<Task> first_;
  Task* last_ = nullptr;
  bool closed_ = false;
  std::thread worker_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_CALL_TASK_QUEUE_H_
