// The calls in which every rank already knows the type of every piece, so that
// one agreement is enough.

#include <numeric>
#include <optional>
#include <vector>

#include "absl/strings/str_cat.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/relay.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/call/communicator.h"
#include "shardkit/collectives/exchange/buffer_checks.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/tensor/kernels/reduce.h"

namespace shardkit {
namespace {

using internal::CheckBuffers;
using internal::CheckType;
using internal::Communicator;
using internal::Exchange;
using internal::Invalid;
using internal::Piece;
using internal::Relay;
using internal::SameView;
using internal::Signature;
using internal::Stage;
using internal::TypeOf;

void DescribeType(Signature& signature, const ConstTensorView& view) {
  signature.Add("the dtype", DTypeName(view.dtype()));
  signature.Add("the shape", view.shape().dims());
}

template <typename View>
void DescribePieces(Signature& signature, const std::vector<View>& pieces) {
  for (size_t i = 0; i < pieces.size(); ++i) {
    if (signature.wants_text()) signature.SetSubject(absl::StrCat("piece ", i));
    DescribeType(signature, pieces[i]);
  }
}

// The second hop of a relay. Receiver i is group rank (first + i) % size.
void ShareParts(Stage& stage, const Relay& relay, const TensorView& tensor,
                int receiver, int first, int size) {
  const Relay::Range clique = relay.CliqueOf(receiver);
  for (int i = static_cast<int>(clique.begin); i < clique.end; ++i) {
    if (i == receiver) continue;
    stage.Send((first + i) % size, Piece(tensor, relay.PartOf(receiver)));
    stage.Receive((first + i) % size, Piece(tensor, relay.PartOf(i)));
  }
}

// Adds a stage in which each rank i reduces everyone's `addend(i)` into `out`.
absl::Status AddReduction(const Communicator& group, DType dtype, ReduceOp op,
                          absl::FunctionRef<Piece(int)> addend, Piece out,
                          Exchange& exchange) {
  SHARDKIT_ASSIGN_OR_RETURN(const auto reducer,
                            internal::Reducer::Create(dtype, op));
  if (group.size() == 1) return absl::OkStatus();
  Stage& stage = exchange.emplace_back(
      internal::Reduction{reducer, op == ReduceOp::kAvg ? group.size() : 1});
  std::vector<int> team(group.size());
  std::iota(team.begin(), team.end(), 0);
  for (const int peer : team) {
    if (peer != group.rank()) {
      stage.Contribute(peer, team.front(), group.rank(), addend(peer));
    }
  }
  stage.Reduce(team, addend(group.rank()), std::move(out));
  return absl::OkStatus();
}

// `output` is called once the pieces are known to be valid.
absl::Status RunReduceScatter(
    Communicator& group, const ConstTensorViews& pieces, ReduceOp op,
    absl::FunctionRef<absl::StatusOr<TensorView>(const TensorType&)> output) {
  const auto prepare = [&](Exchange& exchange) -> absl::Status {
    SHARDKIT_RETURN_IF_ERROR(
        internal::CheckCount("pieces", pieces.size(), group.size()));
    const ConstTensorView& own = pieces[group.rank()];
    for (const ConstTensorView& piece : pieces) {
      if (piece.dtype() != own.dtype()) {
        return Invalid("the pieces mix ", DTypeName(own.dtype()), " and ",
                       DTypeName(piece.dtype()), "; expected one dtype");
      }
    }
    SHARDKIT_ASSIGN_OR_RETURN(const TensorView out, output(TypeOf(own)));
    SHARDKIT_RETURN_IF_ERROR(CheckType("the output", out, TypeOf(own)));
    std::vector<ConstTensorView> inputs = pieces;
    if (SameView(own, out)) inputs[group.rank()] = {};
    SHARDKIT_RETURN_IF_ERROR(CheckBuffers(inputs, {out}));
    if (group.size() == 1) exchange.emplace_back().Copy(own, out);
    return AddReduction(
        group, own.dtype(), op, [&](int i) { return Piece(pieces[i]); },
        Piece(out), exchange);
  };
  return group.Call("ReduceScatter", prepare, [&](Signature& signature) {
    signature.Add("the reduction", ReduceOpName(op));
    DescribePieces(signature, pieces);
  });
}

}  // namespace

absl::Status ProcessGroup::Broadcast(const TensorView& tensor,
                                     GroupRank root) const {
  const auto prepare = [&](Exchange& exchange) -> absl::Status {
    SHARDKIT_RETURN_IF_ERROR(communicator_->CheckRank("the root", root));
    const bool is_root = rank() == root;
    SHARDKIT_RETURN_IF_ERROR(is_root ? CheckBuffers({tensor}, {})
                                     : CheckBuffers({}, {tensor}));
    const Relay relay = Relay::ForCopy(tensor.num_bytes(), size() - 1, 1);
    const int first = root.value() + 1;
    Stage& from_root = exchange.emplace_back();
    Stage& among_others = exchange.emplace_back();
    if (is_root) {
      from_root.Copy(tensor, tensor);
      for (int i = 0; i < size() - 1; ++i) {
        from_root.Send((first + i) % size(), Piece(tensor, relay.PartOf(i)));
      }
    } else {
      const int self = (rank().value() - first + size()) % size();
      from_root.Receive(root.value(), Piece(tensor, relay.PartOf(self)));
      ShareParts(among_others, relay, tensor, self, first, size());
    }
    return absl::OkStatus();
  };
  return communicator_->Call("Broadcast", prepare, [&](Signature& signature) {
    signature.Add("the root", root.value());
    DescribeType(signature, tensor);
  });
}

absl::Status ProcessGroup::AllGatherInto(const ConstTensorView& piece,
                                         const TensorViews& out) const {
  const int self = rank().value();
  const auto prepare = [&](Exchange& exchange) -> absl::Status {
    SHARDKIT_RETURN_IF_ERROR(
        internal::CheckCount("outputs", out.size(), size()));
    SHARDKIT_RETURN_IF_ERROR(
        CheckType("this rank's own output", out[self], TypeOf(piece)));
    SHARDKIT_RETURN_IF_ERROR(SameView(piece, out[self])
                                 ? CheckBuffers({}, out)
                                 : CheckBuffers({piece}, out));
    Stage& stage = exchange.emplace_back();
    stage.Copy(piece, out[self]);
    for (int peer = 0; peer < size(); ++peer) {
      if (peer == self) continue;
      stage.Send(peer, Piece(piece));
      stage.Receive(peer, Piece(out[peer]));
    }
    return absl::OkStatus();
  };
  return communicator_->Call(
      "AllGatherInto", prepare,
      [&](Signature& signature) { DescribePieces(signature, out); });
}

absl::StatusOr<Tensor> ProcessGroup::ReduceScatter(
    const ConstTensorViews& pieces, ReduceOp op) const {
  Tensor result;
  SHARDKIT_RETURN_IF_ERROR(RunReduceScatter(
      *communicator_, pieces, op,
      [&](const TensorType& type) -> absl::StatusOr<TensorView> {
        SHARDKIT_ASSIGN_OR_RETURN(
            result, Tensor::Empty(type.dtype, type.shape.dims(),
                                  internal::HomeOf(pieces[rank().value()])));
        return TensorView(result);
      }));
  return result;
}

absl::Status ProcessGroup::ReduceScatterInto(const ConstTensorViews& pieces,
                                             const TensorView& out,
                                             ReduceOp op) const {
  return RunReduceScatter(*communicator_, pieces, op,
                          [&](const TensorType&) { return out; });
}

absl::Status ProcessGroup::AllReduce(const TensorView& tensor,
                                     ReduceOp op) const {
  const auto prepare = [&](Exchange& exchange) -> absl::Status {
    SHARDKIT_RETURN_IF_ERROR(CheckBuffers({}, {tensor}));
    if (size() == 1) exchange.emplace_back().Copy(tensor, tensor);
    if (tensor.num_bytes() <= communicator_->payload_limit()) {
      // One round trip: every rank takes the same steps on the same addends.
      return AddReduction(
          *communicator_, tensor.dtype(), op,
          [&](int) { return Piece(tensor); }, Piece(tensor), exchange);
    }
    const Relay relay = Relay::ForReduction(tensor.num_bytes(), size());
    const auto part = [&](int i) { return Piece(tensor, relay.PartOf(i)); };
    SHARDKIT_RETURN_IF_ERROR(AddReduction(*communicator_, tensor.dtype(), op,
                                          part, part(rank().value()),
                                          exchange));
    ShareParts(exchange.emplace_back(), relay, tensor, rank().value(),
               /*first=*/0, size());
    return absl::OkStatus();
  };
  return communicator_->Call("AllReduce", prepare, [&](Signature& signature) {
    signature.Add("the reduction", ReduceOpName(op));
    DescribeType(signature, tensor);
  });
}

}  // namespace shardkit
