#ifndef SHARDKIT_SHARD_CHECKPOINT_FORMAT_SHARDKIT_MANIFEST_H_
#define SHARDKIT_SHARD_CHECKPOINT_FORMAT_SHARDKIT_MANIFEST_H_

// What Shardkit adds to PyTorch's per-rank files. The format is described in
// docs/checkpoint_formats.md.

#include <cstdint>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "shardkit/tensor/dtype.h"
#include "shardkit/tensor/shape.h"

namespace shardkit::internal {

inline constexpr int64_t kFormatVersion = 1;
inline constexpr int64_t kMaxBlockBytes = 16 << 20;

// The key, in a file's metadata, of the checksums of its data.
inline constexpr char kChecksumsKey[] = "SHARDKIT_CHECKSUMS";

// A key that marks the files of a Hugging Face model as SaveCheckpoint's, so
// that a later save may replace them. Its value means nothing.
inline constexpr char kSavedKey[] = "SHARDKIT_SAVED";

struct Manifest {
  struct File {
    int64_t bytes = -1;
    std::string header_checksum;
  };
  struct Type {
    DType dtype = DType::kF32;
    Shape shape;
  };

  int64_t block_bytes = 0;
  std::map<std::string, File> files;
  std::map<std::string, Type> tensors;
};

// Returns Unimplemented for another version, and otherwise DataLoss.
absl::StatusOr<Manifest> ParseManifest(absl::string_view json);
std::string SerializeManifest(const Manifest& manifest);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_FORMAT_SHARDKIT_MANIFEST_H_
