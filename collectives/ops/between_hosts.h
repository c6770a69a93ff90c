#ifndef SHARDKIT_COLLECTIVES_OPS_BETWEEN_HOSTS_H_
#define SHARDKIT_COLLECTIVES_OPS_BETWEEN_HOSTS_H_

// The collectives on a group that has several ranks on each of several hosts. A
// byte crosses to a host once, and spreads there through shared memory. The
// data is cut into stripes, so that a host's ranks share the work of being its
// gateway.

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "shardkit/base/topology/hosts.h"
#include "shardkit/collectives/call/communicator.h"
#include "shardkit/collectives/exchange/exchange.h"
#include "shardkit/tensor/reduce_op.h"
#include "shardkit/tensor/strided_array.h"

namespace shardkit::internal {

void BroadcastBetweenHosts(const Communicator& group, const Hosts& hosts,
                           const StridedArray& tensor, int root,
                           Exchange& exchange);

// Reduces each of `in` into that of `out`. All of a list have one dtype, and
// the hosts' ranks are consecutive. Each host adds its own addends to the
// running result of those before it, so the order and the bits are those of one
// host.
absl::Status AllReduceBetweenHosts(const Communicator& group,
                                   const Hosts& hosts,
                                   absl::Span<const StridedArray* const> in,
                                   absl::Span<const StridedArray* const> out,
                                   ReduceOp op, Exchange& exchange);

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_OPS_BETWEEN_HOSTS_H_
