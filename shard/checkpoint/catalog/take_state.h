#ifndef SHARDKIT_SHARD_CHECKPOINT_CATALOG_TAKE_STATE_H_
#define SHARDKIT_SHARD_CHECKPOINT_CATALOG_TAKE_STATE_H_

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "shardkit/shard/checkpoint/catalog/catalog.h"

namespace shardkit::internal {

// Finds the training state in a finished catalog, if it has any: fills in its
// values, and hides the tensor of the ranks' bytes. Returns DataLoss if either
// is malformed.
absl::Status TakeTrainingState(Catalog& catalog);

// After that: how many bytes each rank saved. Empty if they saved no state.
std::vector<int64_t> RankStateSizes(const Catalog& catalog);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_CATALOG_TAKE_STATE_H_
