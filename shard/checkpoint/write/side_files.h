#ifndef SHARDKIT_SHARD_CHECKPOINT_WRITE_SIDE_FILES_H_
#define SHARDKIT_SHARD_CHECKPOINT_WRITE_SIDE_FILES_H_

// A model's side files are all that it needs besides its weights: config.json,
// the tokenizer, a licence and so on.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "shardkit/tensor/dtype.h"

namespace shardkit::internal {

inline constexpr int64_t kMaxSideFileBytes = 128 << 20;

struct SideFiles {
  std::vector<std::string> copied;
  std::vector<std::string> warnings;  // What was not copied, or may not fit.
};

// Copies the side files at the top of the directory `from` into the directory
// `to`, which exists. They are the regular files, or links to such, that are
// not hidden and are not named like weights or their index. A file that `to`
// already has is never overwritten. With a `dtype`, the copy of config.json
// names that in the place of each floating-point dtype of 16 bits or more, and
// is otherwise the same text.
absl::StatusOr<SideFiles> CopySideFiles(const std::string& from,
                                        const std::string& to,
                                        std::optional<DType> dtype);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_WRITE_SIDE_FILES_H_
