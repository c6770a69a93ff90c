#include "shardkit/shard/checkpoint/saving/save_source.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/strings/str_cat.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/checkpoint/read/slabs.h"
#include "shardkit/shard/checkpoint/view/view.h"
#include "shardkit/shard/internal/binding.h"
#include "shardkit/shard/internal/check_locals.h"
#include "shardkit/shard/internal/describe.h"
#include "shardkit/shard/plan/planner.h"
#include "shardkit/shard/spec/tiling.h"
#include "shardkit/tensor/cuda/device_copy.h"

namespace shardkit::internal {
namespace {

absl::StatusOr<LoweredMapping> LowerForSaving(const TensorTypes& given,
                                              const SaveOptions& options) {
  const bool has_like = !options.like.empty();
  if (has_like && !options.originals.empty())
    return Invalid("give `like` or `originals`, not both");
  if (options.mapping && !has_like && options.originals.empty() &&
      !given.empty()) {
    return Invalid(
        "a `mapping` runs backwards, so it needs the original names, shapes "
        "and dtypes; give the checkpoint that was loaded as `like`, or else "
        "`originals`");
  }
  TensorTypes stored = options.originals.empty() ? given : options.originals;
  std::optional<std::string> config;
  if (has_like) {
    const auto like = CheckpointView::Open(options.like);
    if (!like.ok()) return Annotate(like.status(), "`like`");
    stored = (*like)->types;
    config = (*like)->ConfigPath();
  }
  if (options.dtype) {
    SHARDKIT_ASSIGN_OR_RETURN(
        const auto cast, Mapping().WithDType(*options.dtype).Resolve(stored));
    for (auto& [name, type] : stored) type = cast.results.at(name).type;
  }
  Mapping mapping = options.mapping.value_or(Mapping());
  return LowerWithConfig(mapping, config, [&](const Mapping& tried) {
    return LowerReversed(tried, stored, given);
  });
}

// Whether each element of the tensor is that of `source` at the same index.
bool IsElementwise(const LoweredTensor& tensor, const Shape& source) {
  if (tensor.pieces.size() != 1 || !tensor.copies.empty() ||
      tensor.type.shape != source) {
    return false;
  }
  const auto& axes = tensor.pieces.front().axes;
  return std::all_of(axes.begin(), axes.end(), [](const auto& axis) {
    return axis.dim[kInSource] == axis.dim[kInResult] &&
           axis.step[kInSource] == axis.step[kInResult];
  });
}

// Passes on `view` as another dtype, a slab at a time.
absl::Status CastToSink(const Tensor& view, DType dtype, Sink sink) {
  constexpr int64_t kCastBytes = 512 << 10;  // Stays in the processor's cache.
  const Box whole = Box::Whole(view.shape());
  const Dims sizes = SlabSizes(whole, dtype, kCastBytes);
  Box slab = {whole.offsets, sizes};
  SHARDKIT_ASSIGN_OR_RETURN(const Tensor buffer,
                            Tensor::Empty(dtype, {slab.num_elements()}));
  do {
    SHARDKIT_ASSIGN_OR_RETURN(const Tensor from, view.Slice(slab));
    SHARDKIT_ASSIGN_OR_RETURN(
        const auto to, TensorView::Create(buffer.data(), dtype, from.shape()));
    SHARDKIT_RETURN_IF_ERROR(CopyAnywhere(from, to));
    SHARDKIT_RETURN_IF_ERROR(sink(to));
  } while (NextSlab(whole, sizes, slab));
  return absl::OkStatus();
}

}  // namespace

absl::Status SaveSource::AddGiven(const ProcessGroup& group,
                                  const NamedTensor& given) {
  const Layout& layout = given.tensor->layout();
  absl::Status status = CheckRanks(layout, group.communicator());
  status.Update(CheckLocals(*given.tensor, group.global_rank()));
  given_.push_back(given);
  SHARDKIT_RETURN_IF_ERROR(AboutTensor(*given.name, status));
  return Annotate(CheckNotPartial(layout), "tensor ", Quote(*given.name));
}

absl::Status SaveSource::AddStored(TensorToSave tensor, Origin origin) {
  if (!index_.emplace(tensor.name, stored_.size()).second)
    return AboutTensor(tensor.name, Invalid("two tensors have that name"));
  stored_.push_back(std::move(tensor));
  origins_.push_back(origin);
  return absl::OkStatus();
}

absl::Status SaveSource::Add(const ProcessGroup& group,
                             absl::Span<const NamedTensor> tensors) {
  for (const auto& [name, tensor] : tensors) {
    const Origin origin = {static_cast<int>(given_.size())};
    SHARDKIT_RETURN_IF_ERROR(AddGiven(group, {name, tensor}));
    SHARDKIT_RETURN_IF_ERROR(
        AddStored({*name, tensor->dtype(), tensor->layout()}, origin));
  }
  return absl::OkStatus();
}

absl::Status SaveSource::AddConverted(const ProcessGroup& group,
                                      absl::Span<const NamedTensor> tensors,
                                      const SaveOptions& options) {
  if (!options.mapping && options.like.empty() && options.originals.empty() &&
      !options.dtype) {
    return Add(group, tensors);
  }
  TensorTypes types;
  for (const NamedTensor& given : tensors) {
    SHARDKIT_RETURN_IF_ERROR(AddGiven(group, given));
    types[*given.name] = {given.tensor->dtype(), given.tensor->shape()};
  }
  SHARDKIT_ASSIGN_OR_RETURN(lowered_, LowerForSaving(types, options));
  for (const auto& [name, tensor] : lowered_->results)
    SHARDKIT_RETURN_IF_ERROR(AddLowered(name, tensor));
  return absl::OkStatus();
}

absl::Status SaveSource::AddLowered(const std::string& name,
                                    const LoweredTensor& tensor) {
  const auto& [dtype, shape] = tensor.type;
  if (tensor.pieces.empty()) {  // It has no elements, and so no holders.
    return AddStored({name, dtype, Layout::Whole(shape, GlobalRank(0))},
                     {-1, &tensor});
  }
  const int first = tensor.pieces.front().source;
  const Layout& held = given_[first].tensor->layout();
  if (IsElementwise(tensor, held.shape()))
    return AddStored({name, dtype, held}, {first, &tensor});

  // The ranks that have a part of it, or of its first piece, may write it.
  std::vector<GlobalRank> writers;
  for (const LocalTensor& local : held.tiling().locals) {
    if (writers.empty() || writers.back() != local.rank)
      writers.push_back(local.rank);
  }
  SHARDKIT_ASSIGN_OR_RETURN(Layout layout, Layout::Replicated(shape, writers));
  return AddStored({name, dtype, std::move(layout),
                    static_cast<int>(tensor.copies.size()), /*held=*/false},
                   {-1, &tensor});
}

SaveReport SaveSource::Report() const {
  SaveReport report;
  if (!lowered_) return report;
  report.dropped = lowered_->dropped;
  if (!report.dropped.empty()) {
    report.warnings.push_back(absl::StrCat(
        "what the mapping drops is not saved: ", QuoteSome(report.dropped)));
  }
  for (const std::string& rule : lowered_->unmatched_rules)
    report.warnings.push_back(
        absl::StrCat("the mapping's ", rule, " matches no tensor"));
  return report;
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
  signature.SetSubject("");
  signature.Add("the hash of `mapping`, `originals` and `dtype`",
                lowered_ ? static_cast<int64_t>(FingerprintOf(*lowered_)) : 0);
}

absl::Status SaveSource::ReadHeldBox(const std::string& name, const Box& box,
                                     Sink sink) const {
  if (box.num_elements() == 0) return absl::OkStatus();
  const TensorToSave& stored = Find(name);
  const DistributedTensor& tensor = *given_[OriginOf(stored).given].tensor;
  const Tiling& tiling = tensor.layout().tiling();
  for (const Holding& holding : tiling.HoldingsOf(tensor.rank())) {
    const Tile& tile = tiling.tiles[holding.tile];
    if (tile.box != box) continue;
    const Holder& holder = tiling.HoldersOf(tile)[holding.position];
    const absl::StatusOr<Tensor> view =
        tensor.local_tensors()[holder.local].Slice(
            {holder.local_offsets, box.sizes});
    if (!view.ok()) return AboutTensor(name, view.status());
    return stored.dtype == view->dtype()
               ? sink(*view)
               : CastToSink(*view, stored.dtype, sink);
  }
  return AboutTensor(name, absl::InternalError("this rank lacks its box"));
}

}  // namespace shardkit::internal
