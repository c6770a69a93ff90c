#ifndef SHARDKIT_SHARD_MAPPING_PLACED_MAPPING_H_
#define SHARDKIT_SHARD_MAPPING_PLACED_MAPPING_H_

#include <memory>

#include "absl/status/statusor.h"
#include "shardkit/shard/mapping.h"
#include "shardkit/shard/mapping/lowering.h"
#include "shardkit/shard/plan.h"
#include "shardkit/shard/plan/mapped_move.h"

namespace shardkit::internal {

// A lowered mapping, with a layout for each source and target.
struct PlacedMapping {
  LoweredMapping lowered;
  MappedMoves moves;  // Refers to `lowered`.
};

// The arguments and errors are those of Plan::CreateMapped and CreateReversed.
absl::StatusOr<std::unique_ptr<PlacedMapping>> PlaceForwards(
    const Mapping& mapping, const Plan::PlacedDict& sources,
    const Plan::PlacedDict& targets);
absl::StatusOr<std::unique_ptr<PlacedMapping>> PlaceBackwards(
    const Mapping& mapping, const Plan::PlacedDict& sources,
    const Plan::PlacedDict& targets);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_MAPPING_PLACED_MAPPING_H_
