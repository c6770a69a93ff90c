#include "shardkit/shard/internal/binding.h"

#include <cstring>
#include <optional>

#include "absl/container/inlined_vector.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/exchange/buffer_checks.h"
#include "shardkit/shard/plan/planner.h"
#include "shardkit/shard/spec/tiling.h"
#include "shardkit/tensor/cuda/memory.h"
#include "shardkit/tensor/float16.h"

namespace shardkit::internal {
namespace {

// The caller's tensors for one side of the moves.
template <typename View>
class Locals {
 public:
  static absl::StatusOr<Locals> Create(absl::Span<const Move> moves,
                                       Layout Move::* side, GlobalRank rank,
                                       absl::Span<const View> views) {
    const bool source = side == &Move::from;
    Locals locals(moves, views);
    size_t count = 0;
    for (const Move& move : moves) {
      locals.first_.push_back(count);
      count += (move.*side).tiling().LocalsOf(rank).size();
    }
    if (views.size() != count) {
      return CheckCount(source ? "source tensors" : "target tensors",
                        views.size(), count);
    }
    const absl::string_view own =
        source ? "this rank's source" : "this rank's target";
    const View* view = views.data();
    for (const Move& move : moves) {
      for (const LocalTensor& local : (move.*side).tiling().LocalsOf(rank)) {
        absl::Status status = CheckType(own, *view, {move.dtype, local.shape});
        status.Update(CheckAccessible(*view++));
        SHARDKIT_RETURN_IF_ERROR(AboutTensor(move.name, status));
      }
    }
    return locals;
  }

  size_t IndexOf(const Schedule::Region& region) const {
    return first_[region.move] + region.local;
  }

  // Fails only for a cut inside a byte.
  absl::StatusOr<View> Slice(const Schedule::Region& region) const {
    absl::StatusOr<View> view = views_[IndexOf(region)].Slice(region.box);
    if (view.ok()) return view;
    return AboutTensor(moves_[region.move].name, view.status());
  }

  absl::StatusOr<Piece> PieceOf(const Schedule::Region& region) const {
    SHARDKIT_ASSIGN_OR_RETURN(const View view, Slice(region));
    return Piece(view, region.bytes);
  }

 private:
  Locals(absl::Span<const Move> moves, absl::Span<const View> views)
      : moves_(moves), views_(views) {}

