#ifndef SHARDKIT_SHARD_CHECKPOINT_CATALOG_DISCOVERY_H_
#define SHARDKIT_SHARD_CHECKPOINT_CATALOG_DISCOVERY_H_

#include <string>

#include "absl/status/statusor.h"
#include "shardkit/shard/checkpoint/catalog/catalog.h"

namespace shardkit::internal {

// Works out which files make the checkpoint at `path`, and reads their headers.
// The rules and errors are those of Checkpoint::Open.
absl::StatusOr<Catalog> OpenCatalog(const std::string& path);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_CATALOG_DISCOVERY_H_
