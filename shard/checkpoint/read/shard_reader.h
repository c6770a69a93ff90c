#ifndef SHARDKIT_SHARD_CHECKPOINT_READ_SHARD_READER_H_
#define SHARDKIT_SHARD_CHECKPOINT_READ_SHARD_READER_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "shardkit/shard/checkpoint/catalog/catalog.h"
#include "shardkit/shard/checkpoint/read/block_reader.h"
#include "shardkit/shard/checkpoint/read/slabs.h"
#include "shardkit/tensor/box.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit::internal {

// A good size for the slabs of a tensor: larger if it is stored transposed.
int64_t GoodSlabBytes(const Catalog& catalog, const std::string& name);

// Reads boxes of a checkpoint's tensors, for one thread. A call reads only the
// blocks that its boxes touch, each of them once, and verifies them.
//
// The name must be in the catalog, the boxes of a call disjoint and inside the
// tensor, and a target writable and of the right type. Errors name the file and
// the tensor.
class ShardReader {
 public:
  explicit ShardReader(const Catalog& catalog)
      : catalog_(catalog), blocks_(catalog) {}

  // Fills each of `outs`, on any device, with the box at the same position.
  absl::Status Read(const std::string& name, absl::Span<const Box> boxes,
                    absl::Span<const TensorView> outs);

  // Passes on a box of any size as slabs: contiguous pieces of a few MiB, in
  // row-major order. The data of each is valid during its call.
  absl::Status ForEachSlab(
      const std::string& name, const Box& box,
      absl::FunctionRef<absl::Status(const Box& slab, const ConstTensorView&)>
          consume);

  // The same for several boxes, whose slabs take turns.
  absl::Status ForEachSlab(const std::string& name, absl::Span<const Box> boxes,
                           ConsumeSlab consume, SlabUse use = {});

  // As Read into host memory, for a caller that goes through a tensor slab by
  // slab. A block that one slab ends in is kept for the next.
  absl::Status ReadSlab(const std::string& name, const Box& slab,
                        const TensorView& out);

  // Of tensors' data, from the files, so far.
  int64_t bytes_read() const { return blocks_.bytes_read(); }

 private:
  struct Cursor;

  // `more_follow` is true if the next call may go on where this one ends.
  absl::Status ReadToHost(const std::string& name, absl::Span<const Box> boxes,
                          absl::Span<const TensorView> outs, bool more_follow);
  absl::Status ReadShard(const StoredShard& shard, std::vector<Cursor>& cursors,
                         bool more_follow);
  absl::Status ReadWindow(const StoredShard& shard, int64_t begin,
                          int64_t limit, absl::Span<Cursor* const> cursors);

  // These round a position in a shard to the edge of a block.
  int64_t RoundDown(int64_t at) const;
  int64_t RoundUp(int64_t at, const StoredShard& shard) const;

  const Catalog& catalog_;
  BlockReader blocks_;
  const StoredTensor* last_tensor_ = nullptr;
  std::vector<std::byte> window_;
  SlabBuffer slab_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_READ_SHARD_READER_H_
