// Scatter, Gather, AllToAll, Send and Receive, and the AllGather that
// allocates: each is a PiecePattern.

#include <utility>
#include <vector>

#include "shardkit/collectives/call/prepare.h"
#include "shardkit/collectives/ops/move_pieces.h"
#include "shardkit/collectives/process_group.h"

namespace shardkit {
namespace internal {
namespace {

using Peers = PiecePattern::Peers;

Peers Everyone(const Communicator& group) { return {0, group.size()}; }

Peers Just(GroupRank rank) { return {rank.value(), 1}; }

template <typename View>
absl::Span<const View> One(const View& view) {
  return absl::MakeSpan(&view, 1);
}

PiecePattern ScatterPattern(const Communicator& group,
                            const ConstTensorViews& pieces, GroupRank root) {
  const bool is_root = group.rank() == root.value();
  PiecePattern pattern{"Scatter", is_root ? Everyone(group) : Peers(),
                       Just(root), pieces};
  if (!is_root) pattern.pieces_name = "pieces away from the root";
  pattern.pivot_name = "the root";
  pattern.pivot = root;
  return pattern;
}

PiecePattern GatherPattern(const Communicator& group,
                           const ConstTensorView& piece, GroupRank root) {
  const bool is_root = group.rank() == root.value();
  PiecePattern pattern{"Gather", Just(root),
                       is_root ? Everyone(group) : Peers(), One(piece)};
  pattern.pivot_name = "the root";
  pattern.pivot = root;
  return pattern;
}

PiecePattern AllToAllPattern(const Communicator& group,
                             const ConstTensorViews& pieces) {
  return {"AllToAll", Everyone(group), Everyone(group), pieces};
}

PiecePattern BetweenTwo(PiecePattern pattern, GroupRank sender,
                        GroupRank peer) {
  pattern.pivot_name = "the sender (one must call Send and the other Receive)";
  pattern.pivot = sender;
  pattern.partner = peer.value();
  return pattern;
}

PiecePattern ReceivePattern(GroupRank from) {
  return BetweenTwo({"Receive", Peers(), Just(from)}, from, from);
}

MovePieces ScatterOperation(Communicator& group, const ConstTensorViews& pieces,
                            const TensorView& out, GroupRank root) {
  return {group, ScatterPattern(group, pieces, root), One(out)};
}

MovePieces GatherOperation(Communicator& group, const ConstTensorView& piece,
                           const TensorViews& out, GroupRank root) {
  return {group, GatherPattern(group, piece, root), out};
}

MovePieces AllToAllOperation(Communicator& group,
                             const ConstTensorViews& pieces,
                             const TensorViews& out) {
  return {group, AllToAllPattern(group, pieces), out};
}

MovePieces SendOperation(Communicator& group, const ConstTensorView& tensor,
                         GroupRank to) {
  return {group,
          BetweenTwo({"Send", Just(to), Peers(), One(tensor)},
                     GroupRank(group.rank()), to),
          {}};
}

MovePieces ReceiveOperation(Communicator& group, const TensorView& out,
                            GroupRank from) {
  return {group, ReceivePattern(from), One(out)};
}

absl::StatusOr<Tensor> MoveOneToNew(Communicator& group,
                                    const PiecePattern& pattern,
                                    Device device) {
  auto results = MovePiecesToNew(group, pattern, [&](int) { return device; });
  if (!results.ok()) return std::move(results).status();
  return std::move(results->front());
}

}  // namespace
}  // namespace internal

absl::StatusOr<Tensor> ProcessGroup::Scatter(const ConstTensorViews& pieces,
                                             GroupRank root,
                                             Device device) const {
  return internal::MoveOneToNew(
      *communicator_, internal::ScatterPattern(*communicator_, pieces, root),
      device);
}

absl::StatusOr<std::vector<Tensor>> ProcessGroup::Gather(
    const ConstTensorView& piece, GroupRank root) const {
  return MovePiecesToNew(*communicator_,
                         internal::GatherPattern(*communicator_, piece, root),
                         [&](int) { return HomeOf(piece); });
}

absl::StatusOr<std::vector<Tensor>> ProcessGroup::AllGather(
    const ConstTensorView& piece) const {
  const auto everyone = internal::Everyone(*communicator_);
  return MovePiecesToNew(
      *communicator_,
      {"AllGather", everyone, everyone, internal::One(piece), /*repeats=*/true},
      [&](int) { return HomeOf(piece); });
}

absl::StatusOr<std::vector<Tensor>> ProcessGroup::AllToAll(
    const ConstTensorViews& pieces) const {
  return MovePiecesToNew(*communicator_,
                         internal::AllToAllPattern(*communicator_, pieces),
                         [&](int i) { return HomeOf(pieces[i]); });
}

absl::StatusOr<Tensor> ProcessGroup::Receive(GroupRank from,
                                             Device device) const {
  return internal::MoveOneToNew(*communicator_, internal::ReceivePattern(from),
                                device);
}

absl::Status ProcessGroup::ScatterInto(const ConstTensorViews& pieces,
                                       const TensorView& out,
                                       GroupRank root) const {
  return communicator_->Run(
      internal::ScatterOperation(*communicator_, pieces, out, root));
}

PreparedCall ProcessGroup::PrepareScatter(const ConstTensorViews& pieces,
                                          const TensorView& out,
                                          GroupRank root) const {
  return PrepareCall(*communicator_, internal::ScatterOperation, pieces, out,
                     root);
}

absl::Status ProcessGroup::GatherInto(const ConstTensorView& piece,
                                      const TensorViews& out,
                                      GroupRank root) const {
  return communicator_->Run(
      internal::GatherOperation(*communicator_, piece, out, root));
}

PreparedCall ProcessGroup::PrepareGather(const ConstTensorView& piece,
                                         const TensorViews& out,
                                         GroupRank root) const {
  return PrepareCall(*communicator_, internal::GatherOperation, piece, out,
                     root);
}

absl::Status ProcessGroup::AllToAllInto(const ConstTensorViews& pieces,
                                        const TensorViews& out) const {
  return communicator_->Run(
      internal::AllToAllOperation(*communicator_, pieces, out));
}

PreparedCall ProcessGroup::PrepareAllToAll(const ConstTensorViews& pieces,
                                           const TensorViews& out) const {
  return PrepareCall(*communicator_, internal::AllToAllOperation, pieces, out);
}

absl::Status ProcessGroup::Send(const ConstTensorView& tensor,
                                GroupRank to) const {
  return communicator_->Run(
      internal::SendOperation(*communicator_, tensor, to));
}

PreparedCall ProcessGroup::PrepareSend(const ConstTensorView& tensor,
                                       GroupRank to) const {
  return PrepareCall(*communicator_, internal::SendOperation, tensor, to);
}

absl::Status ProcessGroup::ReceiveInto(const TensorView& out,
                                       GroupRank from) const {
  return communicator_->Run(
      internal::ReceiveOperation(*communicator_, out, from));
}

PreparedCall ProcessGroup::PrepareReceive(const TensorView& out,
                                          GroupRank from) const {
  return PrepareCall(*communicator_, internal::ReceiveOperation, out, from);
}

}  // namespace shardkit
