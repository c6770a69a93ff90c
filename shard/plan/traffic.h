#ifndef SHARDKIT_SHARD_PLAN_TRAFFIC_H_
#define SHARDKIT_SHARD_PLAN_TRAFFIC_H_

#include <cstdint>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "shardkit/base/rank.h"
#include "shardkit/shard/plan/move.h"

namespace shardkit {

// The bytes of tensor data that one rank moves. Peers with none are left out.
struct Traffic {
  std::map<GlobalRank, int64_t> sent;
  std::map<GlobalRank, int64_t> received;
  int64_t copied = 0;  // Within the rank.

  // Exact for any result of TrafficOf. A sum beyond int64_t gives its maximum.
  int64_t total_sent() const;
  int64_t total_received() const;
  std::string ToString() const;
};

// What `rank` would move if all ranks were on one host. Needs no group, and any
// thread may call it. Returns InvalidArgument if a move's layouts differ in
// shape, or its dtype cannot be reduced as they ask; OutOfRange if a total does
// not fit int64_t; and ResourceExhausted if memory runs out.
absl::StatusOr<Traffic> TrafficOf(absl::Span<const Move> moves,
                                  GlobalRank rank);

namespace internal {

struct MappedMoves;

// `hosts` is as for PlanRank.
absl::StatusOr<Traffic> TrafficOnHosts(absl::Span<const Move> moves,
                                       GlobalRank rank,
                                       absl::Span<const int> hosts);
absl::StatusOr<Traffic> TrafficOfMapped(const MappedMoves& moves,
                                        GlobalRank rank,
                                        absl::Span<const int> hosts = {});

}  // namespace internal
}  // namespace shardkit

#endif  // SHARDKIT_SHARD_PLAN_TRAFFIC_H_
