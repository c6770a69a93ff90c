#ifndef SHARDKIT_TENSOR_OPS_ALLOCATE_ALL_H_
#define SHARDKIT_TENSOR_OPS_ALLOCATE_ALL_H_

#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "shardkit/tensor/device.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit::internal {

struct Allocation {
  TensorType type;
  Device device;
  bool pinned = false;  // Only for the cpu.
};

// One uninitialised tensor for each. Plain ones on the cpu share a block, as in
// Tensor::EmptyMany.
absl::StatusOr<std::vector<Tensor>> AllocateAll(
    absl::Span<const Allocation> wanted);

}  // namespace shardkit::internal

#endif  // SHARDKIT_TENSOR_OPS_ALLOCATE_ALL_H_
