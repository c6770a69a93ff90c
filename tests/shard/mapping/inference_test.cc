// Mappings into the layouts of tensor parallelism.

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/shard/mapping.h"
#include "shardkit/shard/plan.h"
#include "shardkit/shard/spec/attention_split.h"
#include "shardkit/tests/simulation/simulated_ranks.h"
#include "shardkit/tests/support/specs.h"
#include "shardkit/tests/support/status_matchers.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit {
namespace {

// Fuses vectors that rank 0 has, in which entry i of number k is 1000 * k + i.
// Returns this rank's part.
Ints FusedPart(const ProcessGroup& group, const Ints& sizes,
               const MeshShardingSpec& spec) {
  std::vector<std::string> names;
  std::map<std::string, TensorType> types;
  Plan::PlacedDict from;
  std::vector<Tensor> sources;
  for (const int64_t size : sizes) {
    const Tensor part = Iota({size}, 1000 * static_cast<int64_t>(names.size()));
    names.push_back(std::to_string(names.size()));
    types[names.back()] = {DType::kI64, part.shape()};
    from.insert({names.back(),
                 {DType::kI64, Layout::Whole(part.shape(), GlobalRank(0))}});
    if (group.rank().value() == 0) sources.push_back(part);
  }
  const Mapping mapping =
      Mapping::Create({Mapping::Rule(names, {"fused"}).Concat(0)}).value();
  const Mapping::Result fused =
      mapping.Resolve(types).value().results.at("fused");
  const Layout layout =
      fused.WithSections(spec).value().BuildLayout(fused.type.shape).value();
  const Plan plan = Plan::CreateMapped(group, mapping, from,
                                       {{"fused", {DType::kI64, layout}}})
                        .value();
  const Tensor target = Blank(plan.target_types().front());
  EXPECT_OK(plan.Run(sources, {target}));
  if (group.rank().value() > 0) {
    EXPECT_EQ(plan.traffic(group.global_rank())->total_received(),
              target.num_bytes());
  }
  return IntsOf(target);
}

TEST(InferenceLayouts, GroupedHeadsAndTheirScalesOnOneToEightRanks) {
  constexpr int64_t kHeadSize = 4;
  for (int size = 1; size <= 8; ++size) {
    for (const int64_t kv_heads : {1, 3, 9}) {
      const Mesh mesh = OnMesh({size}, {Replicate()}).mesh();
      ASSERT_OK_AND_ASSIGN(const auto split, AttentionSplit::Create(
                                                 mesh, 9, kv_heads, kHeadSize));
      const Shape shape = ShapeOf({(9 + 2 * kv_heads) * kHeadSize});
      ASSERT_OK(Simulate(size, size, [&](const ProcessGroup& group) {
        const AttentionSplit::Heads heads = split.HeadsOf(group.global_rank());
        // A block of 1 is the weight itself.
        for (const int64_t block : {1, 2, 4}) {
          const int64_t each = kHeadSize / block;
          Ints expected;
          for (int64_t i = 0; i < heads.heads * each; ++i)
            expected.push_back(heads.first_head * each + i);
          for (const int64_t base : {1000, 2000}) {
            for (int64_t i = 0; i < heads.kv_heads * each; ++i)
              expected.push_back(base + heads.first_kv_head * each + i);
          }
          EXPECT_EQ(
              FusedPart(group, {9 * each, kv_heads * each, kv_heads * each},
                        BlockScaleSpec(*split.Fused(), shape, {block}).value()),
              expected);
        }
      }));
    }
  }
}

TEST(InferenceLayouts, APlainShardTakesTheSectionsOfConcat) {
  ASSERT_OK(Simulate(2, 1, [&](const ProcessGroup& group) {
    const bool first = group.rank().value() == 0;
    EXPECT_EQ(FusedPart(group, {4, 2}, OnMesh({2}, {Shard(-1)})),
              first ? (Ints{0, 1, 1000}) : (Ints{2, 3, 1001}));
    EXPECT_EQ(FusedPart(group, {4, 2}, OnMesh({2}, {Shard(0, 1, {6})})),
              first ? (Ints{0, 1, 2}) : (Ints{3, 1000, 1001}));
    EXPECT_EQ(FusedPart(group, {4, 2}, OnMesh({1, 2}, {Shard(0), Shard(0)})),
              first ? (Ints{0, 1, 2}) : (Ints{3, 1000, 1001}));
  }));
}

TEST(InferenceLayouts, BlockScales) {
  const auto scales = [](const MeshShardingSpec& spec, const Ints& shape) {
    return BlockScaleSpec(spec, ShapeOf(shape), {128, 128});
  };
  // The last block is short.
  EXPECT_EQ(*scales(OnMesh({2, 2}, {Shard(1, 256), Shard(0, 128, {256, 200})}),
                    {456, 576}),
            OnMesh({2, 2}, {Shard(1, 2), Shard(0, 1, {2, 2})}));
  // Two ranks share each block.
  EXPECT_EQ(*scales(OnMesh({4}, {Shard(0)}), {256, 128}),
            OnMesh({4}, {Shard(0, 1, {}, true)}));
  EXPECT_EQ(*scales(OnMesh({2, 2}, {Shard(0), Shard(0)}), {512, 1}),
            OnMesh({2, 2}, {Shard(0), Shard(0)}));
  EXPECT_THAT(scales(OnMesh({2}, {Shard(0)}), {384, 128}),
              IsInvalid("in units of 128"));
  EXPECT_THAT(scales(OnMesh({2}, {StridedShard(0, 2)}), {512, 128}),
              IsInvalid("cannot follow"));
  EXPECT_THAT(scales(OnMesh({2}, {Partial()}), {384, 128}),
              IsInvalid("addends"));
  EXPECT_THAT(scales(OnMesh({2}, {Shard(0)}), {384}),
              IsInvalid("each dimension"));
}

}  // namespace
}  // namespace shardkit
