#ifndef SHARDKIT_SHARD_PLAN_PLANNER_H_
#define SHARDKIT_SHARD_PLAN_PLANNER_H_

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "shardkit/base/rank.h"
#include "shardkit/shard/plan/mapped_move.h"
#include "shardkit/shard/plan/move.h"
#include "shardkit/shard/plan/schedule.h"

namespace shardkit::internal {

// Works out what `rank` must send, receive, copy and reduce to carry out the
// moves. Every rank plans for itself, without communicating, in time that is
// near-linear in the size of the layouts and of its own schedule.
//
// When nothing is reduced, no rank receives a byte that it holds or does not
// need. An element of a Partial tensor is reduced by one rank, which passes the
// result to the others that need it.
//
// `hosts` has the host of each global rank, or nothing if there is only one. A
// copied byte then crosses to each host once.
absl::StatusOr<Schedule> PlanRank(absl::Span<const Move> moves, GlobalRank rank,
                                  absl::Span<const int> hosts = {});

// Only the transfers that PlanRank would make for moves[index].
absl::StatusOr<Schedule> PlanOneMove(absl::Span<const Move> moves, int index,
                                     GlobalRank rank,
                                     absl::Span<const int> hosts = {});

// As PlanRank. Pieces are cut to the tiles of both layouts, so that no rank
// gets more than its own part, in the smallest dtype on the piece's way.
absl::StatusOr<Schedule> PlanMappedMoves(const MappedMoves& moves,
                                         GlobalRank rank,
                                         absl::Span<const int> hosts = {});

// "tensor 'w'", with control characters escaped, or "" if it has no name.
std::string TensorLabel(absl::string_view name);

// Puts that label before an error's message.
absl::Status AboutTensor(absl::string_view name, const absl::Status& status);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_PLAN_PLANNER_H_
