#include "shardkit/shard/internal/binding.h"

#include <algorithm>
#include <array>
#include <optional>

#include "absl/container/inlined_vector.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/exchange/buffer_checks.h"
#include "shardkit/shard/plan/planner.h"
#include "shardkit/shard/spec/tiling.h"
#include "shardkit/tensor/cuda/memory.h"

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

  absl::StatusOr<ByteRange> RangeOf(const Schedule::Region& region) const {
    SHARDKIT_ASSIGN_OR_RETURN(const View view, Slice(region));
    return ByteRange(view, region.bytes);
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
                          void (Stage::*add)(int, ByteRange), Stage& stage) {
  for (const Schedule::Transfer& transfer : transfers) {
    SHARDKIT_ASSIGN_OR_RETURN(const int peer, group.IndexOf(transfer.peer));
    SHARDKIT_ASSIGN_OR_RETURN(ByteRange range, locals.RangeOf(transfer.region));
    (stage.*add)(peer, std::move(range));
  }
  return absl::OkStatus();
}

absl::Status AddReduceStage(const Communicator& group,
                            const Schedule::ReduceStage& planned,
                            const Locals<ConstTensorView>& from,
                            const Locals<TensorView>& to, Exchange& exchange) {
  SHARDKIT_ASSIGN_OR_RETURN(const Reducer reducer,
                            Reducer::Create(planned.dtype, planned.op));
  Stage& stage = exchange.AddStage();
  stage.SetReduction({reducer, planned.divisor});
  for (const auto& [transfer, leader, position] : planned.contributions) {
    SHARDKIT_ASSIGN_OR_RETURN(const int peer, group.IndexOf(transfer.peer));
    SHARDKIT_ASSIGN_OR_RETURN(const int team, group.IndexOf(leader));
    SHARDKIT_ASSIGN_OR_RETURN(ByteRange range, from.RangeOf(transfer.region));
    stage.Contribute(peer, team, position, std::move(range));
  }
  for (const Schedule::Reduction& reduction : planned.reductions) {
    std::vector<int> team(reduction.team.size());
    for (size_t i = 0; i < team.size(); ++i) {
      SHARDKIT_ASSIGN_OR_RETURN(team[i], group.IndexOf(reduction.team[i]));
    }
    std::optional<ByteRange> own;
    if (reduction.own) {
      SHARDKIT_ASSIGN_OR_RETURN(own, from.RangeOf(*reduction.own));
    }
    SHARDKIT_ASSIGN_OR_RETURN(ByteRange range, to.RangeOf(reduction.to));
    stage.Reduce(team, std::move(own), std::move(range));
  }
  return absl::OkStatus();
}

// One element that changes nothing in a sum, a product or an exclusive or.
const void* IdentityOf(DType dtype, ReduceOp op) {
  alignas(16) static constexpr std::array<uint64_t, 2> kZero = {0, 0};
  alignas(16) static constexpr std::array<uint64_t, 2> kOne = {1, 0};
  alignas(16) static constexpr std::array<float, 2> kOneF32 = {1, 0};
  alignas(16) static constexpr std::array<double, 2> kOneF64 = {1, 0};
  static constexpr uint16_t kOneF16 = 0x3c00;
  static constexpr uint16_t kOneBF16 = 0x3f80;
  if (op != ReduceOp::kProduct) return &kZero;
  switch (dtype) {
    case DType::kF16:
      return &kOneF16;
    case DType::kBF16:
      return &kOneBF16;
    case DType::kF32:
    case DType::kC64:
      return &kOneF32;
    case DType::kF64:
    case DType::kC128:
      return &kOneF64;
    default:
      return &kOne;  // Integers are little-endian.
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

absl::Status BindSchedule(const Communicator& group,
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
  absl::InlinedVector<size_t, 2> in_place;
  if (schedule.has_copy_stage) {
    Stage& stage = exchange.AddStage();
    for (const Schedule::Copy& copy : schedule.copies) {
      SHARDKIT_ASSIGN_OR_RETURN(const ConstTensorView a, from.Slice(copy.from));
      SHARDKIT_ASSIGN_OR_RETURN(const TensorView b, to.Slice(copy.to));
      const size_t source = from.IndexOf(copy.from);
      if (SameView(sources[source], b)) in_place.push_back(source);
      stage.Copy(a, b);
    }
    SHARDKIT_RETURN_IF_ERROR(
        AddTransfers(group, from, schedule.sends, &Stage::Send, stage));
    SHARDKIT_RETURN_IF_ERROR(
        AddTransfers(group, to, schedule.receives, &Stage::Receive, stage));
  }
  std::sort(in_place.begin(), in_place.end());
  SHARDKIT_RETURN_IF_ERROR(CheckBuffers(sources, targets, in_place));

  for (const Schedule::ReduceStage& stage : schedule.reduce_stages) {
    SHARDKIT_RETURN_IF_ERROR(AddReduceStage(group, stage, from, to, exchange));
  }
  Stage& relay = exchange.AddStage();
  SHARDKIT_RETURN_IF_ERROR(
      AddTransfers(group, to, schedule.relayed_sends, &Stage::Send, relay));
  SHARDKIT_RETURN_IF_ERROR(AddTransfers(group, to, schedule.relayed_receives,
                                        &Stage::Receive, relay));

  for (const Schedule::Region& region : schedule.identities) {
    const Move& move = moves[region.move];
    SHARDKIT_ASSIGN_OR_RETURN(const TensorView view, to.Slice(region));
    SHARDKIT_ASSIGN_OR_RETURN(
        const ConstTensorView repeated,
        ConstTensorView::Create(IdentityOf(move.dtype, move.to.tiling().op),
                                move.dtype, view.shape().dims(),
                                Dims(view.ndim(), 0)));
    relay.Copy(repeated, view);
  }
  return absl::OkStatus();
}

}  // namespace shardkit::internal
