#include "shardkit/collectives/prepared_call.h"

#include <new>
#include <utility>

#include "shardkit/base/catch_exceptions.h"
#include "shardkit/collectives/call/call.h"
#include "shardkit/collectives/call/communicator.h"

namespace shardkit {

PreparedCall::PreparedCall() = default;
PreparedCall::PreparedCall(PreparedCall&& other) noexcept = default;
PreparedCall::~PreparedCall() = default;

PreparedCall& PreparedCall::operator=(PreparedCall&& other) noexcept {
  // The old call goes before the group that it refers to.
  call_ = std::move(other.call_);
  operation_ = std::move(other.operation_);
  group_ = std::move(other.group_);
  name_ = other.name_;
  partner_ = other.partner_;
  return *this;
}

PreparedCall::PreparedCall(std::shared_ptr<internal::Communicator> group,
                           absl::string_view name, std::optional<int> partner,
                           std::unique_ptr<internal::Operation> operation)
    : group_(std::move(group)),
      name_(name),
      partner_(partner),
      operation_(std::move(operation)) {
  if (operation_ == nullptr) return;
  try {
    call_ = group_->Prepare(*operation_);
  } catch (const std::bad_alloc&) {
    operation_.reset();
  }
}

absl::Status PreparedCall::Run() const {
  if (operation_ != nullptr) return group_->Run(*operation_, call_.get());
  if (group_ == nullptr) {
    return absl::FailedPreconditionError(
        "this PreparedCall is empty or has been moved from");
  }
  return group_->Run(
      name_, [](internal::Exchange&) { return internal::OutOfMemory(); },
      [](internal::Signature&) {}, partner_);
}

}  // namespace shardkit
