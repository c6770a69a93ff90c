#include "shardkit/shard/plan/allocate_locals.h"

#include <cstddef>
#include <iterator>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/plan/planner.h"
#include "shardkit/shard/spec/tiling.h"
#include "shardkit/tensor/ops/allocate_all.h"

namespace shardkit::internal {
namespace {

// Every rank can tell this of any rank's placement.
absl::Status CheckDeviceTypes(const Layout& layout) {
  for (const LocalTensor& local : layout.tiling().locals) {
    if (local.device == Device() || local.device.is_cuda()) continue;
    return absl::UnimplementedError(absl::StrCat(
        "a shard is placed on rank:", local.rank.value(), "/",
        local.device.ToString(),
        ", but data can only be placed on \"cpu\" or a CUDA device"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<std::vector<Tensor>>> AllocateLocals(
    absl::Span<const LocalsRequest> requests, GlobalRank rank) {
  const auto locals_of = [&](const LocalsRequest& request) {
    return request.layout == nullptr ? absl::Span<const LocalTensor>()
                                     : request.layout->tiling().LocalsOf(rank);
  };
  absl::InlinedVector<Allocation, 1> wanted;
  wanted.reserve(requests.size());
  for (const LocalsRequest& request : requests) {
    if (request.layout == nullptr) continue;
    SHARDKIT_RETURN_IF_ERROR(
        AboutTensor(request.name, CheckDeviceTypes(*request.layout)));
    const DType dtype = request.properties.dtype;
    for (const LocalTensor& local : locals_of(request)) {
      SHARDKIT_RETURN_IF_ERROR(
          AboutTensor(request.name, ByteSize(dtype, local.shape).status()));
      wanted.push_back({{dtype, local.shape},
                        request.device.value_or(local.device),
                        request.properties.pin_memory && !request.device});
    }
  }
  SHARDKIT_ASSIGN_OR_RETURN(std::vector<Tensor> tensors, AllocateAll(wanted));
  std::vector<std::vector<Tensor>> results(requests.size());
  if (requests.size() == 1) {
    results.front() = std::move(tensors);
    return results;
  }
  auto next = std::make_move_iterator(tensors.begin());
  for (size_t i = 0; i < requests.size(); ++i) {
    const auto count = static_cast<ptrdiff_t>(locals_of(requests[i]).size());
    results[i].assign(next, next + count);
    next += count;
  }
  return results;
}

}  // namespace shardkit::internal
