#ifndef SHARDKIT_SHARD_CHECKPOINT_SAVING_SHARED_DIRECTORY_H_
#define SHARDKIT_SHARD_CHECKPOINT_SAVING_SHARED_DIRECTORY_H_

#include <string>

#include "absl/status/status.h"

namespace shardkit::internal {

// Checks that this rank can reach a directory that the first rank has made,
// perhaps on another host. Call it only once the directory exists: an NFS
// client remembers, for up to a minute, that a name was missing.
absl::Status FindSharedDirectory(const std::string& path);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_SAVING_SHARED_DIRECTORY_H_
