#ifndef SHARDKIT_SHARD_INTERNAL_CHECK_LOCALS_H_
#define SHARDKIT_SHARD_INTERNAL_CHECK_LOCALS_H_

#include "absl/status/status.h"
#include "shardkit/base/rank.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/distributed_tensor.h"
#include "shardkit/tensor/cuda/memory.h"

namespace shardkit::internal {

// Returns an error unless the local tensors are accessible and are those of
// `rank`. They may not be if the tensor was made in another group.
inline absl::Status CheckLocals(const DistributedTensor& tensor,
                                GlobalRank rank) {
  for (const Tensor& local : tensor.local_tensors()) {
    SHARDKIT_RETURN_IF_ERROR(CheckAccessible(local));
  }
  return CheckSameRank(tensor.rank(), rank);
}

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_INTERNAL_CHECK_LOCALS_H_
