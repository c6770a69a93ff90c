#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_SAME_HOST_ATTACH_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_SAME_HOST_ATTACH_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "shardkit/collectives/transport/same_host/segment.h"
#include "shardkit/collectives/transport/transport.h"

namespace shardkit::internal {

struct Attachments {
  // One for each peer. It has no data if that pair must use the network.
  std::vector<Segment> segments;
  // Why any pair must.
  std::string note;
};

// With more ranks than this, they meet through a tree, so that not every pair
// needs a connection.
inline constexpr size_t kMaxPairwiseAttach = 16;

// Within a call, attaches to the segment of each peer while they attach to
// `own`. If `own` is empty, `why_none` is the reason. Both ends of a pair reach
// the same result: they share memory if each could attach to all that it was
// offered. `members` gives global ranks. Errors are the channel's.
absl::StatusOr<Attachments> AttachToEachOther(Channel& channel,
                                              const std::vector<int>& peers,
                                              const std::vector<int>& members,
                                              const Segment& own,
                                              const absl::Status& why_none);

// The same among all the members of `channel`, which is in no call, through a
// tree. The result has a place for every member but this one, number `rank`.
absl::StatusOr<Attachments> AttachThroughTree(Channel& channel, int rank,
                                              const std::vector<int>& members,
                                              const Segment& own,
                                              const absl::Status& why_none);

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_SAME_HOST_ATTACH_H_
