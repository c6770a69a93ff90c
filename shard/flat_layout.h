#ifndef SHARDKIT_SHARD_FLAT_LAYOUT_H_
#define SHARDKIT_SHARD_FLAT_LAYOUT_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "shardkit/base/rank.h"
#include "shardkit/shard/distributed_tensor.h"
#include "shardkit/shard/spec/layout.h"
#include "shardkit/shard/spec/tensor_dict.h"
#include "shardkit/tensor/shape.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit {

// Alignments count elements.
struct FlatOptions {
  // Each tensor starts at a multiple of this.
  int64_t tensor_alignment = 1;

  // The buffer's size is a multiple of this, and of the number of shards.
  int64_t size_alignment = 1;

  // How many ranks hold each shard. With 2, the first half of the ranks cut the
  // buffer among them, and so do the second half.
  int replicas = 1;
};

// Tensors that lie one after another in a buffer, which is cut into equal
// shards wherever the cuts may fall. ZeRO, FSDP's flat parameter and Megatron's
// optimizer keep their state in this way. With a of [2, 3] and b of [3]:
//
//   buffer   a a a a a a b b b -     "-" is padding
//   rank     0 0 0 0 0 1 1 1 1 1
//
// Each tensor gets an ordinary Layout in its own shape, so nothing that is
// moved or saved depends on the order, the padding or the number of ranks.
// Padding is never read or written.
//
// An immutable value that is cheap to copy. It never communicates, and threads
// may share it. A lack of memory is ResourceExhausted.
class FlatLayout {
 public:
  struct Entry {
    int64_t offset;  // Of its first element, in the whole buffer.
    // A rank's part of a tensor of D dimensions is at most 2 * D - 1 boxes,
    // each a local tensor, in the order in which they lie in its shard.
    Layout layout;
  };

  // `tensors` are names and shapes in the buffer's order, and `ranks` hold the
  // shards in theirs. Returns InvalidArgument for a repeated name, a bad shape,
  // no ranks, a rank that is negative or repeated, an option under 1, replicas
  // that do not divide the ranks, and a size that does not fit int64_t.
  static absl::StatusOr<FlatLayout> Create(
      const std::vector<std::pair<std::string, Dims>>& tensors,
      absl::Span<const GlobalRank> ranks, const FlatOptions& options = {});

  // In elements, with the padding.
  int64_t size() const;
  int64_t shard_size() const;

  const std::map<std::string, Entry>& tensors() const;

  // Shows `rank`'s shard as its part of each tensor, with `prefix` before the
  // names, for saving, loading, gathering or resharding. Nothing is copied: the
  // results share `shard`, which may be of any dtype and on any device.
  //
  // Returns InvalidArgument unless its shape is [shard_size()], or [0] on a
  // rank that is not among the layout's; and if a box of F4 or F6 would split a
  // byte.
  absl::StatusOr<std::map<std::string, DistributedTensor>> ViewShard(
      const Tensor& shard, GlobalRank rank,
      absl::string_view prefix = "") const;

  // The same for the whole buffer, whose shape must be [size()].
  absl::StatusOr<TensorDict> ViewWhole(const Tensor& buffer) const;

 private:
  struct Contents;

  explicit FlatLayout(std::shared_ptr<const Contents> contents)
      : contents_(std::move(contents)) {}

  std::shared_ptr<const Contents> contents_;
};

}  // namespace shardkit

#endif  // SHARDKIT_SHARD_FLAT_LAYOUT_H_
