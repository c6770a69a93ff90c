#ifndef SHARDKIT_SHARD_CHECKPOINT_IO_DAMAGED_H_
#define SHARDKIT_SHARD_CHECKPOINT_IO_DAMAGED_H_

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace shardkit::internal {

// A DataLoss error whose message joins `parts`.
template <typename... Parts>
absl::Status Damaged(const Parts&... parts) {
  return absl::DataLossError(absl::StrCat(parts...));
}

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_IO_DAMAGED_H_
