#include "shardkit/shard/spec/sharding_spec.h"

#include <algorithm>
#include <cstddef>
#include <optional>
#include <ostream>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/str_join.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"

namespace shardkit {
namespace {

// The first dimension in which some shard does not start at 0.
std::optional<int> FirstSplitDim(const ShardedTensorMetadata& metadata) {
  for (int dim = 0; dim < metadata.shape.ndim(); ++dim) {
    for (const ShardMetadata& shard : metadata.shards) {
      if (shard.offsets()[dim] != 0) return dim;
    }
  }
  return std::nullopt;
}

// The chunk spec that builds exactly these valid shards, in any order, if one
// does.
absl::StatusOr<std::optional<ChunkShardingSpec>> AsChunks(
    const ShardedTensorMetadata& metadata, int dim) {
  std::vector<const ShardMetadata*> sorted;
  sorted.reserve(metadata.shards.size());
  for (const ShardMetadata& shard : metadata.shards) sorted.push_back(&shard);
  std::sort(sorted.begin(), sorted.end(),
            [dim](const ShardMetadata* a, const ShardMetadata* b) {
              return a->offsets()[dim] < b->offsets()[dim];
            });

  std::vector<Placement> placements;
  placements.reserve(sorted.size());
  for (const ShardMetadata* shard : sorted) {
    placements.push_back(shard->placement());
  }
  SHARDKIT_ASSIGN_OR_RETURN(
      ChunkShardingSpec spec,
      ChunkShardingSpec::Create(dim, std::move(placements)));
  SHARDKIT_ASSIGN_OR_RETURN(const ShardedTensorMetadata chunks,
                            spec.BuildMetadata(metadata.shape));
  for (size_t i = 0; i < sorted.size(); ++i) {
    if (chunks.shards[i] != *sorted[i]) return std::nullopt;
  }
  return std::optional(std::move(spec));
}

}  // namespace

absl::StatusOr<ShardedTensorMetadata> BuildMetadata(
    const ShardingSpec& spec, const Shape& shape, TensorProperties properties,
    absl::Span<const std::string> dim_names) {
  return internal::CatchExceptions(
      [&]() -> absl::StatusOr<ShardedTensorMetadata> {
        if (!dim_names.empty()) {
          if (dim_names.size() != shape.dims().size()) {
            return internal::Invalid(
                "BuildMetadata: the names [", absl::StrJoin(dim_names, ", "),
                "] do not fit a tensor of shape ", shape.ToString(),
                "; expected one name per dimension");
          }
          if (const auto* chunk = std::get_if<ChunkShardingSpec>(&spec)) {
            SHARDKIT_ASSIGN_OR_RETURN(const ChunkShardingSpec resolved,
                                      chunk->Resolve(dim_names));
            return resolved.BuildMetadata(shape, properties);
          }
        }
        return std::visit(
            [&](const auto& s) { return s.BuildMetadata(shape, properties); },
            spec);
      });
}

absl::StatusOr<ShardingSpec> InferShardingSpec(
    const ShardedTensorMetadata& metadata) {
  return internal::CatchExceptions([&]() -> absl::StatusOr<ShardingSpec> {
    SHARDKIT_ASSIGN_OR_RETURN(EnumerableShardingSpec enumerable,
                              EnumerableShardingSpec::FromMetadata(metadata));
    if (const std::optional<int> dim = FirstSplitDim(metadata)) {
      SHARDKIT_ASSIGN_OR_RETURN(auto chunk, AsChunks(metadata, *dim));
      if (chunk) return ShardingSpec(*std::move(chunk));
    }
    return ShardingSpec(std::move(enumerable));
  });
}

std::string ToString(const ShardingSpec& spec) {
  return std::visit([](const auto& s) { return s.ToString(); }, spec);
}

std::ostream& operator<<(std::ostream& out, const ShardingSpec& spec) {
  return out << ToString(spec);
}

}  // namespace shardkit
