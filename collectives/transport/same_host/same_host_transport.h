#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_SAME_HOST_SAME_HOST_TRANSPORT_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_SAME_HOST_SAME_HOST_TRANSPORT_H_

#include <memory>
#include <string>
#include <vector>

#include "shardkit/collectives/group_options.h"
#include "shardkit/collectives/transport/transport.h"

namespace shardkit::internal {

// Which ranks of the job can share memory with this one.
struct Survey {
  std::vector<bool> is_neighbour;  // By global rank, and true for this one.
  std::string note;                // Why some rank of this host cannot.
};

// A transport that reaches neighbours through shared memory, and leaves the
// other ranks to `network`.
std::shared_ptr<Transport> AddSameHostTransport(
    std::shared_ptr<Transport> network, int rank, Survey survey,
    const GroupOptions& options);

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_SAME_HOST_SAME_HOST_TRANSPORT_H_
