#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_GLOO_TRANSPORT_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_GLOO_TRANSPORT_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "shardkit/collectives/group_options.h"
#include "shardkit/collectives/rendezvous/store.h"
#include "shardkit/collectives/transport/transport.h"

namespace shardkit::internal {

// Connects this rank to all others over Gloo's TCP transport, listening on the
// numeric `address`. `session` is a store prefix that they all pass and that
// nobody has used before. The store is not needed afterwards.
absl::StatusOr<std::shared_ptr<Transport>> ConnectGlooTransport(
    Store& store, const std::string& session, int rank, int size,
    const std::string& address, const GroupOptions& options,
    absl::Time deadline);

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_GLOO_TRANSPORT_H_
