#ifndef SHARDKIT_COLLECTIVES_BOOTSTRAP_SURVEY_H_
#define SHARDKIT_COLLECTIVES_BOOTSTRAP_SURVEY_H_

#include <string>

#include "absl/status/statusor.h"
#include "shardkit/collectives/group_options.h"
#include "shardkit/collectives/transport/same_host/same_host_transport.h"
#include "shardkit/collectives/transport/transport.h"

namespace shardkit::internal {

// Collective over a host. Finds which of its ranks can read each other's
// memory, by having them try. A rank that cannot attach to all of them has no
// neighbours. Nor has one with a `refusal`, which says why.
absl::StatusOr<Survey> SurveyHosts(Transport& network, int rank, int size,
                                   const std::string& refusal,
                                   const GroupOptions& options);

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_BOOTSTRAP_SURVEY_H_
