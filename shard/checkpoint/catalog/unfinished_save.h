#ifndef SHARDKIT_SHARD_CHECKPOINT_CATALOG_UNFINISHED_SAVE_H_
#define SHARDKIT_SHARD_CHECKPOINT_CATALOG_UNFINISHED_SAVE_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"

// Where a file system has no symbolic links or no rename, a save writes its
// files in place, under their final names. It first lists them, one to a line,
// in its hidden subdirectory. The first in the list is written last, and the
// save is committed once that file is whole: a manifest, an index, or the only
// file of a model.
namespace shardkit::internal {

// The name of that list.
inline constexpr char kInPlaceList[] = "in-place";

// The files in `directory`, which is empty or ends in a slash, that belong to
// the save with the hidden subdirectory `save` and are not committed.
absl::StatusOr<std::vector<std::string>> UncommittedFiles(
    const std::string& directory, const std::string& save);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_CATALOG_UNFINISHED_SAVE_H_
