#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_TREE_GATHER_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_TREE_GATHER_H_

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <vector>

#include "absl/status/statusor.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/transport/transport.h"

namespace shardkit::internal {

// Within a call of all `size` members, fills in the other members' entries of
// `table`. They go up a binomial tree, and the whole table comes back down it,
// which takes 2 (size - 1) messages in all.
absl::Status GatherThroughTree(Channel& channel, int rank, int size,
                               std::byte* table, int64_t entry_bytes);

// Returns every member's `own`.
template <typename T>
absl::StatusOr<std::vector<T>> GatherThroughTree(Channel& channel, int rank,
                                                 int size, const T& own) {
  static_assert(std::has_unique_object_representations_v<T>);
  std::vector<T> table(size, own);
  SHARDKIT_RETURN_IF_ERROR(
      GatherThroughTree(channel, rank, size,
                        reinterpret_cast<std::byte*>(table.data()), sizeof(T)));
  return table;
}

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_TREE_GATHER_H_
