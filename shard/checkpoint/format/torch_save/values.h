#ifndef SHARDKIT_SHARD_CHECKPOINT_FORMAT_TORCH_SAVE_VALUES_H_
#define SHARDKIT_SHARD_CHECKPOINT_FORMAT_TORCH_SAVE_VALUES_H_

// The plain values in a pickle, and the names that its keys give.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>

#include "shardkit/shard/checkpoint/format/pickle/pickle.h"
#include "shardkit/shard/checkpoint/plain_value.h"

namespace shardkit::internal {

// The most that one value may cost, as VisitBudget counts.
inline constexpr int64_t kMaxValueCost = 64 << 20;

// Tells which objects of one pickle are plain values, in linear time overall.
class ValueCosts {
 public:
  // What ToPlainValue would cost, or anything above kMaxValueCost if it is
  // more. None if the object is not plain, holds anything that is not, holds
  // itself, or nests deeper than PlainValue::kMaxDepth.
  std::optional<int64_t> Of(PickleRef object);

 private:
  struct Measure {
    int64_t cost;
    int height;
  };

  std::optional<Measure> MeasureAt(PickleRef object, int depth);

  std::unordered_map<size_t, std::optional<Measure>> sequences_;
};

// These take an object whose cost is at most kMaxValueCost.
PlainValue ToPlainValue(PickleRef object);
// As Python's str() prints it.
std::string KeyToName(PickleRef key);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_FORMAT_TORCH_SAVE_VALUES_H_
