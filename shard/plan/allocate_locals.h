#ifndef SHARDKIT_SHARD_PLAN_ALLOCATE_LOCALS_H_
#define SHARDKIT_SHARD_PLAN_ALLOCATE_LOCALS_H_

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "shardkit/base/rank.h"
#include "shardkit/shard/spec/layout.h"
#include "shardkit/shard/spec/shard_metadata.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit::internal {

struct LocalsRequest {
  absl::string_view name;  // For messages.
  const Layout* layout;    // Null for no tensors.
  TensorProperties properties;
  // If set, plain memory there, whatever the layout and the properties say.
  std::optional<Device> device = {};
};

// A rank's uninitialised local tensors for each request, on the devices that
// its layout names.
absl::StatusOr<std::vector<std::vector<Tensor>>> AllocateLocals(
    absl::Span<const LocalsRequest> requests, GlobalRank rank);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_PLAN_ALLOCATE_LOCALS_H_
