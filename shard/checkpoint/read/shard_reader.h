#ifndef SHARDKIT_SHARD_CHECKPOINT_READ_SHARD_READER_H_
#define SHARDKIT_SHARD_CHECKPOINT_READ_SHARD_READER_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "shardkit/base/rank.h"
#include "shardkit/shard/checkpoint/io/file.h"
#include "shardkit/shard/checkpoint/read/catalog.h"
#include "shardkit/shard/spec/layout.h"
#include "shardkit/tensor/box.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit::internal {

// Reads boxes of a checkpoint's tensors. It reads only the blocks that a box
// touches, and verifies each. It keeps a few files open, for one thread.
//
// The name must be in the catalog, a box inside the tensor, and a target
// writable and of the right type. Errors name the file and the tensor.
class ShardReader {
 public:
  explicit ShardReader(const Catalog& catalog) : catalog_(catalog) {}

  absl::Status Read(const std::string& name, const Box& box,
                    const TensorView& out);

  // Fills a rank's local tensors with the value, even those that are addends.
  absl::Status ReadLocals(const std::string& name, const Layout& layout,
                          GlobalRank rank, absl::Span<const Tensor> locals);

  // Passes on a box of any size as contiguous slabs of a few MiB, in row-major
  // order. Each is valid during its call.
  using Consume =
      absl::FunctionRef<absl::Status(const Box&, const ConstTensorView&)>;
  absl::Status Stream(const std::string& name, const Box& box, Consume consume);

 private:
  absl::Status ReadPart(const StoredShard& shard, const Box& part,
                        const TensorView& out);
  absl::Status ReadBlocks(const StoredShard& shard, int64_t begin, int64_t end,
                          std::byte* out);
  absl::StatusOr<const InputFile*> File(size_t number);

  const Catalog& catalog_;
  std::map<size_t, InputFile> open_;
  std::vector<std::byte> window_;
  Tensor slab_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_READ_SHARD_READER_H_
