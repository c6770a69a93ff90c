#ifndef SHARDKIT_SHARD_CHECKPOINT_FORMAT_SHARDKIT_STORED_STATE_H_
#define SHARDKIT_SHARD_CHECKPOINT_FORMAT_SHARDKIT_STORED_STATE_H_

// How training state is stored; see docs/training.md. It uses only reserved
// metadata and an ordinary tensor, so the checksums of version 1 cover it.

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "shardkit/shard/checkpoint/plain_value.h"

namespace shardkit::internal {

// Keys in the metadata of one file.
inline constexpr char kValuesKey[] = "SHARDKIT_VALUES";
inline constexpr char kRankStateSizesKey[] = "SHARDKIT_RANK_STATE_SIZES";

// A U8 tensor of every rank's bytes, one after another.
inline constexpr char kRankStatesName[] = "__shardkit_rank_states__";

inline constexpr int64_t kMaxValuesBytes = 4 << 20;
inline constexpr int kMaxValuesDepth = 32;
inline constexpr int64_t kMaxRankStateBytes = 1 << 30;

// Returns InvalidArgument past those limits, and for a name or a string that is
// not UTF-8.
absl::StatusOr<std::string> SerializeValues(
    const std::map<std::string, PlainValue>& values);

// Both return DataLoss for text that no save writes.
absl::StatusOr<std::map<std::string, PlainValue>> ParseValues(
    absl::string_view json);
absl::StatusOr<std::vector<int64_t>> ParseRankStateSizes(
    absl::string_view text);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_FORMAT_SHARDKIT_STORED_STATE_H_
