#ifndef SHARDKIT_SHARD_PLAN_ALLOCATE_LOCALS_H_
#define SHARDKIT_SHARD_PLAN_ALLOCATE_LOCALS_H_

#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "shardkit/base/rank.h"
#include "shardkit/shard/spec/layout.h"
#include "shardkit/shard/spec/shard_metadata.h"
#include "shardkit/tensor/ops/allocate_all.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit::internal {

// A rank's uninitialised local tensors, on the devices that the layout names.
absl::StatusOr<std::vector<Tensor>> AllocateLocals(
    const Layout& layout, const TensorProperties& properties, GlobalRank rank);

// Appends what that would allocate to `wanted`, so that the local tensors of
// many layouts can be allocated together by AllocateAll.
using Allocations = absl::InlinedVector<Allocation, 1>;
absl::Status ListLocals(const Layout& layout,
                        const TensorProperties& properties, GlobalRank rank,
                        Allocations& wanted);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_PLAN_ALLOCATE_LOCALS_H_
