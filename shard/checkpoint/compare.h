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

  // If the tensors could be compared, the first element that differs by more
  // than any tolerance, in row-major order. For F4 and F6, the one that holds
  // the start of the first byte that differs.
  std::optional<Dims> index;

  // For F64, F32, F16, BF16, F8_E4M3 and F8_E5M2: how many elements differ in
  // that way, and the one of them, or of all if there is none, that differs
  // most.
  struct Element {
    Dims index;
    double first = 0;
    double second = 0;
    // Between the two. It is 0 for two NaNs, and infinite for one.
    double distance = 0;
  };
  int64_t count = 0;
  std::optional<Element> largest = std::nullopt;

  // One line, as in: "w" differs, first at index [2, 0]
  std::string ToString() const;
};

struct CompareOptions {
  // Called on this thread with the number of bytes of the first checkpoint that
  // have been dealt with since its last call.
  std::function<void(int64_t)> progress = nullptr;

  // With either, tensors of the six dtypes above are compared by value, even if
  // their dtypes differ: a and b are close if |a - b| <= atol + rtol * |b|. A
  // NaN is close only to a NaN, and an infinity to itself. Other dtypes must
  // still be equal bit for bit. A negative tolerance is InvalidArgument.
  std::optional<double> atol = std::nullopt;
  std::optional<double> rtol = std::nullopt;

  // Called on this thread for each tensor that differs within the tolerance.
  std::function<void(const TensorDifference&)> tolerated = nullptr;
};

// Compares tensors, by default bit for bit, however each checkpoint is sharded,
// a few MiB at a time and with no process group. Metadata is not compared. Any
// thread may call it. The errors are those of checkpoint.h.
//
// Returns nothing for equal checkpoints. Differences are in the order of their
// names, except that tensors which only the second has come last.
absl::StatusOr<std::vector<TensorDifference>> CompareCheckpoints(
    const Checkpoint& first, const Checkpoint& second,
    const CompareOptions& options = {});

}  // namespace shardkit

#endif  // SHARDKIT_SHARD_CHECKPOINT_COMPARE_H_
