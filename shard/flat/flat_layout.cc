#include "shardkit/shard/flat_layout.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/flat/range_boxes.h"
#include "shardkit/shard/internal/tensor_factory.h"
#include "shardkit/shard/plan/planner.h"
#include "shardkit/shard/spec/tiling.h"

namespace shardkit {
namespace {

using internal::AboutTensor;
using internal::Annotate;
using internal::CatchExceptions;
using internal::Invalid;

absl::Status CheckFlatArguments(absl::Span<const GlobalRank> ranks,
                                const FlatOptions& options) {
  for (const auto& [name, value] :
       {std::pair("tensor_alignment", options.tensor_alignment),
        std::pair("size_alignment", options.size_alignment),
        std::pair("replicas", int64_t{options.replicas})}) {
    if (value < 1) {
      return Invalid("`", name, "` is ", value, "; expected at least 1");
    }
  }
  if (ranks.empty()) return Invalid("there are no ranks; expected at least 1");
  if (ranks.size() % options.replicas != 0) {
    return Invalid(ranks.size(), " ranks do not divide into ", options.replicas,
                   " replicas");
  }
  std::vector<GlobalRank> sorted(ranks.begin(), ranks.end());
  std::sort(sorted.begin(), sorted.end());
  if (sorted.front().value() < 0) {
    return Invalid("rank ", sorted.front().value(), " is negative");
  }
  const auto repeated = std::adjacent_find(sorted.begin(), sorted.end());
  if (repeated == sorted.end()) return absl::OkStatus();
  return Invalid("rank ", repeated->value(), " is repeated");
}

// These two return false if the result does not fit.
bool Grow(int64_t& size, int64_t by) {
  return !__builtin_add_overflow(size, by, &size);
}
bool PadTo(int64_t& size, int64_t multiple) {
  return Grow(size, (multiple - size % multiple) % multiple);
}

absl::Status CheckLength(absl::string_view what, const Tensor& buffer,
                         int64_t expected) {
  if (buffer.shape().ndim() == 1 && buffer.shape()[0] == expected) {
    return absl::OkStatus();
  }
  return Invalid(what, " has shape ", buffer.shape().ToString(), "; expected [",
                 expected, "]");
}

absl::StatusOr<Tensor> ViewAt(const Tensor& buffer, int64_t offset,
                              const Shape& shape) {
  const int64_t count = shape.num_elements();
  SHARDKIT_ASSIGN_OR_RETURN(const Tensor range,
                            buffer.Narrow(0, count == 0 ? 0 : offset, count));
  return range.Reshape(shape);
}

}  // namespace

struct FlatLayout::Contents {
  absl::Status Place(const std::vector<std::pair<std::string, Dims>>& list,
                     const FlatOptions& options);
  absl::StatusOr<Layout> Cut(const Shape& shape, int64_t offset) const;

