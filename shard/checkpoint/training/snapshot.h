#ifndef SHARDKIT_SHARD_CHECKPOINT_TRAINING_SNAPSHOT_H_
#define SHARDKIT_SHARD_CHECKPOINT_TRAINING_SNAPSHOT_H_

#include <cstdint>
#include <map>
#include <string>

#include "absl/status/status.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/shard/distributed_tensor.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit::internal {

// A copy in host memory of this rank's share of some tensors. Of a box that
// several ranks hold, only one keeps a copy, and the layouts say which.
class Snapshot {
 public:
  // Local, but ranks with equal arguments make equal layouts. It reuses the
  // last one's memory if that is enough, and may throw std::bad_alloc.
  absl::Status Take(const ProcessGroup& group,
                    const DistributedDictView& tensors);

  const std::map<std::string, DistributedTensor>& tensors() const {
    return tensors_;
  }

 private:
  absl::Status Reserve(int64_t bytes, bool pinned);

  Tensor buffer_;
  bool pinned_ = false;
  std::map<std::string, DistributedTensor> tensors_;  // Views of `buffer_`.
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_TRAINING_SNAPSHOT_H_
