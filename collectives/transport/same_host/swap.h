#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_SAME_HOST_SWAP_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_SAME_HOST_SWAP_H_

#include <cstddef>
#include <type_traits>
#include <vector>

#include "absl/status/statusor.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/transport/transport.h"

namespace shardkit::internal {

// Within a call, sends `own` to each peer and returns what each sent.
template <typename T>
absl::StatusOr<std::vector<T>> SwapWith(Channel& channel,
                                        const std::vector<int>& peers,
                                        const T& own) {
  static_assert(std::has_unique_object_representations_v<T>);
  std::vector<T> theirs(peers.size());
  std::vector<Channel::Ticket> tickets;
  tickets.reserve(2 * peers.size());
  for (size_t i = 0; i < peers.size(); ++i) {
    tickets.push_back(channel.PostReceive(
        Lane::kVote, peers[i], reinterpret_cast<std::byte*>(&theirs[i]),
        sizeof(T)));
    tickets.push_back(channel.PostSend(Lane::kVote, peers[i],
                                       reinterpret_cast<const std::byte*>(&own),
                                       sizeof(T)));
  }
  for (const Channel::Ticket ticket : tickets) {
    SHARDKIT_RETURN_IF_ERROR(channel.Wait(ticket));
  }
  return theirs;
}

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_SAME_HOST_SWAP_H_
