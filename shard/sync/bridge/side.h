#ifndef SHARDKIT_SHARD_SYNC_BRIDGE_SIDE_H_
#define SHARDKIT_SHARD_SYNC_BRIDGE_SIDE_H_

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/shard/distributed_tensor.h"
#include "shardkit/shard/sync/bridge/lobby.h"
#include "shardkit/shard/sync/bridge/manifest.h"

namespace shardkit::internal {

// A trainer or an engine, as one of its ranks sees it.
struct Side {
  // Collective. Checks that the ranks give the same tensors, and finds those
  // that are tied.
  static absl::StatusOr<Side> Create(const ProcessGroup& parent,
                                     absl::string_view operation,
                                     const std::string& address,
                                     const DistributedDictView& tensors);

  // The index of a tensor in the manifest.
  absl::StatusOr<int> Find(const std::string& name) const;

  // Puts other local tensors, of the same types and ties, in the place of some.
  // After an error nothing has changed. No bridge may be at work.
  absl::Status Replace(
      const std::map<std::string, std::vector<Tensor>>& others);

  bool leads() const { return group.rank() == GroupRank(0); }

  // Collective. Replaces each number by the greatest that any rank has there.
  // If `own` is an error on any rank, all get one.
  absl::Status Greatest(absl::string_view operation, const absl::Status& own,
                        absl::Span<int32_t> numbers) const;

  // Collective. Returns the first rank's text, or likewise any rank's error.
  absl::StatusOr<std::string> FromLeader(
      absl::string_view operation,
      const absl::StatusOr<std::string>& text) const;

  ProcessGroup group;  // A subgroup of its own.
  Endpoint endpoint = {};
  Manifest manifest = {};
  std::vector<std::vector<Tensor>> locals = {};  // For each entry of that.
  std::set<int> devices = {};                    // The GPUs that they are on.
  int64_t replacements = 0;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_SYNC_BRIDGE_SIDE_H_
