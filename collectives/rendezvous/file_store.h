#ifndef SHARDKIT_COLLECTIVES_RENDEZVOUS_FILE_STORE_H_
#define SHARDKIT_COLLECTIVES_RENDEZVOUS_FILE_STORE_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "shardkit/collectives/rendezvous/store.h"

namespace shardkit {

// Opens a store that keeps one file for each key in `directory`, creating it
// and its parents if need be. Ranks on several hosts need a shared file system
// with hard links. The directory itself is never deleted.
// Calls wait for nothing but the file system, and ignore their deadlines.
//
// Returns InvalidArgument for an empty name, or else the system's error.
absl::StatusOr<std::unique_ptr<Store>> OpenFileStore(
    const std::string& directory);

}  // namespace shardkit

#endif  // SHARDKIT_COLLECTIVES_RENDEZVOUS_FILE_STORE_H_
