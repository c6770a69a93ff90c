#include "shardkit/shard/mapping/placed_mapping.h"

#include <algorithm>
#include <utility>

#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/mapping/error_list.h"

namespace shardkit::internal {
namespace {

TensorTypes TypesOfPlaced(const Plan::PlacedDict& tensors) {
  TensorTypes types;
  for (const auto& [name, placed] : tensors) {
    types.emplace_hint(types.end(), name,
                       TensorType{placed.dtype, placed.layout.shape()});
  }
  return types;
}

absl::StatusOr<std::unique_ptr<PlacedMapping>> Place(
    absl::StatusOr<LoweredMapping> given, const Plan::PlacedDict& sources,
    const Plan::PlacedDict& targets) {
  auto placed = std::make_unique<PlacedMapping>();
  SHARDKIT_ASSIGN_OR_RETURN(placed->lowered, std::move(given));
  const LoweredMapping& lowered = placed->lowered;
  for (const auto& [name, source] : sources) {
    const int id = static_cast<int>(placed->moves.sources.size());
    placed->moves.sources.push_back(
        {id, lowered.sources[id].name, source.dtype, source.layout});
  }
  MappingErrors errors;
  for (const auto& [name, target] : targets) {
    const auto found = lowered.results.find(name);
    if (found == lowered.results.end()) {
      const bool dropped = std::binary_search(lowered.dropped.begin(),
                                              lowered.dropped.end(), name);
      errors.Add(MappingErrors::kNoRule,
                 dropped ? "it drops" : "it does not make", " the target ",
                 Quote(name));
      continue;
    }
    const LoweredTensor& result = found->second;
    const TensorType type{target.dtype, target.layout.shape()};
    if (type != result.type) {
      errors.Add(result.rule, "the target ", Quote(name), " is ",
                 type.ToString(), ", but the mapping makes it ",
                 result.type.ToString());
    }
    for (const LoweredTensor::Copy& copy : result.copies) {
      errors.Add(result.rule, Quote(result.sources.front()), " and ",
                 Quote(copy.sources.front()), " are both copies of ",
                 Quote(name),
                 ", which a plan cannot compare; leave one of them out");
    }
    placed->moves.targets.push_back({found->first, target.dtype, target.layout,
                                     result.pieces, result.padding});
  }
  SHARDKIT_RETURN_IF_ERROR(errors.ToStatus());
  return placed;
}

}  // namespace

absl::StatusOr<std::unique_ptr<PlacedMapping>> PlaceForwards(
    const Mapping& mapping, const Plan::PlacedDict& sources,
    const Plan::PlacedDict& targets) {
  return Place(LowerMapping(mapping, TypesOfPlaced(sources)), sources, targets);
}

absl::StatusOr<std::unique_ptr<PlacedMapping>> PlaceBackwards(
    const Mapping& mapping, const Plan::PlacedDict& sources,
    const Plan::PlacedDict& targets) {
  return Place(
      LowerReversed(mapping, TypesOfPlaced(targets), TypesOfPlaced(sources)),
      sources, targets);
}

}  // namespace shardkit::internal
