#include "shardkit/shard/plan/allocate_locals.h"

#include "absl/strings/str_cat.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/spec/tiling.h"

namespace shardkit::internal {
namespace {

// Checks every rank's shards, so that all ranks refuse the same layouts.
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

absl::Status ListLocals(const Layout& layout,
                        const TensorProperties& properties, GlobalRank rank,
                        Allocations& wanted) {
  SHARDKIT_RETURN_IF_ERROR(CheckDeviceTypes(layout));
  for (const LocalTensor& local : layout.tiling().LocalsOf(rank)) {
    SHARDKIT_RETURN_IF_ERROR(ByteSize(properties.dtype, local.shape).status());
    wanted.push_back(
        {{properties.dtype, local.shape}, local.device, properties.pin_memory});
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Tensor>> AllocateLocals(
    const Layout& layout, const TensorProperties& properties, GlobalRank rank) {
  Allocations wanted;
  SHARDKIT_RETURN_IF_ERROR(ListLocals(layout, properties, rank, wanted));
  return AllocateAll(wanted);
}

}  // namespace shardkit::internal
