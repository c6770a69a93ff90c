#include "shardkit/shard/plan/planner.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/plan/move_planner.h"
#include "shardkit/shard/spec/tiling.h"
#include "shardkit/tensor/kernels/cast.h"
#include "shardkit/tensor/kernels/reduce.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit::internal {
namespace {

absl::Status CheckReducible(DType dtype, const Layout& layout) {
  const Tiling& tiling = layout.tiling();
  if (tiling.addends == 1) return absl::OkStatus();
  const ReduceOp op = tiling.divisor > 1 ? ReduceOp::kAvg : tiling.op;
  return Reducer::Create(dtype, op).status();
}

absl::Status CheckMove(const Move& move) {
  if (move.from.shape() != move.to.shape()) {
    return Invalid("the source has the shape ", move.from.shape().ToString(),
                   ", but the target has ", move.to.shape().ToString());
  }
  SHARDKIT_RETURN_IF_ERROR(ByteSize(move.dtype, move.from.shape()).status());
  SHARDKIT_RETURN_IF_ERROR(CheckReducible(move.dtype, move.from));
  return CheckReducible(move.dtype, move.to);
}

// Moves with equal keys are reduced together, in one stage. The key is the kind
// of reduction and, for each rank, the first rank of its team and its own
// position in that team.
using StageKey = std::tuple<DType, ReduceOp, int64_t,
                            std::map<GlobalRank, std::pair<int, int>>>;

StageKey StageKeyOf(DType dtype, const Tiling& from) {
  StageKey key{dtype, from.op, from.divisor, {}};
  for (size_t i = 0; i < from.holders.size(); ++i) {
    const int position = static_cast<int>(i % from.addends);
    std::get<3>(key).try_emplace(from.holders[i].rank,
                                 from.holders[i - position].rank.value(),
                                 position);
  }
  return key;
}

class ScheduleBuilder {
 public:
  ScheduleBuilder(GlobalRank rank, absl::Span<const int> hosts)
      : rank_(rank), hosts_(hosts) {}

  absl::Status AddMove(absl::Span<const Move> moves, int index) {
    const Move& move = moves[index];
    SHARDKIT_RETURN_IF_ERROR(AboutTensor(move.name, CheckMove(move)));
    Add({move.from.tiling(), move.to.tiling(), move.dtype, index, hosts_});
    return absl::OkStatus();
  }

  absl::Status AddTarget(const MappedMoves& moves, int index) {
    const MappedMoves::Target& target = moves.targets[index];
    absl::Status status = CheckReducible(target.dtype, target.layout);
    for (size_t i = 0; status.ok() && i < target.pieces.size(); ++i) {
      status = AddPiece(moves, index, static_cast<int>(i));
    }
    AddPadding(target, index);
    return AboutTensor(target.name, status);
  }

  Schedule Finish() && { return std::move(schedule_); }

 private:
  void Add(const TiledMove& move) {
    const Tiling& from = move.from;
    Schedule::ReduceStage* stage = nullptr;
    if (from.addends == 1) {
      schedule_.has_copy_stage = true;
    } else {
      const auto [entry, is_new] =
          stages_.try_emplace(StageKeyOf(move.wire, from), stages_.size());
      if (is_new) {
        schedule_.reduce_stages.push_back(
            {move.wire, from.op, from.divisor, {}, {}});
      }
      stage = &schedule_.reduce_stages[entry->second];
    }
    PlanTiledMove(move, rank_, schedule_, stage);
  }

  absl::Status AddPiece(const MappedMoves& moves, int target_index, int index) {
    const MappedMoves::Target& target = moves.targets[target_index];
    const MappedPiece& piece = target.pieces[index];
    const auto source = std::partition_point(
        moves.sources.begin(), moves.sources.end(),
        [&](const auto& listed) { return listed.id < piece.source; });
    if (source == moves.sources.end() || source->id != piece.source) {
      return absl::OkStatus();
    }
    const Tiling& from = source->layout.tiling();
    SHARDKIT_RETURN_IF_ERROR(CheckReducible(source->dtype, source->layout));
    if (from.addends > 1 &&
        (source->dtype != target.dtype || !piece.via.empty())) {
      return Invalid("its source, ", TensorLabel(source->name),
                     ", is Partial and so cannot be cast; reduce it first");
    }
    schedule_.rounding_stages =
        std::max(schedule_.rounding_stages, piece.via.size());
    const DType last = piece.via.empty() ? source->dtype : piece.via.back();
    Add({from,
         target.layout.tiling(),
         WireDType(last, target.dtype),
         index,
         hosts_,
         &piece,
         {static_cast<int>(source - moves.sources.begin()), target_index}});
    return absl::OkStatus();
  }

  // Zeros reduce to zero under any Partial.
  void AddPadding(const MappedMoves::Target& target, int index) {
    const Tiling& to = target.layout.tiling();
    for (const Holding& holding : to.HoldingsOf(rank_)) {
      const Tile& tile = to.tiles[holding.tile];
      const Holder& holder = to.HoldersOf(tile)[holding.position];
      for (MappedPiece& part :
           ClipPieces(target.padding, kInResult, tile.box)) {
        Schedule::Region& region = schedule_.padding.emplace_back();
        region.move = static_cast<int>(schedule_.parts.size());
        region.local = holder.local;
        region.box.offsets = OffsetsOfLocal(tile, holder);
        schedule_.parts.push_back({{-1, index}, target.dtype, std::move(part)});
      }
    }
  }

  const GlobalRank rank_;
  const absl::Span<const int> hosts_;
  Schedule schedule_;
  std::map<StageKey, size_t> stages_;
};

}  // namespace

absl::StatusOr<Schedule> PlanRank(absl::Span<const Move> moves, GlobalRank rank,
                                  absl::Span<const int> hosts) {
  ScheduleBuilder builder(rank, hosts);
  for (int i = 0; i < static_cast<int>(moves.size()); ++i) {
    SHARDKIT_RETURN_IF_ERROR(builder.AddMove(moves, i));
  }
  return std::move(builder).Finish();
}

absl::StatusOr<Schedule> PlanOneMove(absl::Span<const Move> moves, int index,
                                     GlobalRank rank,
                                     absl::Span<const int> hosts) {
  ScheduleBuilder builder(rank, hosts);
  SHARDKIT_RETURN_IF_ERROR(builder.AddMove(moves, index));
  return std::move(builder).Finish();
}

absl::StatusOr<Schedule> PlanMappedMoves(const MappedMoves& moves,
                                         GlobalRank rank,
                                         absl::Span<const int> hosts) {
  ScheduleBuilder builder(rank, hosts);
  for (int i = 0; i < static_cast<int>(moves.targets.size()); ++i) {
    SHARDKIT_RETURN_IF_ERROR(builder.AddTarget(moves, i));
  }
  return std::move(builder).Finish();
}

std::string TensorLabel(absl::string_view name) {
  if (name.empty()) return "";
  return absl::StrCat("tensor '", absl::Utf8SafeCHexEscape(name), "'");
}

absl::Status AboutTensor(absl::string_view name, const absl::Status& status) {
  if (status.ok() || name.empty()) return status;
  return Annotate(status, TensorLabel(name));
}

}  // namespace shardkit::internal
