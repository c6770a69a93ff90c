#include "shardkit/shard/checkpoint/saving/gatherer.h"

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <set>
#include <utility>

#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/call/communicator.h"
#include "shardkit/shard/checkpoint/read/slabs.h"
#include "shardkit/shard/internal/binding.h"
#include "shardkit/shard/mapping/apply.h"
#include "shardkit/shard/plan/mapped_move.h"

namespace shardkit::internal {

absl::Status Gatherer::AllocateSlabs() {
  int64_t total = 0;
  for (const GatherRounds::Slab& slab : turn_->slabs)
    total += RoomFor(slab.box, slab.tensor->dtype) * (1 + slab.tensor->copies);
  if (buffer_.num_bytes() < total) {
    buffer_ = Tensor();
    SHARDKIT_ASSIGN_OR_RETURN(buffer_, Tensor::Empty(DType::kU8, {total}));
  }
  auto* next = static_cast<std::byte*>(buffer_.data());
  for (const GatherRounds::Slab& slab : turn_->slabs) {
    SHARDKIT_ASSIGN_OR_RETURN(const Shape shape, Shape::Create(slab.box.sizes));
    copies_.emplace_back();
    const int64_t room = RoomFor(slab.box, slab.tensor->dtype);
    for (int i = 0; i <= slab.tensor->copies; ++i, next += room) {
      SHARDKIT_ASSIGN_OR_RETURN(
          TensorView view, TensorView::Create(next, slab.tensor->dtype, shape));
      (i == 0 ? slabs_ : copies_.back()).push_back(std::move(view));
    }
  }
  return absl::OkStatus();
}

absl::Status Gatherer::Bind(std::vector<GatherRounds::Turn> turns,
                            Exchange& exchange) {
  struct Wanted {
    std::vector<Window> windows;
    std::optional<size_t> own_slab;
  };
  std::map<const TensorToSave*, Wanted> wanted;  // In the order of the list.
  for (GatherRounds::Turn& turn : turns) {
    const bool own = turn.writer == group_.global_rank();
    for (size_t i = 0; i < turn.slabs.size(); ++i) {
      Wanted& of_tensor = wanted[turn.slabs[i].tensor];
      of_tensor.windows.push_back({turn.slabs[i].box, turn.writer});
      if (own) of_tensor.own_slab = i;
    }
    if (own) turn_ = std::move(turn);
  }
  if (turn_) SHARDKIT_RETURN_IF_ERROR(AllocateSlabs());

  MappedMoves moves;
  std::vector<TensorView> targets;
  std::deque<MappedPiece> wholes;
  for (const auto& [tensor, want] : wanted) {
    const Shape& shape = tensor->layout.shape();
    MappedMoves::Target target = {tensor->name,
                                  tensor->dtype,
                                  LayoutOfWindows(shape, want.windows),
                                  {},
                                  {}};
    const auto& [given, lowered] = source_.OriginOf(*tensor);
    if (lowered == nullptr) {
      target.pieces = {&wholes.emplace_back(MappedPiece::Whole(given, shape)),
                       1};
    } else {
      target.pieces = lowered->pieces;
    }
    moves.targets.push_back(target);
    if (want.own_slab) targets.push_back(slabs_[*want.own_slab]);
    for (int i = 0; i < tensor->copies; ++i) {
      target.pieces = lowered->copies[i].pieces;
      moves.targets.push_back(target);
      if (want.own_slab) targets.push_back(copies_[*want.own_slab][i]);
    }
  }

  std::set<int> needed;
  for (const MappedMoves::Target& target : moves.targets) {
    for (const MappedPiece& piece : target.pieces) needed.insert(piece.source);
  }
  std::vector<ConstTensorView> sources;
  for (const int id : needed) {
    const auto& [name, tensor] = source_.given()[id];
    moves.sources.push_back({id, *name, tensor->dtype(), tensor->layout()});
    sources.insert(sources.end(), tensor->local_tensors().begin(),
                   tensor->local_tensors().end());
  }
  return BindMappedMoves(group_.communicator(), moves, sources, targets,
                         exchange);
}

// The rounds follow from what the ranks agreed on when the save began, so there
// is nothing more to describe.
absl::Status Gatherer::Run(GatherRounds& rounds, const absl::Status& status) {
  turn_.reset();
  slabs_.clear();
  copies_.clear();
  return group_.communicator().Run(
      kSaveOperation,
      [&](Exchange& exchange) {
        return status.ok() ? Bind(rounds.Next(), exchange) : status;
      },
      [](Signature&) {});
}

absl::Status Gatherer::CheckCopies() const {
  for (size_t i = 0; i < slabs_.size(); ++i) {
    const TensorToSave& tensor = *turn_->slabs[i].tensor;
    const LoweredTensor* const lowered = source_.OriginOf(tensor).lowered;
    for (int copy = 0; copy < tensor.copies; ++copy) {
      SHARDKIT_RETURN_IF_ERROR(CheckCopy(tensor.name, *lowered,
                                         lowered->copies[copy], slabs_[i],
                                         copies_[i][copy]));
    }
  }
  return absl::OkStatus();
}

}  // namespace shardkit::internal
