#ifndef SHARDKIT_COLLECTIVES_BOOTSTRAP_FORM_GROUP_H_
#define SHARDKIT_COLLECTIVES_BOOTSTRAP_FORM_GROUP_H_

#include "absl/status/statusor.h"
#include "shardkit/collectives/bootstrap/settings.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/collectives/rendezvous/store.h"

namespace shardkit::internal {

// ProcessGroup::Create, with settings that the environment does not change.
absl::StatusOr<ProcessGroup> FormGroup(Store& store, int rank, int size,
                                       const Settings& settings);

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_BOOTSTRAP_FORM_GROUP_H_
