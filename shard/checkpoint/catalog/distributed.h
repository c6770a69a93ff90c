#ifndef SHARDKIT_SHARD_CHECKPOINT_CATALOG_DISTRIBUTED_H_
#define SHARDKIT_SHARD_CHECKPOINT_CATALOG_DISTRIBUTED_H_

// PyTorch's distributed checkpoint: __RANK_N.distcp files, and either one
// .metadata or a __RANK.metadata from each rank.

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "shardkit/shard/checkpoint/catalog/catalog.h"
#include "shardkit/shard/checkpoint/catalog/weights_name.h"

namespace shardkit::internal {

inline constexpr char kDcpMetadataName[] = ".metadata";

bool IsDcpRankMetadataName(absl::string_view name);
bool IsDcpDataName(absl::string_view name);

// Reads the metadata and the entries that are not tensors. The archive of a
// chunk is left for whoever reads it, as a rank may need few of millions.
//
// `directory` is empty or ends in a slash, and `names` are all that it holds.
absl::StatusOr<Catalog> OpenDistributed(const std::string& directory,
                                        const FileNames& names);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_CATALOG_DISTRIBUTED_H_
