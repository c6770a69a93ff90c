#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_SAME_HOST_SAME_HOST_CHANNEL_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_SAME_HOST_SAME_HOST_CHANNEL_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "shardkit/collectives/group_options.h"
#include "shardkit/collectives/transport/transport.h"

namespace shardkit::internal {

// One group's members, and which of them share memory with this rank.
struct Neighbourhood {
  // Their global ranks.
  std::vector<int> NeighbourRanks() const {
    std::vector<int> ranks = neighbours;
    for (int& neighbour : ranks) neighbour = members[neighbour];
    return ranks;
  }

  std::vector<int> members;     // Global ranks.
  std::vector<int> neighbours;  // Ascending group ranks, this one's included.
  int rank = 0;
  // A channel among the neighbours alone, if they attach through a tree.
  std::unique_ptr<Channel> tree = nullptr;
};

// Is told why a group uses the network to reach some neighbour.
using OnFallback = std::function<void(const std::string& why)>;

// Carries votes and data to neighbours through a segment of each, and leaves
// the rest to `network`, which also watches the neighbours' health. Each group
// has segments of its own, so groups on different threads never wait for each
// other. Two neighbours that cannot set those up use `network` as well.
std::unique_ptr<Channel> OpenSameHostChannel(std::unique_ptr<Channel> network,
                                             Neighbourhood neighbourhood,
                                             const GroupOptions& options,
                                             OnFallback on_fallback);

// The most that a segment can need among so many `ranks` of one host.
int64_t LargestSegmentBytes(int ranks, const GroupOptions& options);

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_SAME_HOST_SAME_HOST_CHANNEL_H_
