#ifndef SHARDKIT_SHARD_CHECKPOINT_LOADING_SHARED_CATALOG_H_
#define SHARDKIT_SHARD_CHECKPOINT_LOADING_SHARED_CATALOG_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/shard/checkpoint/catalog/catalog.h"

namespace shardkit::internal {

// Collective. In a group of over 16, the first rank reads a checkpoint's
// headers for all: there is often a file for each rank, so the reads would
// otherwise grow as the square. Returns its catalog as text for CatalogFor, or
// "".
absl::StatusOr<std::string> ShareCatalog(const ProcessGroup& group,
                                         absl::string_view operation,
                                         const std::string& path);

// That catalog, if there is one and `path` leads this rank to the very same
// files. Otherwise, as with a copy on each host, it reads the headers itself.
absl::StatusOr<Catalog> CatalogFor(const std::string& path,
                                   absl::string_view shared);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_LOADING_SHARED_CATALOG_H_
