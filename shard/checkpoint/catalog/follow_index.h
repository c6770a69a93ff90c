#ifndef SHARDKIT_SHARD_CHECKPOINT_CATALOG_FOLLOW_INDEX_H_
#define SHARDKIT_SHARD_CHECKPOINT_CATALOG_FOLLOW_INDEX_H_

// Hugging Face's indexes, which say in which file each tensor is. A `directory`
// is empty or ends in a slash, and `names` are all that it holds.

#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "shardkit/shard/checkpoint/catalog/catalog.h"
#include "shardkit/shard/checkpoint/catalog/weights_name.h"

namespace shardkit::internal {

// Opens the files that the index lists. If it is stale, so that none of them is
// there, a whole set of other parts with all its tensors will do.
absl::StatusOr<Catalog> FollowIndex(const std::string& directory,
                                    const FileNames& names,
                                    const std::string& index_name);

// For a catalog that was made without the index: returns DataLoss if that lists
// some of the catalog's files, and also a tensor which the catalog lacks.
absl::Status CheckAgainstIndex(const std::string& index_name, Catalog& catalog);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_CATALOG_FOLLOW_INDEX_H_
