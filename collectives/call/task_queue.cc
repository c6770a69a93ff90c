#include "shardkit/collectives/call/task_queue.h"

#include <algorithm>
#include <chrono>
#include <new>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/process_id.h"
#include "shardkit/base/signals_blocked.h"
#include "shardkit/base/spin.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/call_label.h"

namespace shardkit::internal {
namespace {

thread_local bool is_worker = false;

// Made in advance, since dropping a Work must not throw.
const auto& kLeftInParent = *new absl::Status(absl::FailedPreconditionError(
    "a forked child cannot wait for a call that its parent started"));

}  // namespace

absl::Status Task::Wait() {
  if (done()) return result_;
  if (queue_->process_ != ProcessId()) return kLeftInParent;
  if (!WaitFor(absl::ZeroDuration())) queue_->HelpUntil([&] { return done(); });
  return result_;
}

bool Task::WaitFor(absl::Duration timeout) {
  if (done() || queue_->process_ != ProcessId()) return true;
  const bool holding = queue_->HeldByThisThread();
  if (!holding && timeout <= absl::ZeroDuration()) return false;
  if (timeout > absl::ZeroDuration()) queue_->before_waiting_();
  std::unique_lock lock(queue_->mutex_);
  if (runner_ == std::this_thread::get_id()) return true;
  if (timeout == absl::InfiniteDuration()) {
    lock.unlock();
    queue_->HelpUntil([&] { return done(); });
    return true;
  }
  // A longer time would overflow the clock.
  constexpr absl::Duration kCentury = absl::Hours(100 * 365 * 24);
  ++queue_->timed_waiters_;
  const bool is_done =
      queue_->task_done_.wait_for(lock,
                                  absl::ToChronoNanoseconds(std::clamp(
                                      timeout, absl::ZeroDuration(), kCentury)),
                                  [&] { return done(); });
  --queue_->timed_waiters_;
  return is_done;
}

bool Task::TryAddCallback(Callback& callback) try {
  if (done() || queue_->process_ != ProcessId()) return false;
  const std::lock_guard lock(queue_->mutex_);
  if (done()) return false;
  callbacks_.push_back(std::move(callback));
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

void Task::Run(std::unique_lock<std::mutex>& lock) {
  runner_ = std::this_thread::get_id();
  lock.unlock();
  // It may run on a thread that waits for it, whose label is for other calls.
  const CallLabel none(Label{});
  const absl::Status result = CatchExceptions([&] { return body_(); });
  result_ = result;
  lock.lock();
  // The body goes last, so that what it owns outlives the callbacks.
  while (!callbacks_.empty() || body_ != nullptr) {
    std::list<Callback> callbacks = std::exchange(callbacks_, {});
    lock.unlock();
    for (const Callback& callback : callbacks) {
      result_.Update(CatchExceptions([&] {
        callback(result);
        return absl::OkStatus();
      }));
    }
    if (callbacks.empty()) body_ = nullptr;
    callbacks.clear();
    lock.lock();
  }
}

TaskQueue::TaskQueue() : process_(ProcessId()) {}

bool TaskQueue::OnWorker() { return is_worker; }

absl::StatusOr<std::shared_ptr<Task>> TaskQueue::Push(Task::Body& body) try {
  std::unique_lock lock(mutex_);
  if (!worker_.joinable()) SHARDKIT_RETURN_IF_ERROR(StartWorker());
  auto task = std::make_shared<Task>(shared_from_this(), std::move(body));
  (first_ == nullptr ? first_ : last_->next_) = task;
  last_ = task.get();
  ++unfinished_;
  ++pushed_;
  const bool held = holder_.load() != std::thread::id();
  lock.unlock();
  if (!held) for_worker_.notify_one();
  return task;
} catch (const std::bad_alloc&) {
  return OutOfMemory();
}

absl::Status TaskQueue::StartWorker() try {
  const AllSignalsBlocked inherited_by_the_thread;
  worker_ = std::thread([self = shared_from_this()] { self->Serve(); });
  return absl::OkStatus();
} catch (const std::system_error& error) {
  return absl::ResourceExhaustedError(
      absl::StrCat("cannot start a thread: ", error.what()));
}

void TaskQueue::Serve() {
  is_worker = true;
  std::unique_lock lock(mutex_);
  while (true) {
    for_worker_.wait(lock, [&] { return closed_ || MayRunNext(); });
    if (closed_) return;
    RunNext(lock);
  }
}

bool TaskQueue::MayRunNext() const {
  return first_ != nullptr &&
         (holder_.load() == std::thread::id() || HeldByThisThread());
}

void TaskQueue::RunNext(std::unique_lock<std::mutex>& lock) {
  const std::shared_ptr<Task> task = std::move(first_);
  first_ = std::move(task->next_);
  const std::thread::id outer = holder_.exchange(std::this_thread::get_id());
  task->Run(lock);
  holder_ = outer;
  --unfinished_;
  task->done_.store(true, std::memory_order_release);
  task_done_.notify_all();
}

void TaskQueue::HelpUntil(absl::FunctionRef<bool()> done) {
  // A task may drop whatever else refers to this.
  const std::shared_ptr<TaskQueue> self = shared_from_this();
  before_waiting_();
  ++waiters_;
  std::unique_lock lock(mutex_);
  while (!done() && MayRunNext()) RunNext(lock);
  const bool more = first_ != nullptr && holder_.load() == std::thread::id();
  lock.unlock();
  if (more) for_worker_.notify_one();
  if (!SpinUntil(done, std::chrono::microseconds(50))) {
    lock.lock();
    task_done_.wait(lock, done);
  }
  --waiters_;
}

void TaskQueue::Drain() {
  if (!HeldByThisThread()) return HelpUntil([&] { return idle(); });
  std::unique_lock lock(mutex_);
  while (MayRunNext()) RunNext(lock);
}

void TaskQueue::Close() {
  if (!idle()) Drain();
  {
    const std::lock_guard lock(mutex_);
    closed_ = true;
  }
  for_worker_.notify_one();
  if (worker_.get_id() == std::this_thread::get_id()) worker_.detach();
  if (worker_.joinable()) worker_.join();
}

}  // namespace shardkit::internal
