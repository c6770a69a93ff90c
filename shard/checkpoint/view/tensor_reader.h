#ifndef SHARDKIT_SHARD_CHECKPOINT_VIEW_TENSOR_READER_H_
#define SHARDKIT_SHARD_CHECKPOINT_VIEW_TENSOR_READER_H_

#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "shardkit/base/rank.h"
#include "shardkit/shard/checkpoint/read/slabs.h"
#include "shardkit/shard/checkpoint/view/view.h"
#include "shardkit/shard/spec/layout.h"
#include "shardkit/tensor/box.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit::internal {

// A box of a tensor, and the memory to read it into, on any device.
struct ReadPart {
  const std::string* name;
  Box box;
  TensorView out;
};

// Appends the parts that fill a rank's local tensors with the tensor's value,
// even if the layout is Partial. They borrow `name`.
absl::Status AddLocalParts(const std::string& name, const Layout& layout,
                           GlobalRank rank, absl::Span<const Tensor> locals,
                           std::vector<ReadPart>& parts);

// Reads boxes of a view's tensors, for one thread. What ShardReader requires
// and promises holds here too.
class TensorReader {
 public:
  // The view must outlive the reader.
  static std::unique_ptr<TensorReader> Of(const CheckpointView& view);

  virtual ~TensorReader() = default;

  // A tensor's parts must follow each other, and have the same `name` pointer.
  // A source that several of them need is read once. Whatever would come from
  // the stored tensors in `skipped` is left as it is; for that, the view may
  // have one mapping at most.
  virtual absl::Status Read(absl::Span<const ReadPart> parts,
                            const std::set<std::string>& skipped) = 0;
  absl::Status Read(absl::Span<const ReadPart> parts) {
    return Read(parts, {});
  }

  // These two are as in ShardReader.
  virtual absl::Status ReadSlab(const std::string& name, const Box& slab,
                                const TensorView& out) = 0;
  virtual absl::Status ForEachSlab(const std::string& name,
                                   absl::Span<const Box> boxes,
                                   ConsumeSlab consume, SlabUse use) = 0;

  // A good size for the slabs of this tensor.
  virtual int64_t SlabBytesOf(const std::string& name) const = 0;

  // Of tensors' data, from the files, so far.
  virtual int64_t bytes_read() const = 0;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_VIEW_TENSOR_READER_H_
