#include "shardkit/shard/internal/binding.h"

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/exchange/buffer_checks.h"
#include "shardkit/shard/plan/planner.h"
#include "shardkit/shard/spec/tiling.h"
#include "shardkit/tensor/cuda/memory.h"

namespace shardkit::internal {
namespace {

// One side of a move.
struct Operand {
  absl::string_view name;
  DType dtype;
  const Tiling& tiling;
};
using OperandAt = absl::FunctionRef<Operand(size_t)>;

// The caller's tensors for one side of the moves.
template <typename View>
class Locals {
 public:
  Locals(OperandAt operand_at, const Schedule& schedule,
         absl::Span<const View> views)
      : operand_at_(operand_at), parts_(schedule.parts), views_(views) {}

  // Comes first. Checks the views against `rank`'s part of so many operands.
  absl::Status Check(size_t operands, GlobalRank rank) {
    constexpr bool kSource = kSide == kInSource;
    size_t count = 0;
    for (size_t i = 0; i < operands; ++i) {
      first_.push_back(count);
      count += operand_at_(i).tiling.LocalsOf(rank).size();
    }
    if (views_.size() != count) {
      return CheckCount(kSource ? "source tensors" : "target tensors",
                        views_.size(), count);
    }
    const absl::string_view own =
        kSource ? "this rank's source" : "this rank's target";
    const View* view = views_.data();
    for (size_t i = 0; i < operands; ++i) {
      const Operand operand = operand_at_(i);
      for (const LocalTensor& local : operand.tiling.LocalsOf(rank)) {
        absl::Status status =
            CheckType(own, *view, {operand.dtype, local.shape});
        status.Update(CheckAccessible(*view++));
        SHARDKIT_RETURN_IF_ERROR(AboutTensor(operand.name, status));
      }
    }
    return absl::OkStatus();
  }

  absl::Span<const View> views() const { return views_; }

  Operand OperandOf(const Schedule::Region& region) const {
    return operand_at_(NumberOf(region));
  }

  size_t IndexOf(const Schedule::Region& region) const {
    return first_[NumberOf(region)] + region.local;
  }

  // Fails only for a cut inside a byte.
  absl::StatusOr<View> Slice(const Schedule::Region& region) const {
    if (const auto found = replaced_.find(&region); found != replaced_.end()) {
      return found->second;
    }
    const View& local = views_[IndexOf(region)];
    absl::StatusOr<View> view =
        parts_.empty() ? local.Slice(region.box)
                       : ViewOfPiece(parts_[region.move].piece, kSide, local,
                                     region.box.offsets);
    if (view.ok()) return view;
    return AboutTensor(OperandOf(region).name, view.status());
  }

  absl::StatusOr<ByteRange> RangeOf(const Schedule::Region& region) const {
    SHARDKIT_ASSIGN_OR_RETURN(const View view, Slice(region));
    if (parts_.empty()) return ByteRange(view, region.bytes);
    return ByteRange(view, parts_[region.move].wire, region.bytes);
  }

  // Has Slice give `view` for this very region.
  void Replace(const Schedule::Region& region, View view) {
    replaced_[&region] = std::move(view);
  }

 private:
  static constexpr PieceSide kSide =
      std::is_same_v<View, TensorView> ? kInResult : kInSource;

  int NumberOf(const Schedule::Region& region) const {
    return parts_.empty() ? region.move : parts_[region.move].tensor[kSide];
  }