  absl::Span<const Move> moves_;
  absl::Span<const View> views_;
  absl::InlinedVector<size_t, 4> first_;
};

template <typename View>
absl::Status AddTransfers(const Communicator& group, const Locals<View>& locals,
                          const std::vector<Schedule::Transfer>& transfers,
                          void (Stage::*add)(int, Piece), Stage& stage) {
  for (const Schedule::Transfer& transfer : transfers) {
    SHARDKIT_ASSIGN_OR_RETURN(const int peer, group.IndexOf(transfer.peer));
    SHARDKIT_ASSIGN_OR_RETURN(Piece piece, locals.PieceOf(transfer.region));
    (stage.*add)(peer, std::move(piece));
  }
  return absl::OkStatus();
}

absl::Status AddReduceStage(const Communicator& group,
                            const Schedule::ReduceStage& planned,
                            const Locals<ConstTensorView>& from,
                            const Locals<TensorView>& to, Exchange& exchange) {
  SHARDKIT_ASSIGN_OR_RETURN(const Reducer reducer,
                            Reducer::Create(planned.dtype, planned.op));
  Stage& stage = exchange.emplace_back(Reduction{reducer, planned.divisor});
  for (const auto& [transfer, leader, position] : planned.contributions) {
    SHARDKIT_ASSIGN_OR_RETURN(const int peer, group.IndexOf(transfer.peer));
    SHARDKIT_ASSIGN_OR_RETURN(const int team, group.IndexOf(leader));
    SHARDKIT_ASSIGN_OR_RETURN(Piece piece, from.PieceOf(transfer.region));
    stage.Contribute(peer, team, position, std::move(piece));
  }
  for (const Schedule::Reduction& reduction : planned.reductions) {
    std::vector<int> team(reduction.team.size());
    for (size_t i = 0; i < team.size(); ++i) {
      SHARDKIT_ASSIGN_OR_RETURN(team[i], group.IndexOf(reduction.team[i]));
    }
    std::optional<Piece> own;
    if (reduction.own) {
      SHARDKIT_ASSIGN_OR_RETURN(own, from.PieceOf(*reduction.own));
    }
    SHARDKIT_ASSIGN_OR_RETURN(Piece piece, to.PieceOf(reduction.to));
    stage.Reduce(team, std::move(own), std::move(piece));
  }
  return absl::OkStatus();
}

// The addend that changes nothing in a sum, a product or an exclusive or.
absl::StatusOr<Tensor> Identity(DType dtype, ReduceOp op) {
  SHARDKIT_ASSIGN_OR_RETURN(Tensor scalar, Tensor::Zeros(dtype, {}));
  if (op != ReduceOp::kProduct) return scalar;
  const auto set = [&](auto one) {
    std::memcpy(scalar.data(), &one, sizeof(one));
    return scalar;
  };
  switch (dtype) {
    case DType::kF16:
      return set(Float16(1.0F));
    case DType::kBF16:
      return set(BFloat16(1.0F));
    case DType::kF32:
    case DType::kC64:
      return set(1.0F);
    case DType::kF64:
    case DType::kC128:
      return set(1.0);
    default:
      return set(uint8_t{1});  // Integers are little-endian.
  }
}

}  // namespace

absl::Status CheckRanks(const Layout& layout, const Communicator& group) {
  for (const LocalTensor& local : layout.tiling().locals) {
    SHARDKIT_RETURN_IF_ERROR(group.IndexOf(local.rank).status());
  }
  return absl::OkStatus();
}

absl::Status CheckRanks(absl::Span<const Move> moves,
                        const Communicator& group) {
  for (const Move& move : moves) {
    absl::Status status = CheckRanks(move.from, group);
    status.Update(CheckRanks(move.to, group));
    SHARDKIT_RETURN_IF_ERROR(AboutTensor(move.name, status));
  }
  return absl::OkStatus();
}

std::vector<TensorType> LocalTypes(absl::Span<const Move> moves,
                                   Layout Move::* side, GlobalRank rank) {
  std::vector<TensorType> types;
  for (const Move& move : moves) {
    for (const LocalTensor& local : (move.*side).tiling().LocalsOf(rank)) {
      types.push_back({move.dtype, local.shape});
    }
  }
  return types;
}

absl::Status Binding::Bind(const Communicator& group,
                           absl::Span<const Move> moves,
                           const Schedule& schedule,
                           absl::Span<const ConstTensorView> sources,
                           absl::Span<const TensorView> targets,
                           Exchange& exchange) {
  const GlobalRank rank(group.members()[group.rank()]);
  SHARDKIT_ASSIGN_OR_RETURN(
      const auto from,
      Locals<ConstTensorView>::Create(moves, &Move::from, rank, sources));
  SHARDKIT_ASSIGN_OR_RETURN(
      const auto to,
      Locals<TensorView>::Create(moves, &Move::to, rank, targets));

  // A source that lies wholly at its own place in a target is never written.
  absl::InlinedVector<ConstTensorView, 2> separate(sources.begin(),
                                                   sources.end());
  if (schedule.has_copy_stage) {
    Stage& stage = exchange.emplace_back();
    for (const Schedule::Copy& copy : schedule.copies) {
      SHARDKIT_ASSIGN_OR_RETURN(const ConstTensorView a, from.Slice(copy.from));
      SHARDKIT_ASSIGN_OR_RETURN(const TensorView b, to.Slice(copy.to));
      const size_t source = from.IndexOf(copy.from);
      if (SameView(sources[source], b)) separate[source] = {};
      stage.Copy(a, b);
    }
    SHARDKIT_RETURN_IF_ERROR(
        AddTransfers(group, from, schedule.sends, &Stage::Send, stage));
    SHARDKIT_RETURN_IF_ERROR(
        AddTransfers(group, to, schedule.receives, &Stage::Receive, stage));
  }
  SHARDKIT_RETURN_IF_ERROR(CheckBuffers(separate, targets));

  for (const Schedule::ReduceStage& stage : schedule.reduce_stages) {
    SHARDKIT_RETURN_IF_ERROR(AddReduceStage(group, stage, from, to, exchange));
  }
  Stage& relay = exchange.emplace_back();
  SHARDKIT_RETURN_IF_ERROR(
      AddTransfers(group, to, schedule.relayed_sends, &Stage::Send, relay));
  SHARDKIT_RETURN_IF_ERROR(AddTransfers(group, to, schedule.relayed_receives,
                                        &Stage::Receive, relay));

  for (const Schedule::Region& region : schedule.identities) {
    const Move& move = moves[region.move];
    SHARDKIT_ASSIGN_OR_RETURN(const TensorView view, to.Slice(region));
    SHARDKIT_ASSIGN_OR_RETURN(identities_.emplace_back(),
                              Identity(move.dtype, move.to.tiling().op));
    SHARDKIT_ASSIGN_OR_RETURN(
        const ConstTensorView repeated,
        ConstTensorView::Create(identities_.back().data(), move.dtype,
                                view.shape().dims(), Dims(view.ndim(), 0)));
    relay.Copy(repeated, view);
  }
  return absl::OkStatus();
}

}  // namespace shardkit::internal
