#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_SAME_HOST_SAME_HOST_TRANSPORT_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_SAME_HOST_SAME_HOST_TRANSPORT_H_

#include <array>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "shardkit/collectives/group_options.h"
#include "shardkit/collectives/transport/transport.h"

namespace shardkit::internal {

// Collective over the job. Finds which ranks can read each other's segments,
// and returns a transport that uses those and `network` for the rest. Ranks
// with an equal `host` try; a rank that cannot attach to all of them uses the
// network alone. So does one with a `refusal`, which says why.
absl::StatusOr<std::shared_ptr<Transport>> AddSameHostTransport(
    std::shared_ptr<Transport> network, int rank, int size,
    const std::array<uint64_t, 2>& host, const std::string& refusal,
    const GroupOptions& options);

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_SAME_HOST_SAME_HOST_TRANSPORT_H_