  const OperandAt operand_at_;
  const std::vector<Schedule::Part>& parts_;
  const absl::Span<const View> views_;
  absl::InlinedVector<size_t, 4> first_;
  std::map<const Schedule::Region*, View> replaced_;
};

// A copy casts once, and a transfer once at each end. A longer chain of casts,
// such as F32 to F16 to F32 within a rank, first goes through temporary
// tensors.
absl::Status AddRoundingStages(const Schedule& schedule,
                               Locals<ConstTensorView>& from,
                               Exchange& exchange) {
  for (size_t step = 0; step < schedule.rounding_stages; ++step) {
    Stage& stage = exchange.AddStage();
    const auto round = [&](const Schedule::Region& region,
                           bool sent) -> absl::Status {
      const auto& [tensor, wire, piece] = schedule.parts[region.move];
      if (step >= piece.via.size()) return absl::OkStatus();
      if (sent && step + 1 == piece.via.size() && piece.via[step] == wire) {
        return absl::OkStatus();
      }
      SHARDKIT_ASSIGN_OR_RETURN(const ConstTensorView view, from.Slice(region));
      SHARDKIT_ASSIGN_OR_RETURN(const Tensor rounded,
                                Tensor::Empty(piece.via[step], view.shape()));
      exchange.Own(std::make_shared<Tensor>(rounded));
      stage.Copy(view, rounded);
      from.Replace(region, rounded);
      return absl::OkStatus();
    };
    for (const Schedule::Copy& copy : schedule.copies) {
      SHARDKIT_RETURN_IF_ERROR(round(copy.from, /*sent=*/false));
    }
    for (const Schedule::Transfer& send : schedule.sends) {
      SHARDKIT_RETURN_IF_ERROR(round(send.region, /*sent=*/true));
    }
  }
  return absl::OkStatus();
}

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

// The bytes of a view whose elements are packed.
absl::StatusOr<TensorView> PackedBytes(const TensorView& view) {
  const int bits = BitWidth(view.dtype());
  Dims sizes = Box::Whole(view.shape()).sizes;
  Dims strides(view.strides().begin(), view.strides().end());
  int64_t run = 1;
  for (; !sizes.empty() && strides.back() == run;
       sizes.pop_back(), strides.pop_back()) {
    run *= sizes.back();
  }
  for (int64_t& stride : strides) stride = ElementsToBytes(stride, bits);
  sizes.push_back(ElementsToBytes(run, bits));
  strides.push_back(1);
  return TensorView::Create(view.data(), DType::kU8, sizes, strides,
                            view.device());
}

// Fills a region with the identity of `op`.
absl::Status AddFill(const Locals<TensorView>& to,
                     const Schedule::Region& region, ReduceOp op,
                     Stage& stage) {
  SHARDKIT_ASSIGN_OR_RETURN(TensorView view, to.Slice(region));
  if (BitWidth(view.dtype()) % 8 != 0) {
    SHARDKIT_ASSIGN_OR_RETURN(view, PackedBytes(view));
  }
  SHARDKIT_ASSIGN_OR_RETURN(
      const ConstTensorView repeated,
      ConstTensorView::Create(IdentityOf(view.dtype(), op), view.dtype(),
                              view.shape().dims(), Dims(view.ndim(), 0)));
  stage.Copy(repeated, view);
  return absl::OkStatus();
}

absl::Status AddStages(const Communicator& group, const Schedule& schedule,
                       const Locals<ConstTensorView>& from,
                       const Locals<TensorView>& to, Exchange& exchange) {
  // A source that lies wholly at its own place in a target is never written.
  absl::InlinedVector<size_t, 2> in_place;
  if (schedule.has_copy_stage) {
    Stage& stage = exchange.AddStage();
    for (const Schedule::Copy& copy : schedule.copies) {
      SHARDKIT_ASSIGN_OR_RETURN(const ConstTensorView a, from.Slice(copy.from));
      SHARDKIT_ASSIGN_OR_RETURN(const TensorView b, to.Slice(copy.to));
      const size_t source = from.IndexOf(copy.from);
      if (SameView(a, b) &&
          a.num_elements() == from.views()[source].num_elements()) {
        in_place.push_back(source);
      }
      stage.Copy(a, b);
    }
    SHARDKIT_RETURN_IF_ERROR(
        AddTransfers(group, from, schedule.sends, &Stage::Send, stage));
    SHARDKIT_RETURN_IF_ERROR(
        AddTransfers(group, to, schedule.receives, &Stage::Receive, stage));
  }
  std::sort(in_place.begin(), in_place.end());
  SHARDKIT_RETURN_IF_ERROR(CheckBuffers(from.views(), to.views(), in_place));

  for (const Schedule::ReduceStage& stage : schedule.reduce_stages) {
    SHARDKIT_RETURN_IF_ERROR(AddReduceStage(group, stage, from, to, exchange));
  }
  Stage& relay = exchange.AddStage();
  SHARDKIT_RETURN_IF_ERROR(
      AddTransfers(group, to, schedule.relayed_sends, &Stage::Send, relay));
  SHARDKIT_RETURN_IF_ERROR(AddTransfers(group, to, schedule.relayed_receives,
                                        &Stage::Receive, relay));

  for (const Schedule::Region& region : schedule.identities) {
    SHARDKIT_RETURN_IF_ERROR(
        AddFill(to, region, to.OperandOf(region).tiling.op, relay));
  }
  for (const Schedule::Region& region : schedule.padding) {
    SHARDKIT_RETURN_IF_ERROR(AddFill(to, region, ReduceOp::kSum, relay));
  }
  return absl::OkStatus();
}

template <typename Tensors>
void NameAfter(const Tensors& tensors, Exchange& exchange) {
  if (tensors.empty() || tensors.front().name.empty()) return;
  const size_t more = tensors.size() - 1;
  exchange.SetSubject(
      absl::StrCat(tensors.front().name,
                   more == 0 ? "" : absl::StrCat(" and ", more, " more")));
}

GlobalRank OwnRank(const Communicator& group) {
  return GlobalRank(group.members()[group.rank()]);
}

template <typename SourceOrTarget>
Operand OperandOf(const SourceOrTarget& tensor) {
  return {tensor.name, tensor.dtype, tensor.layout.tiling()};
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

absl::Status CheckRanks(const MappedMoves& moves, const Communicator& group) {
  absl::Status status;
  const auto check = [&](const auto& tensors) {
    for (const auto& tensor : tensors) {
      status.Update(AboutTensor(tensor.name, CheckRanks(tensor.layout, group)));
    }
  };
  check(moves.sources);
  check(moves.targets);
  return status;
}

absl::Status BindSchedule(const Communicator& group,
                          absl::Span<const Move> moves,
                          const Schedule& schedule,
                          absl::Span<const ConstTensorView> sources,
                          absl::Span<const TensorView> targets,
                          Exchange& exchange) {
  const auto source_at = [&](size_t i) {
    return Operand{moves[i].name, moves[i].dtype, moves[i].from.tiling()};
  };
  const auto target_at = [&](size_t i) {
    return Operand{moves[i].name, moves[i].dtype, moves[i].to.tiling()};
  };
  Locals<ConstTensorView> from(source_at, schedule, sources);
  Locals<TensorView> to(target_at, schedule, targets);
  NameAfter(moves, exchange);
  SHARDKIT_RETURN_IF_ERROR(from.Check(moves.size(), OwnRank(group)));
  SHARDKIT_RETURN_IF_ERROR(to.Check(moves.size(), OwnRank(group)));
  return AddStages(group, schedule, from, to, exchange);
}

absl::Status BindSchedule(const Communicator& group, const MappedMoves& moves,
                          const Schedule& schedule,
                          absl::Span<const ConstTensorView> sources,
                          absl::Span<const TensorView> targets,
                          Exchange& exchange) {
  const auto source_at = [&](size_t i) { return OperandOf(moves.sources[i]); };
  const auto target_at = [&](size_t i) { return OperandOf(moves.targets[i]); };
  Locals<ConstTensorView> from(source_at, schedule, sources);
  Locals<TensorView> to(target_at, schedule, targets);
  NameAfter(moves.targets, exchange);
  SHARDKIT_RETURN_IF_ERROR(from.Check(moves.sources.size(), OwnRank(group)));
  SHARDKIT_RETURN_IF_ERROR(to.Check(moves.targets.size(), OwnRank(group)));
  SHARDKIT_RETURN_IF_ERROR(AddRoundingStages(schedule, from, exchange));
  return AddStages(group, schedule, from, to, exchange);
}

absl::Status BindMappedMoves(const Communicator& group,
                             const MappedMoves& moves,
                             absl::Span<const ConstTensorView> sources,
                             absl::Span<const TensorView> targets,
                             Exchange& exchange) {
  SHARDKIT_RETURN_IF_ERROR(CheckRanks(moves, group));
  SHARDKIT_ASSIGN_OR_RETURN(
      const Schedule schedule,
      PlanMappedMoves(moves, OwnRank(group), group.job_hosts()));
  return BindSchedule(group, moves, schedule, sources, targets, exchange);
}

}  // namespace shardkit::internal
