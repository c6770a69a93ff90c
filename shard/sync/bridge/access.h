#ifndef SHARDKIT_SHARD_SYNC_BRIDGE_ACCESS_H_
#define SHARDKIT_SHARD_SYNC_BRIDGE_ACCESS_H_

#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "shardkit/shard/sync/publisher.h"
#include "shardkit/shard/sync/subscriber.h"

namespace shardkit::internal {

// For Python, where a tensor's memory can change behind its name.
struct SyncAccess {
  // Local, as Side::Replace. No version may be on its way.
  static absl::Status Replace(
      const Publisher& publisher,
      const std::map<std::string, std::vector<Tensor>>& others);

  // Local. From now on the publisher waits for no engine.
  static void GiveUp(const Publisher& publisher);

  // In the place of a Publish or a Receive: gives the other ranks `error`.
  static absl::Status Refuse(const Publisher& publisher,
                             const absl::Status& error);
  static absl::Status Refuse(const Subscriber& subscriber,
                             const absl::Status& error);
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_SYNC_BRIDGE_ACCESS_H_
