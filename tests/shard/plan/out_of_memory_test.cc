// Fails each allocation in turn in every function of shard/spec and shard/plan
// that returns a status, with good arguments and with bad ones.

#include <cstdint>
#include <new>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/shard/plan/traffic.h"
#include "shardkit/shard/spec/attention_split.h"
#include "shardkit/shard/spec/sharding_spec.h"
#include "shardkit/tests/support/allocations.h"
#include "shardkit/tests/support/specs.h"
#include "shardkit/tests/support/status_matchers.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit {
namespace {

using Names = std::vector<std::string>;

// `call` gets its own copies of `arguments`, made before any allocation fails.
// A refusal may keep its code and lose part of its message, but a call that
// would succeed must report the lack of memory.
template <typename Call, typename... Arguments>
void FailEachAllocation(Call call, const Arguments&... arguments) {
  const absl::Status usual = StatusOf(call(Arguments(arguments)...));
  int failures = 0;
  for (int64_t index = 0;; ++index) {
    std::tuple<Arguments...> copies(arguments...);
    absl::Status status;
    const bool struck = FailAllocation(
        index, [&] { status = StatusOf(std::apply(call, std::move(copies))); });
    if (!struck) {
      EXPECT_EQ(status, usual);
      break;
    }
    if (absl::IsResourceExhausted(status)) {
      ++failures;
    } else {
      ASSERT_TRUE(!usual.ok() && status.code() == usual.code())
          << "allocation " << index << ": " << status;
    }
  }
  EXPECT_GT(failures, 0);
}

#define EXPECT_SURVIVES(function, ...)                                      \
  do {                                                                      \
    SCOPED_TRACE(#function);                                                \
    FailEachAllocation(                                                     \
        [&](auto&&... arguments) {                                          \
          return function(std::forward<decltype(arguments)>(arguments)...); \
        },                                                                  \
        __VA_ARGS__);                                                       \
  } while (false)

// More dimensions than fit in a Dims without the heap.
Shape Deep() { return ShapeOf({40, 6, 1, 2, 3}); }

TEST(OutOfMemory, InPlacementsAndMetadata) {
  EXPECT_SURVIVES(Placement::Parse, std::string("a-worker-with-a-long-name"));
  EXPECT_SURVIVES(Placement::Parse, std::string("rank:x/cpu"));
  const Placement first(GlobalRank(0));
  EXPECT_SURVIVES(ShardMetadata::Create, Ints(5, 0), Ints(5, 2), first);
  EXPECT_SURVIVES(ShardMetadata::Create, Ints(5, 0), Ints(4, 2), first);

  const auto validate = [](const auto& metadata) {
    return metadata.Validate();
  };
  ShardedTensorMetadata metadata =
      BuildMetadata(Chunks(0, FirstRanks(3)), Deep()).value();
  for (const bool valid : {true, false}) {
    if (!valid) metadata.shards.pop_back();
    EXPECT_SURVIVES(validate, metadata);
    EXPECT_SURVIVES(EnumerableShardingSpec::FromMetadata, metadata);
    EXPECT_SURVIVES(InferShardingSpec, metadata);
    EXPECT_SURVIVES(Layout::FromMetadata, metadata);
    EXPECT_SURVIVES(EnumerableShardingSpec::Create, metadata.shards);
    const auto listed = EnumerableShardingSpec::Create(metadata.shards).value();
    EXPECT_SURVIVES(listed.BuildMetadata, Deep());
  }
}

TEST(OutOfMemory, InChunkSpecs) {
  const std::vector<GlobalRank> ranks = {GlobalRank(1), GlobalRank(0)};
  const std::vector<Placement> placements(ranks.begin(), ranks.end());
  const Names names = {"a", "b", "c", "d", "e"};
  EXPECT_SURVIVES(ChunkShardingSpec::Create, 0, std::vector<Placement>());
  EXPECT_SURVIVES(ChunkShardingSpec::Create, std::string(), placements);
  EXPECT_SURVIVES(ChunkShardingSpec::Parse, 0, Names{"rank:0", "rank:1/cuda"});
  EXPECT_SURVIVES(ChunkShardingSpec::OverRanks, 0, ranks);

  const auto named = ChunkShardingSpec::Create("b", placements).value();
  EXPECT_SURVIVES(named.WithUnit, 2);
  EXPECT_SURVIVES(named.Resolve, names);
  EXPECT_SURVIVES(named.BuildMetadata, Deep());
  EXPECT_SURVIVES(BuildMetadata, ShardingSpec(named), Deep(),
                  TensorProperties(), names);
  EXPECT_SURVIVES(BuildMetadata, ShardingSpec(named), Deep(),
                  TensorProperties(), Names{"b"});
}

TEST(OutOfMemory, InMeshes) {
  EXPECT_SURVIVES(Mesh::Create, Ints{2, 3}, Names{"a", "b"});
  EXPECT_SURVIVES(Mesh::Create, Ints{2, 0});
  const Mesh mesh = Mesh::Create({2, 3}, {"a", "b"}).value();
  EXPECT_SURVIVES(mesh.DimOf, std::string("c"));
  EXPECT_SURVIVES(mesh.Slice, Names{"b"}, GlobalRank(4));
  EXPECT_SURVIVES(mesh.Line, 0, GlobalRank(4));
  EXPECT_SURVIVES(mesh.Line, 0, GlobalRank(9));
  EXPECT_SURVIVES(mesh.Flatten, std::string());
}

TEST(OutOfMemory, InMeshSpecsAndLayouts) {
  // Large enough for its layouts to be shared.
  const Mesh mesh = Mesh::Create({2, 2, 8}).value();
  const std::vector<MeshPlacement> placements = {Partial(), StridedShard(1, 2),
                                                 Shard(0, 2, {30, 10}, true)};
  EXPECT_SURVIVES(MeshShardingSpec::Create, mesh, placements);
  const auto spec = MeshShardingSpec::Create(mesh, placements).value();
  for (const Shape& shape : {Deep(), ShapeOf({7, 7})}) {
    EXPECT_SURVIVES(spec.Normalize, shape);
    EXPECT_SURVIVES(spec.LocalShape, shape, GlobalRank(3));
    EXPECT_SURVIVES(spec.LocalOffsets, shape, GlobalRank(3));
    EXPECT_SURVIVES(spec.BuildLayout, shape);
  }
  EXPECT_SURVIVES(Layout::Replicated, Deep(), mesh.ranks());
}

TEST(OutOfMemory, InAttentionSplit) {
  const Mesh mesh = Mesh::Create({4}).value();
  EXPECT_SURVIVES(AttentionSplit::Create, mesh, 9, 2, 8);
  const auto split = AttentionSplit::Create(mesh, 9, 3, 8).value();
  EXPECT_SURVIVES(split.Query, 0);
  EXPECT_SURVIVES(split.KeyValue, 0);
  EXPECT_SURVIVES(split.Fused, 0);
  EXPECT_SURVIVES(split.Output, 1);
}

TEST(OutOfMemory, InTraffic) {
  const auto on = [](const MeshPlacement& placement) {
    return OnMesh({2}, {placement}).BuildLayout(Deep()).value();
  };
  const std::vector<Move> moves = {
      {"copied", DType::kF32, on(StridedShard(0, 20)), on(Shard(1))},
      {"reduced", DType::kF32, on(Partial()), on(Replicate())}};
  EXPECT_SURVIVES(TrafficOf, moves, GlobalRank(1));
}

// Ranks compare these texts, so one that was cut short would mislead them.
TEST(OutOfMemory, NeverShortensText) {
  const auto mesh = OnMesh({2, 2}, {Shard(0, 1, {{30, 2}, 10}), Partial()},
                           {300'000, 200'000, 100'000, 0});
  const ShardingSpec chunks = Chunks(0, FirstRanks(9));
  const ShardedTensorMetadata metadata = BuildMetadata(chunks, Deep()).value();
  const auto text = [&] {
    return mesh.ToString() + ToString(chunks) + metadata.ToString();
  };
  const auto throws = [&] {
    try {
      text();
      return false;
    } catch (const std::bad_alloc&) {
      return true;
    }
  };
  int64_t index = 0;
  for (bool threw = false; FailAllocation(index, [&] { threw = throws(); });
       ++index) {
    ASSERT_TRUE(threw) << "allocation " << index;
  }
  EXPECT_GT(index, 0);
}

}  // namespace
}  // namespace shardkit
