#include "shardkit/shard/checkpoint/training/snapshot.h"

#include <algorithm>
#include <cstddef>
#include <unordered_map>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/checkpoint/read/slabs.h"
#include "shardkit/shard/internal/binding.h"
#include "shardkit/shard/internal/check_locals.h"
#include "shardkit/shard/internal/tensor_factory.h"
#include "shardkit/shard/plan/planner.h"
#include "shardkit/shard/spec/tiling.h"
#include "shardkit/tensor/copy.h"

namespace shardkit::internal {
namespace {

// A tensor as the snapshot will have it, and where this rank's data is now.
struct Share {
  Layout layout;
  std::vector<Tensor> sources;
};

// Gives each box to the holder that has the fewest bytes so far.
class Dealer {
 public:
  absl::StatusOr<Share> Deal(const DistributedTensor& tensor) {
    const Tiling& held = tensor.layout().tiling();
    // Addends are not replicas.
    if (held.holders.size() == held.tiles.size() || held.addends > 1) {
      for (const Tile& tile : held.tiles) Choose(tensor, tile);
      return Share{tensor.layout(), tensor.local_tensors()};
    }
    Tiling dealt;
    dealt.shape = held.shape;
    std::vector<Tensor> sources;
    std::unordered_map<int, int> num_locals;
    for (const Tile& tile : held.tiles) {
      const Holder& holder = Choose(tensor, tile);
      SHARDKIT_ASSIGN_OR_RETURN(Shape shape, Shape::Create(tile.box.sizes));
      dealt.tiles.push_back(
          {tile.box, static_cast<int>(dealt.holders.size()), 1});
      dealt.holders.push_back({holder.rank, num_locals[holder.rank.value()]++,
                               Dims(shape.ndim(), 0)});
      dealt.locals.push_back({holder.rank, std::move(shape), Device()});
      if (holder.rank != tensor.rank()) continue;
      SHARDKIT_ASSIGN_OR_RETURN(sources.emplace_back(),
                                tensor.local_tensors()[holder.local].Slice(
                                    {holder.local_offsets, tile.box.sizes}));
    }
    return Share{Layout(std::move(dealt)), std::move(sources)};
  }

 private:
  const Holder& Choose(const DistributedTensor& tensor, const Tile& tile) {
    const auto holders = tensor.layout().tiling().HoldersOf(tile);
    const Holder& chosen = *std::min_element(
        holders.begin(), holders.end(), [&](const Holder& a, const Holder& b) {
          return bits_[a.rank.value()] < bits_[b.rank.value()];
        });
    bits_[chosen.rank.value()] +=
        static_cast<double>(tile.box.num_elements()) * BitWidth(tensor.dtype());
    return chosen;
  }

  std::unordered_map<int, double> bits_;  // By rank.
};

int64_t RoomForCopy(const Tensor& source) {
  return RoomFor(Box::Whole(source.shape()), source.dtype());
}

}  // namespace

absl::Status Snapshot::Take(const ProcessGroup& group,
                            const DistributedDictView& tensors) {
  tensors_.clear();
  const std::vector<NamedTensor> entries = tensors.entries();
  std::vector<Share> shares;
  Dealer dealer;
  int64_t bytes = 0;
  bool from_device = false;
  for (const auto& [name, tensor] : entries) {
    absl::Status status = CheckRanks(tensor->layout(), group.communicator());
    status.Update(CheckLocals(*tensor, group.global_rank()));
    absl::StatusOr<Share> share = status.ok() ? dealer.Deal(*tensor) : status;
    if (!share.ok()) return AboutTensor(*name, share.status());
    for (const Tensor& source : share->sources) {
      if (__builtin_add_overflow(bytes, RoomForCopy(source), &bytes)) {
        return OutOfMemory();
      }
      from_device = from_device || !source.device().is_cpu();
    }
    shares.push_back(*std::move(share));
  }
  SHARDKIT_RETURN_IF_ERROR(Reserve(bytes, from_device));

  std::byte* next = buffer_.data();
  for (size_t i = 0; i < entries.size(); ++i) {
    const auto& [name, tensor] = entries[i];
    std::vector<Tensor> copies;
    for (const Tensor& source : shares[i].sources) {
      SHARDKIT_ASSIGN_OR_RETURN(
          const TensorView copy,
          TensorView::Create(next, source.dtype(), source.shape()));
      SHARDKIT_RETURN_IF_ERROR(AboutTensor(*name, Copy(source, copy)));
      copies.push_back(Tensor::Borrow(copy));
      next += RoomForCopy(source);
    }
    tensors_.emplace_hint(
        tensors_.end(), *name,
        TensorFactory::FromLocals(tensor->dtype(), std::move(shares[i].layout),
                                  tensor->rank(), std::move(copies)));
  }
  return absl::OkStatus();
}

absl::Status Snapshot::Reserve(int64_t bytes, bool pinned) {
  if (bytes <= buffer_.num_bytes() && (pinned_ || !pinned)) {
    return absl::OkStatus();
  }
  buffer_ = Tensor();  // So that there are never two.
  SHARDKIT_ASSIGN_OR_RETURN(buffer_,
                            pinned ? Tensor::EmptyPinned(DType::kU8, {bytes})
                                   : Tensor::Empty(DType::kU8, {bytes}));
  pinned_ = pinned;
  return absl::OkStatus();
}

}  // namespace shardkit::internal
