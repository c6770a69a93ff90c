#ifndef SHARDKIT_COLLECTIVES_BOOTSTRAP_JOIN_H_
#define SHARDKIT_COLLECTIVES_BOOTSTRAP_JOIN_H_

#include <memory>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "shardkit/collectives/bootstrap/settings.h"
#include "shardkit/collectives/rendezvous/store.h"
#include "shardkit/collectives/transport/transport.h"

namespace shardkit::internal {

// Checks this process's settings and resources, meets the other ranks in
// `store`, chooses an address, and connects to them.
absl::StatusOr<std::shared_ptr<Transport>> Join(Store& store, int rank,
                                                int size,
                                                const Settings& settings,
                                                absl::Time deadline);

// For the error of a call that is part of forming a group. If a rank broke off
// in the middle, it can only have run out of memory, so this changes the code
// to ResourceExhausted.
absl::Status AsFormingError(const absl::Status& status);

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_BOOTSTRAP_JOIN_H_
