#include "shardkit/shard/checkpoint/saving/save_source.h"

#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/internal/binding.h"
#include "shardkit/shard/internal/check_locals.h"
#include "shardkit/shard/internal/describe.h"
#include "shardkit/shard/plan/planner.h"
#include "shardkit/shard/spec/tiling.h"

namespace shardkit::internal {

absl::Status SaveSource::Add(const ProcessGroup& group,
                             absl::Span<const NamedTensor> tensors) {
  for (const auto& [name, tensor] : tensors) {
    absl::Status status = CheckRanks(tensor->layout(), group.communicator());
    status.Update(CheckLocals(*tensor, group.global_rank()));
    SHARDKIT_RETURN_IF_ERROR(AboutTensor(*name, status));
    if (!index_.emplace(*name, stored_.size()).second)
      return AboutTensor(*name, Invalid("two tensors have that name"));
    given_.push_back({name, tensor});
    stored_.push_back({*name, tensor->dtype(), tensor->layout()});
  }
  return absl::OkStatus();
}

void SaveSource::Describe(Signature& signature) const {
  for (const auto& [name, tensor] : given_) {
    signature.SetSubject("");
    signature.Add("the next tensor's name", *name);
    if (signature.wants_text()) signature.SetSubject(TensorLabel(*name));
    signature.Add("the dtype", DTypeName(tensor->dtype()));
    signature.Add("the shape", tensor->shape().dims());
    DescribeLayout(signature, "the layout", tensor->layout());
  }
}

absl::Status SaveSource::ReadHeldBox(const std::string& name, const Box& box,
                                     Sink sink) const {
  const DistributedTensor& tensor = *GivenFor(Find(name)).tensor;
  const Tiling& tiling = tensor.layout().tiling();
  for (const Holding& holding : tiling.HoldingsOf(tensor.rank())) {
    const Tile& tile = tiling.tiles[holding.tile];
    if (tile.box != box) continue;
    const Holder& holder = tiling.HoldersOf(tile)[holding.position];
    const absl::StatusOr<Tensor> view =
        tensor.local_tensors()[holder.local].Slice(
            {holder.local_offsets, box.sizes});
    return view.ok() ? sink(*view) : AboutTensor(name, view.status());
  }
  return absl::OkStatus();  // An empty tensor has no tiles.
}

}  // namespace shardkit::internal
