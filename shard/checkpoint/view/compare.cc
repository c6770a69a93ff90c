#include "shardkit/shard/checkpoint/compare.h"

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/checkpoint/io/quoting.h"
#include "shardkit/shard/checkpoint/read/shard_reader.h"

namespace shardkit {
namespace internal {
namespace {

// The global index of the element in which a slab's byte `at` starts.
Dims IndexOfByte(const Box& slab, DType dtype, int64_t at) {
  int64_t element = at * 8 / BitWidth(dtype);
  Dims index = slab.offsets;
  for (int dim = slab.ndim() - 1; dim >= 0; --dim) {
    index[dim] += element % slab.sizes[dim];
    element /= slab.sizes[dim];
  }
  return index;
}

class Comparison {
 public:
  Comparison(const Checkpoint& first, const Checkpoint& second,
             const CompareOptions& options)
      : first_(first),
        second_(second),
        options_(options),
        first_reader_(CatalogOf(first)),
        second_reader_(CatalogOf(second)) {}

  absl::StatusOr<std::vector<TensorDifference>> Run() {
    std::vector<TensorDifference> differences;
    for (const auto& [name, type] : first_.tensors()) {
      TensorDifference difference = {name, type, {}, {}};
      const auto found = second_.tensors().find(name);
      if (found != second_.tensors().end()) difference.second = found->second;
      if (difference.second == type) {
        SHARDKIT_ASSIGN_OR_RETURN(difference.index, FirstUnequal(name, type));
        if (!difference.index) continue;
      } else {
        Report(CatalogOf(first_).tensors.at(name).bytes);
      }
      differences.push_back(std::move(difference));
    }
    for (const auto& [name, type] : second_.tensors()) {
      if (first_.tensors().count(name) > 0) continue;
      differences.push_back({name, {}, type, {}});
    }
    return differences;
  }

 private:
  void Report(int64_t bytes) const {
    if (options_.progress) options_.progress(bytes);
  }

  // The index of the first element that differs, if any does.
  absl::StatusOr<std::optional<Dims>> FirstUnequal(const std::string& name,
                                                   const TensorType& type) {
    std::optional<Dims> index;
    const auto compare = [&](const Box& slab,
                             const ConstTensorView& ours) -> absl::Status {
      const int64_t bytes = ours.num_bytes();
      Report(bytes);
      if (index) return absl::OkStatus();
      theirs_.resize(std::max<size_t>(theirs_.size(), bytes));
      SHARDKIT_ASSIGN_OR_RETURN(
          const TensorView view,
          TensorView::Create(theirs_.data(), type.dtype, slab.sizes));
      SHARDKIT_RETURN_IF_ERROR(second_reader_.ReadSlab(name, slab, view));
      if (std::memcmp(ours.data(), theirs_.data(), bytes) != 0) {
        const std::byte* at =
            std::mismatch(ours.data(), ours.data() + bytes, theirs_.data())
                .first;
        index = IndexOfByte(slab, type.dtype, at - ours.data());
      }
      return absl::OkStatus();
    };
    SHARDKIT_RETURN_IF_ERROR(
        first_reader_.ForEachSlab(name, Box::Whole(type.shape), compare));
    return index;
  }

  const Checkpoint& first_;
  const Checkpoint& second_;
  const CompareOptions& options_;
  ShardReader first_reader_;
  ShardReader second_reader_;
  std::vector<std::byte> theirs_;  // A slab of the second.
};

}  // namespace
}  // namespace internal

std::string TensorDifference::ToString() const {
  const std::string quoted = internal::Quote(name);
  if (!second) return absl::StrCat(quoted, " is only in the first");
  if (!first) return absl::StrCat(quoted, " is only in the second");
  if (index) {
    return absl::StrCat(quoted, " differs, first at index ",
                        DimsToString(*index));
  }
  return absl::StrCat(quoted, " is ", first->ToString(), " in the first and ",
                      second->ToString(), " in the second");
}

absl::StatusOr<std::vector<TensorDifference>> CompareCheckpoints(
    const Checkpoint& first, const Checkpoint& second,
    const CompareOptions& options) {
  return internal::CatchExceptions(
      [&] { return internal::Comparison(first, second, options).Run(); });
}

}  // namespace shardkit
