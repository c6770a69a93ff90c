#ifndef SHARDKIT_SHARD_CHECKPOINT_VIEW_VIEW_H_
#define SHARDKIT_SHARD_CHECKPOINT_VIEW_VIEW_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "shardkit/shard/checkpoint/catalog/catalog.h"
#include "shardkit/shard/mapping.h"
#include "shardkit/shard/mapping/lowering.h"
#include "shardkit/tensor/dtype.h"

namespace shardkit::internal {

// What a Checkpoint refers to: the tensors as they are stored, or what a
// mapping makes of another view.
struct CheckpointView {
  using Pointer = std::shared_ptr<const CheckpointView>;

  // As Checkpoint::Open, Mapped and Unmapped. Running out of memory throws.
  static absl::StatusOr<Pointer> Open(const std::string& path);
  static absl::StatusOr<Pointer> Of(const std::string& path,
                                    absl::StatusOr<Catalog> opened);
  static absl::StatusOr<Pointer> Forwards(Pointer base, const Mapping& mapping);
  static absl::StatusOr<Pointer> Backwards(Pointer base, const Mapping& mapping,
                                           const CheckpointView* like,
                                           std::optional<DType> dtype);

  // The config.json beside the files, if there is one.
  std::optional<std::string> ConfigPath() const;

  std::string path;
  std::shared_ptr<const Catalog> catalog;
  TensorTypes types;
  std::vector<std::string> warnings;

  // If not null, `lowered` makes this view's tensors of that one's.
  Pointer base;
  LoweredMapping lowered;

  // For a copy of this view: the JSON that it records under kOriginalsKey, if
  // any, and the dtype for its config.json, if that changes.
  std::string originals;
  std::optional<DType> config_dtype;
};

// Tries `mapping` as it is, so that a config.json matters only where it is
// needed, and then with the numbers that it lacks taken from `config`.
absl::StatusOr<LoweredMapping> LowerWithConfig(
    Mapping& mapping, const std::optional<std::string>& config,
    absl::FunctionRef<absl::StatusOr<LoweredMapping>(const Mapping&)> lower);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_VIEW_VIEW_H_
