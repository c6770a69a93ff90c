#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_IN_PROCESS_IN_PROCESS_TRANSPORT_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_IN_PROCESS_IN_PROCESS_TRANSPORT_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "shardkit/collectives/group_options.h"
#include "shardkit/collectives/transport/transport.h"

namespace shardkit::internal {

struct SimulatedNetwork {
  std::vector<int> hosts;  // As Transport::hosts.
  // Is told of each posted message, by global ranks. Parcels are not posted.
  std::function<void(int from, int to, int64_t bytes)> on_send = nullptr;
};

// Runs a job of `size` ranks as threads of this process, for tests. Each calls
// `body` with its transport, which only that thread may use, and only until
// `body` returns. Returns the error that ended the job, if any did. A deadlock
// is DeadlineExceeded, at once.
//
// `seed` decides the order of all events, and which of two routes each pair of
// ranks uses: posted messages, which complete only when both ends are ready, as
// over Gloo; or parcels, which are polled, as in shared memory.
absl::Status RunInProcess(
    int size, uint64_t seed, const GroupOptions& options,
    absl::FunctionRef<void(int rank, std::shared_ptr<Transport>)> body,
    const SimulatedNetwork& network = {});

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_IN_PROCESS_IN_PROCESS_TRANSPORT_H_
