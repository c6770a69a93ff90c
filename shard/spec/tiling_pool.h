#ifndef SHARDKIT_SHARD_SPEC_TILING_POOL_H_
#define SHARDKIT_SHARD_SPEC_TILING_POOL_H_

#include <memory>

#include "shardkit/shard/spec/tiling.h"

namespace shardkit::internal {

// Moves an indexed tiling to the heap, or returns an equal one that is already
// there. A tiling takes about 200 bytes for each rank, and a model's hundreds
// of tensors have only a few different ones. Small tilings are not looked up.
//
// A tiling is freed with its last user. Any thread may call this.
std::shared_ptr<const Tiling> ShareTiling(Tiling tiling);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_SPEC_TILING_POOL_H_