  std::vector<GlobalRank> ranks;  // Shard i is on ranks i, i + shards, ...
  int64_t shards = 0;
  int64_t shard_size = 0;
  std::map<std::string, Entry> tensors;
};

absl::Status FlatLayout::Contents::Place(
    const std::vector<std::pair<std::string, Dims>>& list,
    const FlatOptions& options) {
  std::vector<std::pair<Shape, int64_t>> placed;
  int64_t size = 0;
  bool fits = true;
  for (const auto& [name, dims] : list) {
    absl::StatusOr<Shape> shape = Shape::Create(dims);
    if (!shape.ok()) return AboutTensor(name, shape.status());
    fits = fits && PadTo(size, options.tensor_alignment);
    placed.emplace_back(*shape, size);
    fits = fits && Grow(size, shape->num_elements());
  }
  int64_t multiple = shards / std::gcd(shards, options.size_alignment);
  if (!fits ||
      __builtin_mul_overflow(multiple, options.size_alignment, &multiple) ||
      !PadTo(size, multiple)) {
    return Invalid("the buffer's size does not fit 64 bits");
  }
  shard_size = size / shards;

  for (size_t i = 0; i < list.size(); ++i) {
    const std::string& name = list[i].first;
    const auto& [shape, offset] = placed[i];
    SHARDKIT_ASSIGN_OR_RETURN(Layout layout, Cut(shape, offset));
    if (!tensors.emplace(name, Entry{offset, std::move(layout)}).second) {
      return AboutTensor(name, Invalid("the name is repeated"));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Layout> FlatLayout::Contents::Cut(const Shape& shape,
                                                 int64_t offset) const {
  const int64_t count = shape.num_elements();
  // Every other layout has a rank, so an empty tensor gets one too.
  if (count == 0) return Layout::Whole(shape, ranks.front());
  const auto replicas = static_cast<int>(ranks.size() / shards);
  internal::Tiling tiling;
  tiling.shape = shape;
  for (int64_t begin = 0, end = 0; begin < count; begin = end) {
    const int64_t shard = (offset + begin) / shard_size;
    end = std::min(count, (shard + 1) * shard_size - offset);
    int local = 0;
    for (Box& box : internal::BoxesOfRange(shape, begin, end)) {
      SHARDKIT_ASSIGN_OR_RETURN(const Shape sizes, Shape::Create(box.sizes));
      tiling.tiles.push_back(
          {std::move(box), static_cast<int>(tiling.holders.size()), replicas});
      for (int replica = 0; replica < replicas; ++replica) {
        const GlobalRank rank = ranks[replica * shards + shard];
        tiling.holders.push_back({rank, local, Dims(shape.ndim(), 0)});
        tiling.locals.push_back({rank, sizes, Device()});
      }
      ++local;
    }
  }
  return Layout(std::move(tiling));
}

absl::StatusOr<FlatLayout> FlatLayout::Create(
    const std::vector<std::pair<std::string, Dims>>& tensors,
    absl::Span<const GlobalRank> ranks, const FlatOptions& options) {
  std::shared_ptr<Contents> contents;
  const absl::Status status = CatchExceptions([&] {
    SHARDKIT_RETURN_IF_ERROR(CheckFlatArguments(ranks, options));
    contents = std::make_shared<Contents>();
    contents->ranks.assign(ranks.begin(), ranks.end());
    contents->shards = static_cast<int64_t>(ranks.size()) / options.replicas;
    return contents->Place(tensors, options);
  });
  if (!status.ok()) return Annotate(status, "FlatLayout::Create");
  return FlatLayout(std::move(contents));
}

int64_t FlatLayout::size() const { return contents_->shards * shard_size(); }

int64_t FlatLayout::shard_size() const { return contents_->shard_size; }

const std::map<std::string, FlatLayout::Entry>& FlatLayout::tensors() const {
  return contents_->tensors;
}

absl::StatusOr<std::map<std::string, DistributedTensor>> FlatLayout::ViewShard(
    const Tensor& shard, GlobalRank rank, absl::string_view prefix) const {
  std::map<std::string, DistributedTensor> views;
  const absl::Status status = CatchExceptions([&]() -> absl::Status {
    const std::vector<GlobalRank>& ranks = contents_->ranks;
    const auto found = std::find(ranks.begin(), ranks.end(), rank);
    SHARDKIT_RETURN_IF_ERROR(
        CheckLength(absl::StrCat("the shard of rank ", rank.value()), shard,
                    found == ranks.end() ? 0 : shard_size()));
    const int64_t start =
        (found - ranks.begin()) % contents_->shards * shard_size();
    for (const auto& [name, entry] : tensors()) {
      std::vector<Tensor> locals;
      int64_t offset = std::max<int64_t>(entry.offset - start, 0);
      for (const Shape& shape : entry.layout.LocalShapes(rank)) {
        absl::StatusOr<Tensor> local = ViewAt(shard, offset, shape);
        if (!local.ok()) return AboutTensor(name, local.status());
        locals.push_back(*std::move(local));
        offset += shape.num_elements();
      }
      views.emplace_hint(
          views.end(), absl::StrCat(prefix, name),
          internal::TensorFactory::FromLocals(shard.dtype(), entry.layout, rank,
                                              std::move(locals)));
    }
    return absl::OkStatus();
  });
  if (!status.ok()) return Annotate(status, "FlatLayout::ViewShard");
  return views;
}

absl::StatusOr<TensorDict> FlatLayout::ViewWhole(const Tensor& buffer) const {
  TensorDict views;
  const absl::Status status = CatchExceptions([&]() -> absl::Status {
    SHARDKIT_RETURN_IF_ERROR(CheckLength("the buffer", buffer, size()));
    for (const auto& [name, entry] : tensors()) {
      absl::StatusOr<Tensor> view =
          ViewAt(buffer, entry.offset, entry.layout.shape());
      if (!view.ok()) return AboutTensor(name, view.status());
      views.emplace_hint(views.end(), name, *std::move(view));
    }
    return absl::OkStatus();
  });
  if (!status.ok()) return Annotate(status, "FlatLayout::ViewWhole");
  return views;
}

}  // namespace shardkit
