#ifndef SHARDKIT_SHARD_CHECKPOINT_READ_STRIDED_READER_H_
#define SHARDKIT_SHARD_CHECKPOINT_READ_STRIDED_READER_H_

#include <cstddef>
#include <vector>

#include "absl/status/status.h"
#include "shardkit/shard/checkpoint/catalog/catalog.h"
#include "shardkit/shard/checkpoint/read/block_reader.h"
#include "shardkit/tensor/box.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit::internal {

// Fills `out`, in host memory, with a box of a shard that has strides. `part`
// counts from the shard's corner and is not empty. The data passes through
// `window`, which grows to at most 1 MiB.
absl::Status ReadStrided(BlockReader& blocks, const StoredShard& shard,
                         const Box& part, const TensorView& out,
                         std::vector<std::byte>& window);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_READ_STRIDED_READER_H_
