// A barrier is an agreement and nothing else.

#include "shardkit/collectives/call/prepare.h"
#include "shardkit/collectives/process_group.h"

namespace shardkit {
namespace internal {
namespace {

class BarrierOperation : public Operation {
 public:
  explicit BarrierOperation(const Communicator&) : Operation("Barrier") {}

  absl::Status Build(Exchange&) override { return absl::OkStatus(); }
  bool ListArguments(ArgumentList&) const override { return true; }
  void Describe(Signature&) const override {}
};

}  // namespace
}  // namespace internal

absl::Status ProcessGroup::Barrier() const {
  return communicator_->Run(internal::BarrierOperation(*communicator_));
}

PreparedCall ProcessGroup::PrepareBarrier() const {
  return PrepareCall(*communicator_,
                     internal::kMake<internal::BarrierOperation>);
}

}  // namespace shardkit
