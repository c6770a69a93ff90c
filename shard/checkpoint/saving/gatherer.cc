#include "shardkit/shard/checkpoint/saving/gatherer.h"

#include <cstddef>
#include <cstdint>
#include <map>
#include <utility>

#include "shardkit/base/status_macros.h"
#include "shardkit/shard/internal/move_tensors.h"
#include "shardkit/shard/spec/tiling.h"

namespace shardkit::internal {

absl::Status Gatherer::AllocateSlabs() {
  constexpr int64_t kAlignment = 64;
  std::vector<std::pair<Shape, int64_t>> places;
  int64_t total = 0;
  for (const GatherRounds::Slab& slab : turn_->slabs) {
    SHARDKIT_ASSIGN_OR_RETURN(Shape shape, Shape::Create(slab.box.sizes));
    SHARDKIT_ASSIGN_OR_RETURN(const int64_t bytes,
                              ByteSize(slab.tensor->dtype, shape));
    places.emplace_back(std::move(shape), total);
    total += (bytes + kAlignment - 1) / kAlignment * kAlignment;
  }
  if (buffer_.num_bytes() < total) {
    buffer_ = Tensor();
    SHARDKIT_ASSIGN_OR_RETURN(buffer_, Tensor::Empty(DType::kU8, {total}));
  }
  for (size_t i = 0; i < places.size(); ++i) {
    SHARDKIT_ASSIGN_OR_RETURN(
        TensorView view,
        TensorView::Create(
            static_cast<std::byte*>(buffer_.data()) + places[i].second,
            turn_->slabs[i].tensor->dtype, places[i].first));
    slabs_.push_back(std::move(view));
  }
  return absl::OkStatus();
}

absl::Status Gatherer::Run(GatherRounds& rounds, const absl::Status& status) {
  turn_.reset();
  slabs_.clear();
  return RunMoves(group_, kSaveOperation, [&](MoveList& list) -> absl::Status {
    SHARDKIT_RETURN_IF_ERROR(status);
    std::map<const TensorToSave*, Tiling> windows;
    for (GatherRounds::Turn& turn : rounds.Next()) {
      for (const GatherRounds::Slab& slab : turn.slabs) {
        Tiling& tiling = windows[slab.tensor];
        tiling.shape = slab.tensor->layout.shape();
        SHARDKIT_ASSIGN_OR_RETURN(Shape local, Shape::Create(slab.box.sizes));
        tiling.tiles.push_back(
            {slab.box, static_cast<int>(tiling.holders.size()), 1});
        tiling.holders.push_back({turn.writer, 0, Dims(local.ndim(), 0)});
        tiling.locals.push_back({turn.writer, std::move(local), Device()});
      }
      if (turn.writer == group_.global_rank()) turn_ = std::move(turn);
    }
    std::map<const TensorToSave*, size_t> own;
    if (turn_) SHARDKIT_RETURN_IF_ERROR(AllocateSlabs());
    for (size_t i = 0; i < slabs_.size(); ++i) own[turn_->slabs[i].tensor] = i;
    for (auto& [tensor, tiling] : windows) {
      SHARDKIT_RETURN_IF_ERROR(
          list.AddMovesFrom({source_.GivenFor(*tensor)}, group_.global_rank()));
      list.moves.back().to = Layout(std::move(tiling));
      if (own.count(tensor) > 0) list.targets.push_back(slabs_[own[tensor]]);
    }
    return absl::OkStatus();
  });
}

}  // namespace shardkit::internal
