#include "shardkit/collectives/transport/tree_gather.h"

#include <algorithm>

namespace shardkit::internal {

absl::Status GatherThroughTree(Channel& channel, int rank, int size,
                               std::byte* table, int64_t entry_bytes) {
  const auto move = [&](bool sends, int peer, int first, int count) {
    std::byte* const data = table + first * entry_bytes;
    const int64_t bytes = std::min(count, size - first) * entry_bytes;
    return channel.Wait(
        sends ? channel.PostSend(Lane::kVote, peer, data, bytes)
              : channel.PostReceive(Lane::kVote, peer, data, bytes));
  };
  // This rank's subtree is the `span` ranks from itself on.
  int span = 1;
  for (; span < size && (rank & span) == 0; span *= 2) {
    if (rank + span >= size) continue;
    SHARDKIT_RETURN_IF_ERROR(move(false, rank + span, rank + span, span));
  }
  if (rank > 0) {
    SHARDKIT_RETURN_IF_ERROR(move(true, rank - span, rank, span));
    SHARDKIT_RETURN_IF_ERROR(move(false, rank - span, 0, size));
  }
  for (span /= 2; span > 0; span /= 2) {
    if (rank + span >= size) continue;
    SHARDKIT_RETURN_IF_ERROR(move(true, rank + span, 0, size));
  }
  return absl::OkStatus();
}

}  // namespace shardkit::internal
