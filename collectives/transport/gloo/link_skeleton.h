#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_LINK_SKELETON_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_LINK_SKELETON_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "shardkit/collectives/rendezvous/store.h"
#include "shardkit/collectives/transport/gloo/switchboard.h"

namespace shardkit::internal {

// Listens on the numeric `address`, and links this rank to those of SkeletonOf.
// `session` must be new; see session_keys.h. If one rank fails, the others hear
// of it through the store and fail with its error.
absl::StatusOr<std::unique_ptr<Switchboard>> LinkSkeleton(
    Store& store, const std::string& session, int rank, int size,
    const std::string& address, absl::Time deadline);

// The error that any rank has published. Losing the store is not reported: its
// host may be a rank that has failed, which shows in other ways.
absl::Status PublishedFailure(Store& store, const std::string& session);

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_LINK_SKELETON_H_
