#include "shardkit/tensor/ops/allocate_all.h"

#include <cstddef>
#include <utility>

#include "shardkit/base/status_macros.h"

namespace shardkit::internal {
namespace {

bool IsPlain(const Allocation& one) {
  return one.device == Device() && !one.pinned;
}

absl::StatusOr<Tensor> AllocateOne(const Allocation& one) {
  const auto& [dtype, shape] = one.type;
  return one.pinned && one.device == Device()
             ? Tensor::EmptyPinned(dtype, shape.dims())
             : Tensor::Empty(dtype, shape.dims(), one.device);
}

}  // namespace

absl::StatusOr<std::vector<Tensor>> AllocateAll(
    absl::Span<const Allocation> wanted) {
  std::vector<TensorType> plain_types;
  std::vector<Tensor> plain;
  if (wanted.size() > 1) {
    for (const Allocation& one : wanted) {
      if (IsPlain(one)) plain_types.push_back(one.type);
    }
    SHARDKIT_ASSIGN_OR_RETURN(plain, Tensor::EmptyMany(plain_types));
  }
  std::vector<Tensor> tensors;
  tensors.reserve(wanted.size());
  size_t next = 0;
  for (const Allocation& one : wanted) {
    if (!plain.empty() && IsPlain(one)) {
      tensors.push_back(std::move(plain[next++]));
    } else {
      SHARDKIT_ASSIGN_OR_RETURN(Tensor tensor, AllocateOne(one));
      tensors.push_back(std::move(tensor));
    }
  }
  return tensors;
}

}  // namespace shardkit::internal
