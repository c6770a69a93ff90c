#ifndef SHARDKIT_SHARD_CHECKPOINT_COMPARE_H_
#define SHARDKIT_SHARD_CHECKPOINT_COMPARE_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "shardkit/shard/checkpoint/checkpoint.h"
#include "shardkit/tensor/shape.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit {

// A tensor that is not the same in two checkpoints.
struct TensorDifference {
  std::string name;

  // Its type in each checkpoint, or none in one that lacks it.
  std::optional<TensorType> first;
  std::optional<TensorType> second;

  // If the types are equal, the element that holds the start of the first byte
  // that differs, in row-major order.
  std::optional<Dims> index;

  // One line, as in: "w" differs, first at index [2, 0]
  std::string ToString() const;
};

struct CompareOptions {
  // Called on this thread with the number of bytes of the first checkpoint that
  // have been dealt with since its last call.
  std::function<void(int64_t)> progress = nullptr;
};

// Compares tensors bit for bit, however each checkpoint is sharded, a few MiB
// at a time and with no process group. Metadata is not compared. Any thread may
// call it. The errors are those of checkpoint.h.
//
// Returns nothing for equal checkpoints. Differences are in the order of their
// names, except that tensors which only the second has come last.
absl::StatusOr<std::vector<TensorDifference>> CompareCheckpoints(
    const Checkpoint& first, const Checkpoint& second,
    const CompareOptions& options = {});

}  // namespace shardkit

#endif  // SHARDKIT_SHARD_CHECKPOINT_COMPARE_H_
