#include "shardkit/collectives/work.h"

#include <utility>

#include "shardkit/collectives/call/task_queue.h"

namespace shardkit {
namespace {

// Made in advance, so that moving a Work needs no memory.
const auto& kNoWork = *new absl::Status(
    absl::FailedPreconditionError("this Work is empty or has been moved from"));

// As kNoWork, which a Work at namespace scope may be older than.
constexpr auto kNoWorkCode = absl::StatusCode::kFailedPrecondition;

}  // namespace

Work::Work() : result_(kNoWorkCode, "") {}

Work::Work(absl::Status result) : result_(std::move(result)) {}

Work::Work(std::shared_ptr<internal::Task> task) : task_(std::move(task)) {}

Work::Work(Work&& other) noexcept
    : task_(std::move(other.task_)),
      result_(std::exchange(other.result_, absl::Status(kNoWorkCode, ""))) {}

Work& Work::operator=(Work&& other) noexcept {
  if (task_ != nullptr) Wait().IgnoreError();
  Work taken(std::move(other));
  task_ = std::move(taken.task_);
  result_ = std::move(taken.result_);
  return *this;
}

Work::~Work() {
  if (task_ != nullptr) task_->Wait().IgnoreError();
}

absl::Status Work::Wait() const {
  // A copy, since a callback may drop this Work.
  if (const auto task = task_) return task->Wait();
  return result_ == absl::Status(kNoWorkCode, "") ? kNoWork : result_;
}

bool Work::WaitFor(absl::Duration timeout) const {
  const auto task = task_;
  return task == nullptr || task->WaitFor(timeout);
}

bool Work::IsDone() const { return WaitFor(absl::ZeroDuration()); }

void Work::OnDone(std::function<void(const absl::Status&)> callback) const {
  if (callback == nullptr) return;
  if (task_ == nullptr || !task_->TryAddCallback(callback)) callback(Wait());
}

}  // namespace shardkit
