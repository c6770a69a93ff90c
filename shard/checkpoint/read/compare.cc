#include "shardkit/shard/checkpoint/read/compare.h"

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <optional>

#include "absl/strings/str_cat.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/checkpoint/io/quoting.h"
#include "shardkit/shard/checkpoint/read/shard_reader.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit::internal {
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

}  // namespace

absl::StatusOr<std::vector<std::string>> CompareCheckpoints(
    const Catalog& a, const Catalog& b,
    absl::FunctionRef<void(int64_t)> progress) {
  std::vector<std::string> lines;
  ShardReader reader_a(a);
  ShardReader reader_b(b);
  std::vector<std::byte> theirs;
  for (const auto& entry : a.tensors) {
    const std::string& name = entry.first;
    const TensorType type = {entry.second.dtype, entry.second.shape};
    const auto found = b.tensors.find(name);
    if (found == b.tensors.end()) {
      lines.push_back(absl::StrCat(Quote(name), " is only in the first"));
      progress(entry.second.bytes);
      continue;
    }
    if (const TensorType other = {found->second.dtype, found->second.shape};
        other != type) {
      lines.push_back(absl::StrCat(Quote(name), " is ", type.ToString(),
                                   " in the first and ", other.ToString(),
                                   " in the second"));
      progress(entry.second.bytes);
      continue;
    }
    std::optional<Dims> first;
    const auto compare = [&](const Box& slab,
                             const ConstTensorView& ours) -> absl::Status {
      const int64_t bytes = ours.num_bytes();
      progress(bytes);
      if (first) return absl::OkStatus();
      theirs.resize(std::max<size_t>(theirs.size(), bytes));
      SHARDKIT_ASSIGN_OR_RETURN(
          const TensorView view,
          TensorView::Create(theirs.data(), type.dtype, slab.sizes));
      SHARDKIT_RETURN_IF_ERROR(reader_b.Read(name, slab, view));
      if (std::memcmp(ours.data(), theirs.data(), bytes) != 0) {
        const std::byte* at =
            std::mismatch(ours.data(), ours.data() + bytes, theirs.data())
                .first;
        first = IndexOfByte(slab, type.dtype, at - ours.data());
      }
      return absl::OkStatus();
    };
    SHARDKIT_RETURN_IF_ERROR(
        reader_a.Stream(name, Box::Whole(type.shape), compare));
    if (first)
      lines.push_back(absl::StrCat(Quote(name), " differs, first at index ",
                                   DimsToString(*first)));
  }
  for (const auto& [name, tensor] : b.tensors) {
    if (a.tensors.count(name) == 0)
      lines.push_back(absl::StrCat(Quote(name), " is only in the second"));
  }
  return lines;
}

}  // namespace shardkit::internal
