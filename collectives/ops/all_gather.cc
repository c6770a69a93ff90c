// AllGatherInto, in which every rank knows every piece's type from its outputs.
// The form that allocates has to learn them, and is in pieces.cc.

#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/call/prepare.h"
#include "shardkit/collectives/exchange/buffer_checks.h"
#include "shardkit/collectives/ops/shared_steps.h"
#include "shardkit/collectives/process_group.h"

namespace shardkit {
namespace internal {
namespace {

class AllGatherOperation : public Operation {
 public:
  AllGatherOperation(const Communicator& group, const ConstTensorView& piece,
                     const TensorViews& out)
      : Operation("AllGatherInto"), group_(group), piece_(piece), out_(out) {}

  absl::Status Build(Exchange& exchange) override {
    const int self = group_.rank();
    SHARDKIT_RETURN_IF_ERROR(CheckGathered(group_, piece_, out_));
    const size_t inputs = SameView(piece_, out_[self]) ? 0 : 1;
    SHARDKIT_RETURN_IF_ERROR(
        CheckBuffers(absl::MakeSpan(&piece_, inputs), out_));
    AddAllGathers(
        group_, absl::MakeSpan(&piece_, 1),
        [&](size_t) { return absl::MakeConstSpan(out_); }, exchange);
    return absl::OkStatus();
  }

  bool ListArguments(ArgumentList& list) const override {
    list.Add(piece_);
    list.AddAll(out_);
    return true;
  }

  void Describe(Signature& signature) const override {
    DescribePieces(signature, out_);
  }

 private:
  const Communicator& group_;
  const ConstTensorView& piece_;
  const TensorViews& out_;
};

}  // namespace
}  // namespace internal

absl::Status ProcessGroup::AllGatherInto(const ConstTensorView& piece,
                                         const TensorViews& out) const {
  return communicator_->Run(
      internal::AllGatherOperation(*communicator_, piece, out));
}

PreparedCall ProcessGroup::PrepareAllGather(const ConstTensorView& piece,
                                            const TensorViews& out) const {
  return PrepareCall(*communicator_,
                     internal::kMake<internal::AllGatherOperation>, piece, out);
}

}  // namespace shardkit
