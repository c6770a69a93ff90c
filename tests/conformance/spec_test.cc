// The suites whose answers need no communication.

#include <algorithm>
#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/spec/layout.h"
#include "shardkit/shard/spec/sharding_spec.h"
#include "shardkit/tests/conformance/cases.h"
#include "shardkit/tests/shard/spec/layout_contents.h"
#include "shardkit/tests/support/status_matchers.h"

namespace shardkit::conformance {
namespace {

using ::testing::ElementsAre;
using ::testing::ElementsAreArray;
using ::testing::Optional;

// The cases' name for an error, told from its message. An ambiguous message
// gives several names, and so matches none.
std::string KindOf(const absl::Status& status) {
  if (!absl::IsInvalidArgument(status)) return status.ToString();
  const std::pair<const char*, const char*> kinds[] = {
      {"bad_dim", "no such dimension"},
      {"no_placements", "no placements"},
      {"negative", "negative"},
      {"length_mismatch", "differ in length"},
      {"no_shards", "no shards"},
      {"mixed_ndim", "differ in their number of dimensions"},
      {"overlap", "overlap"},
      {"wrong_ndim", "-dimensional, but the tensor"},
      {"out_of_bounds", "out of bounds"},
      {"gap", "leave a gap"},
  };
  std::string found;
  for (const auto& [kind, phrase] : kinds) {
    if (absl::StrContains(status.message(), phrase)) found += kind;
  }
  return found.empty() ? status.ToString() : found;
}

template <typename Case>
void CheckEachCase(const absl::StatusOr<std::vector<Case>>& cases,
                   void (*check)(const Case&)) {
  ASSERT_OK(cases);
  for (const Case& c : *cases) {
    SCOPED_TRACE(c.id);
    check(c);
  }
  ::testing::Test::RecordProperty("cases", static_cast<int>(cases->size()));
}

absl::StatusOr<ShardedTensorMetadata> Build(const ChunkMetadataCase& c) {
  SHARDKIT_ASSIGN_OR_RETURN(const ChunkShardingSpec spec,
                            ChunkShardingSpec::Parse(c.dim, c.placements));
  SHARDKIT_ASSIGN_OR_RETURN(const Shape shape, Shape::Create(c.shape));
  return spec.BuildMetadata(shape);
}

void CheckChunkMetadata(const ChunkMetadataCase& c) {
  const absl::StatusOr<ShardedTensorMetadata> metadata = Build(c);
  if (!c.ok) {
    EXPECT_EQ(KindOf(metadata.status()), c.error);
    return;
  }
  ASSERT_OK(metadata);
  EXPECT_EQ(metadata->shape.dims(), c.shape);
  ExpectShards(metadata->shards, c.shards);
  ASSERT_OK_AND_ASSIGN(const int dim, metadata->shape.NormalizeDim(c.dim));
  const bool past_end = std::any_of(
      metadata->shards.begin(), metadata->shards.end(),
      [&](const ShardMetadata& s) { return s.offsets()[dim] > c.shape[dim]; });
  EXPECT_EQ(past_end, c.past_end);
  EXPECT_OK(metadata->Validate());
}

TEST(Conformance, ChunkMetadata) {
  CheckEachCase(ReadChunkMetadata(), CheckChunkMetadata);
}

void CheckPlacement(const PlacementCase& c) {
  SCOPED_TRACE(c.input);
  const absl::StatusOr<Placement> placement = Placement::Parse(c.input);
  if (!c.ok) {
    EXPECT_THAT(placement, IsInvalid("placement"));
    return;
  }
  ASSERT_OK(placement);
  EXPECT_EQ(placement->worker(), c.worker);
  EXPECT_EQ(placement->rank().value_or(GlobalRank(-1)).value(), c.rank);
  EXPECT_EQ(placement->device().type(), c.device_type);
  EXPECT_EQ(placement->device().index(), c.device_index);
  EXPECT_EQ(placement->ToString(), c.canonical);
}

TEST(Conformance, Placements) {
  CheckEachCase(ReadPlacements(), CheckPlacement);
}

absl::StatusOr<ShardedTensorMetadata> Build(const EnumerableCase& c) {
  std::vector<ShardMetadata> shards;
  for (const ShardRecord& record : c.shards) {
    SHARDKIT_ASSIGN_OR_RETURN(const Placement placement,
                              Placement::Parse(record.placement));
    SHARDKIT_ASSIGN_OR_RETURN(
        const ShardMetadata shard,
        ShardMetadata::Create(record.offsets, record.sizes, placement));
    shards.push_back(shard);
  }
  SHARDKIT_ASSIGN_OR_RETURN(const EnumerableShardingSpec spec,
                            EnumerableShardingSpec::Create(shards));
  SHARDKIT_ASSIGN_OR_RETURN(const Shape shape, Shape::Create(c.shape));
  return spec.BuildMetadata(shape);
}

void CheckEnumerable(const EnumerableCase& c) {
  const absl::StatusOr<ShardedTensorMetadata> metadata = Build(c);
  if (!c.ok) {
    EXPECT_EQ(KindOf(metadata.status()), c.error);
    return;
  }
  ASSERT_OK(metadata);
  EXPECT_EQ(metadata->shape.dims(), c.shape);
  ExpectShards(metadata->shards, c.shards);
  ASSERT_OK_AND_ASSIGN(const ShardingSpec spec, InferShardingSpec(*metadata));
  ExpectSpec(spec, c.inferred);
}

TEST(Conformance, Enumerable) {
  CheckEachCase(ReadEnumerable(), CheckEnumerable);
}

void CheckMeshSpec(const DTensorLayoutCase& c) {
  ASSERT_OK_AND_ASSIGN(const MeshShardingSpec spec, c.Spec());
  ASSERT_OK_AND_ASSIGN(const Shape shape, Shape::Create(c.shape));
  ASSERT_OK_AND_ASSIGN(const Layout layout, spec.BuildLayout(shape));
  ExpectWellFormed(layout);
  for (size_t i = 0; i < c.ranks.size(); ++i) {
    const GlobalRank rank(static_cast<int>(i));
    SCOPED_TRACE(rank);
    const DTensorLayoutCase::Rank& expected = c.ranks[i];
    EXPECT_THAT(spec.mesh().CoordinateOf(rank),
                Optional(ElementsAreArray(expected.coordinate)));
    ASSERT_OK_AND_ASSIGN(const Dims offsets, spec.LocalOffsets(shape, rank));
    EXPECT_THAT(offsets, ElementsAreArray(expected.offset));
    ASSERT_OK_AND_ASSIGN(const Shape local, spec.LocalShape(shape, rank));
    EXPECT_EQ(local.dims(), expected.local.shape);
    EXPECT_THAT(layout.LocalShapes(rank), ElementsAre(local));
    EXPECT_THAT(LocalContents(layout, rank),
                ElementsAre(expected.local.values));
  }
}

TEST(Conformance, MeshSpec) {
  CheckEachCase(ReadDTensorLayout(), CheckMeshSpec);
}

}  // namespace
}  // namespace shardkit::conformance
