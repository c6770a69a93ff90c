#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_GLOO_TRANSPORT_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_GLOO_TRANSPORT_H_

#include <array>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "shardkit/collectives/group_options.h"
#include "shardkit/collectives/rendezvous/store.h"
#include "shardkit/collectives/transport/transport.h"

namespace shardkit::internal {

// Equal for the processes of one host.
using HostDigest = std::array<uint8_t, 14>;

// Gives this rank a way to all others over Gloo's TCP transport, listening on
// the numeric `address`. `session` is a store prefix that they all pass and
// that nobody has used before. Once this has succeeded on any rank, none needs
// the store again. `is_one_job` is as in Settings.
absl::StatusOr<std::shared_ptr<Transport>> ConnectGlooTransport(
    Store& store, const std::string& session, int rank, int size,
    const std::string& address, const HostDigest& host,
    const GroupOptions& options, bool is_one_job, absl::Time deadline);

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_GLOO_TRANSPORT_H_
