#ifndef SHARDKIT_SHARD_CHECKPOINT_READ_COMPARE_H_
#define SHARDKIT_SHARD_CHECKPOINT_READ_COMPARE_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "shardkit/shard/checkpoint/read/catalog.h"

namespace shardkit::internal {

// Compares two checkpoints bit for bit, a few MiB at a time, and returns one
// line for each tensor that differs. Metadata is not compared. `progress` is
// told the bytes of `a` as they are dealt with.
absl::StatusOr<std::vector<std::string>> CompareCheckpoints(
    const Catalog& a, const Catalog& b,
    absl::FunctionRef<void(int64_t)> progress);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_READ_COMPARE_H_
