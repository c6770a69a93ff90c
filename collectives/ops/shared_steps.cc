#include "shardkit/collectives/ops/shared_steps.h"

#include <utility>

#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/exchange/buffer_checks.h"
#include "shardkit/tensor/kernels/reduce.h"

namespace shardkit::internal {

absl::Status CheckAddends(const Communicator& group,
                          const ConstTensorViews& pieces) {
  SHARDKIT_RETURN_IF_ERROR(CheckCount("pieces", pieces.size(), group.size()));
  const DType dtype = pieces[group.rank()].dtype();
  for (const ConstTensorView& piece : pieces) {
    if (piece.dtype() != dtype) {
      return Invalid("the pieces mix ", DTypeName(dtype), " and ",
                     DTypeName(piece.dtype()), "; expected one dtype");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckReduced(const StridedArray& out, const StridedArray& addend) {
  if (out.dtype() == addend.dtype() && out.shape() == addend.shape()) {
    return absl::OkStatus();  // Without copying a shape.
  }
  const bool widens =
      out.dtype() == DType::kF32 &&
      (addend.dtype() == DType::kF16 || addend.dtype() == DType::kBF16);
  return CheckType("the output", out,
                   {widens ? DType::kF32 : addend.dtype(), addend.shape()});
}

absl::Status BeginReduction(const Communicator& group, DType dtype, ReduceOp op,
                            DType result, Stage& stage) {
  SHARDKIT_ASSIGN_OR_RETURN(const auto reducer,
                            Reducer::Create(dtype, op, result));
  if (group.size() > 1) {
    stage.SetReduction({reducer, op == ReduceOp::kAvg ? group.size() : 1});
  }
  return absl::OkStatus();
}

void AddAddends(const Communicator& group,
                absl::FunctionRef<ByteRange(int)> addend, ByteRange out,
                Stage& stage) {
  if (group.size() == 1) return;
  for (const int peer : group.everyone()) {
    if (peer != group.rank()) {
      stage.Contribute(peer, /*team_leader=*/0, group.rank(), addend(peer));
    }
  }
  stage.Reduce(group.everyone(), addend(group.rank()), std::move(out));
}

absl::Status CheckGathered(const Communicator& group,
                           const ConstTensorView& piece,
                           const TensorViews& out) {
  SHARDKIT_RETURN_IF_ERROR(CheckCount("outputs", out.size(), group.size()));
  return CheckType("this rank's own output", out[group.rank()], TypeOf(piece));
}

void AddAllGathers(const Communicator& group,
                   absl::Span<const ConstTensorView> pieces,
                   absl::FunctionRef<absl::Span<const TensorView>(size_t)> out,
                   Exchange& exchange) {
  const int self = group.rank();
  int64_t total = 0;
  for (size_t i = 0; i < pieces.size(); ++i) {
    for (const TensorView& place : out(i)) total += place.num_bytes();
  }
  const Hosts* const hosts = group.HostsThatMatterFor(total / group.size());
  // The rank that gets `owner`'s pieces straight from it, for `needer`.
  const auto first_stop = [&](int owner, int needer) {
    return hosts == nullptr || hosts->Of(owner) == hosts->Of(needer)
               ? needer
               : hosts->Gateway(hosts->Of(needer), owner);
  };
  Stage& direct = exchange.AddStage();
  for (size_t i = 0; i < pieces.size(); ++i) {
    direct.Copy(pieces[i], out(i)[self]);
    for (const int peer : group.everyone()) {
      if (peer == self) continue;
      if (first_stop(self, peer) == peer)
        direct.Send(peer, ByteRange(pieces[i]));
      if (first_stop(peer, self) == self)
        direct.Receive(peer, ByteRange(out(i)[peer]));
    }
  }
  if (hosts == nullptr) return;
  Stage& relayed = exchange.AddStage();
  for (size_t i = 0; i < pieces.size(); ++i) {
    for (const int owner : group.everyone()) {
      if (hosts->Of(owner) == hosts->Of(self)) continue;
      const ByteRange piece(out(i)[owner]);
      if (const int gateway = first_stop(owner, self); gateway != self) {
        relayed.Receive(gateway, piece);
        continue;
      }
      for (const int peer : hosts->RanksOn(hosts->Of(self))) {
        if (peer != self) relayed.Send(peer, piece);
      }
    }
  }
}

}  // namespace shardkit::internal
