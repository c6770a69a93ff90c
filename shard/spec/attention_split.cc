#include "shardkit/shard/spec/attention_split.h"

#include <cstdint>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/shard/spec/selection.h"

namespace shardkit {

absl::StatusOr<AttentionSplit> AttentionSplit::Create(const Mesh& mesh,
                                                      int64_t heads,
                                                      int64_t kv_heads,
                                                      int64_t head_size,
                                                      int mesh_dim) {
  return internal::CatchExceptions([&]() -> absl::StatusOr<AttentionSplit> {
    const auto refuse = [&](const auto&... cause) {
      return internal::Invalid("AttentionSplit of ", heads, " heads and ",
                               kv_heads, " KV heads of size ", head_size, ": ",
                               cause...);
    };
    if (heads < 1 || kv_heads < 1 || head_size < 1) {
      return refuse("each number must be at least 1");
    }
    if (heads % kv_heads != 0) {
      return refuse("the heads must be a multiple of the KV heads");
    }
    if (heads > std::numeric_limits<int64_t>::max() / 3 / head_size) {
      return refuse("the size of a fused weight could overflow 64 bits");
    }
    if (mesh_dim < -mesh.ndim() || mesh_dim >= mesh.ndim()) {
      return refuse("a mesh of shape ", DimsToString(mesh.shape()),
                    " has no dimension ", mesh_dim);
    }
    const int along = mesh_dim < 0 ? mesh_dim + mesh.ndim() : mesh_dim;
    if (mesh.shape()[along] > heads) {
      return refuse("some of the ", mesh.shape()[along],
                    " ranks would have no head; use at most ", heads,
                    " along this dimension of the mesh");
    }
    // One unit of queries is all the heads that use one KV head. Both sections
    // then have `kv_heads` units, and so are dealt to the ranks alike.
    const Section queries(heads * head_size, heads / kv_heads * head_size,
                          /*subunit=*/head_size);
    const Section keys(kv_heads * head_size, head_size);
    return AttentionSplit(mesh, along, queries, keys);
  });
}

Shard AttentionSplit::ShardOf(int dim, std::vector<Section> sections) const {
  const bool copies = mesh_.shape()[mesh_dim_] > keys_.size / keys_.unit;
  return Shard(dim, /*unit=*/1, std::move(sections), /*replicate_units=*/copies,
               /*balanced=*/true);
}

AttentionSplit::Heads AttentionSplit::HeadsOf(GlobalRank rank) const {
  const std::optional<Dims> coordinate = mesh_.CoordinateOf(rank);
  if (!coordinate) return {};
  const auto rows_of = [&](const Section& section) {
    return internal::SplitSection(section, ShardOf(0, {}),
                                  mesh_.shape()[mesh_dim_],
                                  (*coordinate)[mesh_dim_]);
  };
  const internal::Interval queries = rows_of(queries_);
  const internal::Interval keys = rows_of(keys_);
  const int64_t head_size = keys_.unit;
  return {queries.offset / head_size, queries.size / head_size,
          keys.offset / head_size, keys.size / head_size};
}

absl::StatusOr<MeshShardingSpec> AttentionSplit::SpecOf(
    int dim, absl::Span<const Section> sections) const {
  return internal::CatchExceptions([&] {
    std::vector<MeshPlacement> placements(mesh_.ndim(), Replicate());
    placements[mesh_dim_] = ShardOf(dim, {sections.begin(), sections.end()});
    return MeshShardingSpec::Create(mesh_, std::move(placements));
  });
}

absl::StatusOr<MeshShardingSpec> AttentionSplit::Query(int dim) const {
  return SpecOf(dim, {queries_});
}

absl::StatusOr<MeshShardingSpec> AttentionSplit::KeyValue(int dim) const {
  return SpecOf(dim, {keys_});
}

absl::StatusOr<MeshShardingSpec> AttentionSplit::Fused(int dim) const {
  return SpecOf(dim, {queries_, keys_, keys_});
}

}  // namespace shardkit
