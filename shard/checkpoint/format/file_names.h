#ifndef SHARDKIT_SHARD_CHECKPOINT_FORMAT_FILE_NAMES_H_
#define SHARDKIT_SHARD_CHECKPOINT_FORMAT_FILE_NAMES_H_

// The names of a checkpoint's files.

#include <optional>
#include <string>

#include "absl/strings/string_view.h"

namespace shardkit::internal {

inline constexpr char kManifestName[] = "shardkit-manifest.json";
inline constexpr char kModelName[] = "model.safetensors";
inline constexpr char kIndexName[] = "model.safetensors.index.json";
inline constexpr char kIndexSuffix[] = ".index.json";

// "<stem>-00002-of-00003.safetensors", which counts from 1.
struct NumberedName {
  static std::optional<NumberedName> Parse(absl::string_view name);
  std::string ToString() const;

  std::string stem;
  int number = 0;
  int count = 0;
};

// The stem of one rank's files: "shard-00001-model" for rank 0.
std::string RankStem(int rank);
bool IsRankFile(absl::string_view name);

// Whether it ends in ".safetensors", and is not one of the "._" files that
// macOS adds beside others.
bool IsSafetensorsName(absl::string_view name);

// Whether Shardkit, PyTorch or Hugging Face gives this name to part of a model.
bool IsCheckpointName(absl::string_view name);

// Whether a path, taken from a directory, stays inside it.
bool StaysInside(absl::string_view path);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_FORMAT_FILE_NAMES_H_
