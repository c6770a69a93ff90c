#ifndef SHARDKIT_TESTS_SIMULATION_SIMULATED_RANKS_H_
#define SHARDKIT_TESTS_SIMULATION_SIMULATED_RANKS_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/collectives/transport/in_process/in_process_transport.h"

namespace shardkit {

// Runs `body` on `size` ranks that are threads, one at a time, so that it may
// use shared state without locks. `seed` fixes the order of events, the routes,
// the ranks' hosts, and the sizes of messages and windows. Returns the error
// that ended the job, if any.
absl::Status Simulate(int size, uint64_t seed,
                      absl::FunctionRef<void(const ProcessGroup&)> body);

// The same with the default options, and with every message posted on
// `network`.
absl::Status SimulateOn(int size, const internal::SimulatedNetwork& network,
                        absl::FunctionRef<void(const ProcessGroup&)> body);

}  // namespace shardkit

#endif  // SHARDKIT_TESTS_SIMULATION_SIMULATED_RANKS_H_
