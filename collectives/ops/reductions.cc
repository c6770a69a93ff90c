// ReduceScatter and AllReduce.

#include "shardkit/base/status_macros.h"
#include "shardkit/base/topology/relay.h"
#include "shardkit/collectives/call/prepare.h"
#include "shardkit/collectives/exchange/buffer_checks.h"
#include "shardkit/collectives/ops/between_hosts.h"
#include "shardkit/collectives/ops/shared_steps.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/tensor/copy.h"

namespace shardkit {
namespace internal {
namespace {

class ReduceScatterOperation : public Operation {
 public:
  // `out` is not looked at before Build.
  ReduceScatterOperation(const Communicator& group,
                         const ConstTensorViews& pieces, const TensorView& out,
                         ReduceOp op)
      : Operation("ReduceScatter"),
        group_(group),
        pieces_(pieces),
        out_(out),
        op_(op) {}

  absl::Status Build(Exchange& exchange) override {
    SHARDKIT_RETURN_IF_ERROR(CheckAddends(group_, pieces_));
    const size_t self = group_.rank();
    const ConstTensorView& own = pieces_[self];
    SHARDKIT_RETURN_IF_ERROR(CheckReduced(out_, own));
    SHARDKIT_RETURN_IF_ERROR(
        CheckBuffers(pieces_, absl::MakeSpan(&out_, 1),
                     absl::MakeSpan(&self, SameView(own, out_) ? 1 : 0)));
    Stage& stage = exchange.AddStage();
    if (group_.size() == 1) stage.Copy(own, out_);
    SHARDKIT_RETURN_IF_ERROR(
        BeginReduction(group_, own.dtype(), op_, out_.dtype(), stage));
    AddAddends(
        group_, [&](int i) { return ByteRange(pieces_[i]); }, ByteRange(out_),
        stage);
    return absl::OkStatus();
  }

  bool ListArguments(ArgumentList& list) const override {
    list.Add(out_);
    list.AddAll(pieces_);
    list.Add(static_cast<int64_t>(op_));
    return true;
  }

  void Describe(Signature& signature) const override {
    signature.Add("the reduction", ReduceOpName(op_));
    DescribePieces(signature, pieces_);
  }

 private:
  const Communicator& group_;
  const ConstTensorViews& pieces_;
  const TensorView& out_;
  ReduceOp op_;
};

class AllReduceOperation : public Operation {
 public:
  AllReduceOperation(const Communicator& group, const TensorView& tensor,
                     ReduceOp op)
      : Operation("AllReduce"), group_(group), tensor_(tensor), op_(op) {}

  absl::Status Build(Exchange& exchange) override {
    SHARDKIT_RETURN_IF_ERROR(CheckWritable(tensor_));
    if (const Hosts* hosts = group_.HostsThatMatterFor(tensor_.num_bytes());
        hosts != nullptr && hosts->consecutive()) {
      return AllReduceBetweenHosts(group_, *hosts, {&tensor_}, {&tensor_}, op_,
                                   exchange);
    }
    Stage& stage = exchange.AddStage();
    stage.Keep(tensor_);
    const DType dtype = tensor_.dtype();
    SHARDKIT_RETURN_IF_ERROR(BeginReduction(group_, dtype, op_, dtype, stage));
    if (tensor_.num_bytes() <= group_.payload_limit()) {
      // Every rank gets every addend with the votes, and reduces them all.
      ByteRange whole(tensor_);
      AddAddends(group_, [&](int) { return whole; }, whole, stage);
      return absl::OkStatus();
    }
    // Each rank reduces one part, and then passes it to the others.
    const Relay relay = Relay::ForReduction(tensor_.num_bytes(), group_.size());
    const auto part = [&](int i) {
      return ByteRange(tensor_, relay.PartOf(i));
    };
    AddAddends(group_, part, part(group_.rank()), stage);
    ShareParts(exchange.AddStage(), relay, tensor_, group_.rank(), /*first=*/0,
               group_.size());
    return absl::OkStatus();
  }

  bool ListArguments(ArgumentList& list) const override {
    list.Add(tensor_);
    list.Add(static_cast<int64_t>(op_));
    return true;
  }

  void Describe(Signature& signature) const override {
    signature.Add("the reduction", ReduceOpName(op_));
    DescribeType(signature, tensor_);
  }

 private:
  const Communicator& group_;
  const TensorView& tensor_;
  ReduceOp op_;
};

}  // namespace
}  // namespace internal

absl::StatusOr<Tensor> ProcessGroup::ReduceScatter(
    const ConstTensorViews& pieces, ReduceOp op) const {
  Tensor result;
  TensorView out;
  internal::ReduceScatterOperation into(*communicator_, pieces, out, op);
  const auto build = [&](internal::Exchange& exchange) -> absl::Status {
    SHARDKIT_RETURN_IF_ERROR(internal::CheckAddends(*communicator_, pieces));
    const ConstTensorView& own = pieces[rank().value()];
    SHARDKIT_ASSIGN_OR_RETURN(
        result, Tensor::Empty(own.dtype(), own.shape(), HomeOf(own)));
    out = result;
    return into.Build(exchange);
  };
  SHARDKIT_RETURN_IF_ERROR(communicator_->Run(
      into.name(), build,
      [&](internal::Signature& signature) { into.Describe(signature); }));
  return result;
}

absl::Status ProcessGroup::ReduceScatterInto(const ConstTensorViews& pieces,
                                             const TensorView& out,
                                             ReduceOp op) const {
  return communicator_->Run(
      internal::ReduceScatterOperation(*communicator_, pieces, out, op));
}

PreparedCall ProcessGroup::PrepareReduceScatter(const ConstTensorViews& pieces,
                                                const TensorView& out,
                                                ReduceOp op) const {
  return PrepareCall(*communicator_,
                     internal::kMake<internal::ReduceScatterOperation>, pieces,
                     out, op);
}

absl::Status ProcessGroup::AllReduce(const TensorView& tensor,
                                     ReduceOp op) const {
  return communicator_->Run(
      internal::AllReduceOperation(*communicator_, tensor, op));
}

PreparedCall ProcessGroup::PrepareAllReduce(const TensorView& tensor,
                                            ReduceOp op) const {
  return PrepareCall(*communicator_,
                     internal::kMake<internal::AllReduceOperation>, tensor, op);
}

}  // namespace shardkit
