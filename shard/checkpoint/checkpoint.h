#ifndef SHARDKIT_SHARD_CHECKPOINT_CHECKPOINT_H_
#define SHARDKIT_SHARD_CHECKPOINT_CHECKPOINT_H_

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "shardkit/base/rank.h"
#include "shardkit/shard/checkpoint/plain_value.h"
#include "shardkit/shard/mapping.h"
#include "shardkit/shard/spec/layout.h"
#include "shardkit/shard/spec/tensor_dict.h"
#include "shardkit/tensor/box.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit {

class Checkpoint;

namespace internal {

struct Catalog;
struct CheckpointView;
const Catalog& CatalogOf(const Checkpoint& checkpoint);
const CheckpointView& ViewOf(const Checkpoint& checkpoint);

}  // namespace internal

// Reads a checkpoint, whatever its sharding, with no process group. For a group
// see load.h and save.h; for the formats, docs/checkpoint_formats.md. Cheap to
// copy, and threads may share it. It keeps no file open.
//
// Errors name the file and the tensor:
//  - NotFound, PermissionDenied and the like if the path cannot be read.
//  - InvalidArgument if it is something else, such as a Git LFS pointer, a
//    GGUF file, or a directory that is empty or whose first save was
//    interrupted; or if tensors that are asked for are missing or of another
//    shape or dtype, in which case it lists all.
//  - DataLoss for a gap, an overlap, a failed checksum, or a file that is
//    missing, stale, truncated, malformed or changed since Open.
//  - FailedPrecondition if tied weights turn out to differ, or if a target cuts
//    a stored shard inside a byte.
//  - ResourceExhausted if memory runs out.
//  - Unimplemented for a later version of the format, or a kind of PyTorch file
//    that is not read, such as TorchScript.
// Targets are untouched after InvalidArgument, and unspecified after the
// others.
class Checkpoint {
 public:
  // Takes a file from safetensors or torch.save, a Hugging Face directory or
  // its index, PyTorch's distributed checkpoint, or a directory of per-rank
  // files from PyTorch or SaveCheckpoint. Reads no tensor's data, and checks
  // that the shards tile each tensor. No code in a pickle is ever run.
  static absl::StatusOr<Checkpoint> Open(const std::string& path);

  // This checkpoint as `mapping` makes it, to read, convert or compare like any
  // other. Nothing is read now, and later only the parts of the sources that a
  // read needs. Named numbers that the mapping lacks come from the config.json
  // beside the files. Rules that match nothing become warnings. Returns
  // InvalidArgument, listing the errors by rule and tensor.
  absl::StatusOr<Checkpoint> Mapped(const Mapping& mapping) const;

  // The way back, for a checkpoint that holds what `mapping` makes. The result
  // has the names, shapes and dtypes of `like`, or with none, those that
  // ConvertCheckpoint has recorded. A `dtype` takes the place of their
  // floating-point ones of 16 bits or more. Tensors that the mapping drops
  // cannot come back, and a warning names them. If two copies of one original
  // differ, reading it returns FailedPrecondition.
  absl::StatusOr<Checkpoint> Unmapped(
      const Mapping& mapping, const Checkpoint* like = nullptr,
      std::optional<DType> dtype = std::nullopt) const;

  // With their global shapes.
  const std::map<std::string, TensorType>& tensors() const;

  // The stored tensors that each of those is made of: without a mapping, just
  // itself.
  std::map<std::string, std::vector<std::string>> Sources() const;

  // The files' "__metadata__", less any key on which two of them differ.
  const std::map<std::string, std::string>& metadata() const;

  // What was saved beside the tensors, such as steps and learning rates. Nested
  // state has dotted names, as its tensors do.
  const std::map<std::string, PlainValue>& values() const;

  // What is suspect or left out, though the checkpoint opened: a file that its
  // index omits, say, or a sparse tensor. Each names the cause and the way out,
  // and is safe to print. Show them to your user.
  const std::vector<std::string>& warnings() const;

  // Whole tensors, on the cpu: all of them, or some.
  absl::StatusOr<TensorDict> ReadAll() const;
  absl::StatusOr<TensorDict> Read(absl::Span<const std::string> names) const;

  // Fills whole tensors of any strides, on any device; see Tensor::Borrow for
  // your own memory. Only a mapping converts. Tied weights may be one tensor
  // under several names, if they are equal in the checkpoint. Other targets
  // must not overlap.
  absl::Status ReadInto(const TensorDict& tensors) const;

  // Fills `out` with the part of a tensor that starts at `offsets`.
  absl::Status ReadPartInto(const std::string& name,
                            absl::Span<const int64_t> offsets,
                            const TensorView& out) const;

  // The local tensors that `rank` holds under `layout`, on the devices that it
  // names. It must not be Partial.
  absl::StatusOr<std::vector<Tensor>> ReadLocal(const std::string& name,
                                                const Layout& layout,
                                                GlobalRank rank) const;

 private:
  friend const internal::CheckpointView& internal::ViewOf(const Checkpoint&);

  explicit Checkpoint(std::shared_ptr<const internal::CheckpointView> view);

  std::shared_ptr<const internal::CheckpointView> view_;
};

}  // namespace shardkit

#endif  // SHARDKIT_SHARD_CHECKPOINT_CHECKPOINT_H_
