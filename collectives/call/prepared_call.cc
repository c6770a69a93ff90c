#include "shardkit/collectives/prepared_call.h"

#include <new>
#include <set>
#include <utility>

#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/call/call.h"
#include "shardkit/collectives/call/communicator.h"
#include "shardkit/collectives/call/task_queue.h"
#include "shardkit/collectives/call/worker_device.h"
#include "shardkit/tensor/cuda/stream_marks.h"

namespace shardkit {
namespace internal {

// What a PreparedCall shares with its started runs.
struct BoundOperation {
  BoundOperation(std::shared_ptr<Communicator> its_group,
                 std::unique_ptr<Operation> its_operation)
      : group(std::move(its_group)),
        operation(std::move(its_operation)),
        call(group->Prepare(*operation)) {
    if (call == nullptr || !call->totals().uses_device) return;
    for (const Stage& stage : call->exchange().stages()) {
      devices.insert(stage.devices().begin(), stage.devices().end());
    }
  }

  absl::Status Run() const { return group->Run(*operation, call.get()); }

  absl::Status RunAfter(const StreamMarks& marks) const {
    const absl::Status problem = CatchExceptions([&]() -> absl::Status {
      SHARDKIT_RETURN_IF_ERROR(ChooseDeviceOnWorker(devices));
      return marks.Await([&] { return group->status(); });
    });
    if (!problem.ok()) return group->Run(FailedOperation(*operation, problem));
    return marks.WithIdleStreams([&] { return Run(); });
  }

  const std::shared_ptr<Communicator> group;
  const std::unique_ptr<Operation> operation;
  const std::unique_ptr<Call> call;
  std::set<int> devices;
};

namespace {

absl::Status NoPreparedCall() {
  return CatchExceptions([] {
    return absl::FailedPreconditionError(
        "this PreparedCall is empty or has been moved from");
  });
}

absl::StatusOr<Task::Body> StartedRunOf(
    const std::shared_ptr<const BoundOperation>& bound) {
  if (bound->devices.empty())
    return Task::Body([bound] { return bound->Run(); });
  const auto marks = std::make_shared<StreamMarks>();
  for (const int device : bound->devices) {
    SHARDKIT_RETURN_IF_ERROR(marks->Add(device));
  }
  return Task::Body([bound, marks] { return bound->RunAfter(*marks); });
}

}  // namespace
}  // namespace internal

PreparedCall::PreparedCall() = default;
PreparedCall::PreparedCall(PreparedCall&& other) noexcept = default;
PreparedCall& PreparedCall::operator=(PreparedCall&& other) noexcept = default;
PreparedCall::~PreparedCall() = default;

PreparedCall::PreparedCall(std::shared_ptr<internal::Communicator> group,
                           const internal::Operation& kind,
                           std::unique_ptr<internal::Operation> operation)
    : group_(std::move(group)),
      name_(kind.name()),
      partner_(kind.partner()),
      sends_(kind.sends()) {
  if (operation == nullptr) return;
  try {
    bound_ = std::make_shared<internal::BoundOperation>(group_,
                                                        std::move(operation));
  } catch (const std::bad_alloc&) {
    bound_ = nullptr;
  }
}

absl::Status PreparedCall::Run() const {
  if (bound_ != nullptr) return bound_->Run();
  if (group_ == nullptr) return internal::NoPreparedCall();
  return group_->Run(internal::FailedOperation(name_, partner_, sends_,
                                               internal::OutOfMemory()));
}

Work PreparedCall::Start() const {
  if (group_ == nullptr) return Work(internal::NoPreparedCall());
  const internal::FailedOperation kind(name_, partner_, sends_,
                                       internal::OutOfMemory());
  if (bound_ == nullptr) return group_->Start(kind, internal::OutOfMemory());
  return group_->Start(kind, internal::CatchExceptions([&] {
                         return internal::StartedRunOf(bound_);
                       }));
}

}  // namespace shardkit
