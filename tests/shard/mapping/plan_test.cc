// Plans through mappings, on real processes.

#include "shardkit/shard/plan.h"

#include <cstdint>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/collectives/call/communicator.h"
#include "shardkit/shard/internal/binding.h"
#include "shardkit/shard/internal/describe.h"
#include "shardkit/shard/mapping.h"
#include "shardkit/shard/mapping/lowering.h"
#include "shardkit/tensor/copy.h"
#include "shardkit/tests/support/ranks.h"
#include "shardkit/tests/support/reference_casts.h"
#include "shardkit/tests/support/specs.h"
#include "shardkit/tests/support/status_matchers.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit {
namespace {

Mapping OneRule(const Mapping::Rule& rule) {
  return Mapping::Create({rule}).value();
}

Plan::Placed OnRank(int rank, DType dtype, const Ints& shape) {
  return {dtype, Layout::Whole(ShapeOf(shape), GlobalRank(rank))};
}

Plan::Placed Under(const MeshPlacement& placement, int ranks, DType dtype,
                   const Ints& shape) {
  return {dtype,
          OnMesh({ranks}, {placement}).BuildLayout(ShapeOf(shape)).value()};
}

TEST(MappedPlan, TheSmallestDTypeTravelsAndIsRelayed) {
  const Tensor a =
      ReferenceCast(Noise(DType::kF8E4M3, {512, 256}, 1), DType::kF32);
  const Mapping mapping = OneRule(Mapping::Rule({"a"}, {"b"})
                                      .Permute({1, 0})
                                      .Cast(DType::kBF16)
                                      .Cast(DType::kF64));
  const Tensor expected = ReferenceCast(
      ReferenceCast(*a.Transpose(0, 1), DType::kBF16), DType::kF64);
  OnRanks(5, [&](const ProcessGroup& group) {
    ASSERT_OK_AND_ASSIGN(
        const Plan plan,
        Plan::CreateMapped(
            group, mapping, {{"a", OnRank(0, DType::kF32, {512, 256})}},
            {{"b", Under(Replicate(), 5, DType::kF64, {256, 512})}}));
    // On three hosts, rank 0 serves its neighbour and each other host.
    const bool one_host = group.communicator().job_hosts().empty();
    EXPECT_EQ(plan.traffic(GlobalRank(0))->total_sent(),
              512 * 256 * 2 * (one_host ? 1 : 3));
    EXPECT_EQ(plan.traffic(GlobalRank(3))->total_received(), 512 * 256 * 2);
    EXPECT_EQ(plan.traffic(GlobalRank(3))->received.size(), one_host ? 4 : 2);
    const std::vector<Tensor> sources(plan.source_types().size(), a);
    const Tensor b = *Tensor::Empty(DType::kF64, {256, 512});
    const PreparedCall call = plan.Prepare(sources, {b});
    for (int run = 0; run < 2; ++run) {
      ASSERT_OK(FillZero(b));
      ASSERT_OK(call.Run());
      EXPECT_TRUE(BitwiseEqual(b, expected));
    }
  });
}

TEST(MappedPlan, ReducesPartialSourcesAndPadsPartialTargets) {
  const Mapping mapping =
      OneRule(Mapping::Rule({"a", "b"}, {"c", "d"}).Concat(0).Pad(0, 6));
  OnRanks(2, [&](const ProcessGroup& group) {
    const int rank = group.rank().value();
    const Plan::Placed addends = Under(Partial(), 2, DType::kI64, {2});
    ASSERT_OK_AND_ASSIGN(
        const Plan plan,
        Plan::CreateMapped(
            group, mapping, {{"a", addends}, {"b", addends}},
            {{"c", Under(Shard(0), 2, DType::kI64, {6})},
             {"d", Under(Partial(ReduceOp::kProduct), 2, DType::kI64, {6})}}));
    const Tensor c = Iota({3}, 99);
    const Tensor d = Iota({6}, 99);
    ASSERT_OK(plan.Run({Iota({2}, rank), Iota({2}, 10)}, {c, d}));
    EXPECT_EQ(IntsOf(c), rank == 0 ? (Ints{1, 3, 20}) : (Ints{22, 0, 0}));
    EXPECT_EQ(IntsOf(d), rank == 0 ? (Ints{1, 3, 20, 22, 0, 0})
                                   : (Ints{1, 1, 1, 1, 0, 0}));
  });
}

TEST(MappedPlan, PadsPackedElementsAndRunsInPlace) {
  const Mapping mapping = OneRule(Mapping::Rule({"a"}, {"b"}).Pad(1, 8));
  OnRanks(1, [&](const ProcessGroup& group) {
    ASSERT_OK_AND_ASSIGN(
        const Plan plan,
        Plan::CreateMapped(group, mapping,
                           {{"a", OnRank(0, DType::kF4, {2, 4})}},
                           {{"b", OnRank(0, DType::kF4, {2, 8})}}));
    std::string bytes = "abcdefgh";
    const TensorView b = *TensorView::Create(bytes.data(), DType::kF4, {2, 8});
    ASSERT_OK(plan.Run({*b.Narrow(1, 0, 4)}, {b}));
    EXPECT_EQ(bytes, std::string("ab\0\0ef\0\0", 8));
    EXPECT_THAT(plan.Run({*b.Narrow(1, 2, 4)}, {b}), IsInvalid("memory"));
  });
}

TEST(MappedPlan, ErrorsReachEveryRankAndLeaveTheGroupWorking) {
  OnRanks(2, [&](const ProcessGroup& group) {
    const int rank = group.rank().value();
    const Plan::Placed f32 = OnRank(0, DType::kF32, {2, 2});
    const Mapping turned =
        OneRule(Mapping::Rule({"a"}, {"b"}).Permute({rank, 1 - rank}));
    EXPECT_THAT(Plan::CreateMapped(group, turned, {{"a", f32}}, {{"b", f32}}),
                IsInvalid("disagree on the mapping"));

    const Mapping copies =
        OneRule(Mapping::Rule({"a"}, {"b", "c"}).Cast(DType::kF16));
    EXPECT_THAT(
        Plan::CreateMapped(group, copies, {{"a", f32}},
                           {{"b", f32}, {"x", f32}}),
        ::testing::AllOf(
            IsInvalid("\"b\" is F32[2, 2], but the mapping makes it F16[2, 2]"),
            IsInvalid("does not make the target \"x\"")));
    EXPECT_THAT(
        Plan::CreateMapped(group, copies,
                           {{"a", Under(Partial(), 2, DType::kF32, {2, 2})}},
                           {{"b", OnRank(0, DType::kF16, {2, 2})}}),
        IsInvalid("cannot be cast"));
    EXPECT_THAT(Plan::CreateMapped(group, Mapping(), {{"a", f32}},
                                   {{"a", OnRank(2, DType::kF32, {2, 2})}}),
                IsInvalid("tensor 'a'"));
    EXPECT_THAT(Plan::CreateReversed(group, copies, {{"b", f32}, {"c", f32}},
                                     {{"a", f32}}),
                IsInvalid("leave one of them out"));
    EXPECT_THAT(
        Plan::CreateReversed(group, OneRule({{"a"}, {}}), {}, {{"a", f32}}),
        IsInvalid("it drops the target \"a\""));
    EXPECT_OK(Plan::CreateReversed(group, copies, {{"c", f32}}, {{"a", f32}}));
  });
}

TEST(MappedPlan, MovesOnlyWhatLiesInTheWindows) {
  ASSERT_OK_AND_ASSIGN(const internal::LoweredMapping lowered,
                       internal::LowerMapping(
                           OneRule(Mapping::Rule({"a"}, {"b"}).Permute({1, 0})),
                           {{"a", {DType::kI64, ShapeOf({3, 4})}}}));
  OnRanks(2, [&](const ProcessGroup& group) {
    // Rank 0 has row 1 of a, and rank 1 wants rows 2 and 3 of b.
    const internal::MappedMoves moves{
        {{0, "a", DType::kI64,
          internal::LayoutOfWindows(ShapeOf({3, 4}),
                                    {{{{1, 0}, {1, 4}}, GlobalRank(0)}})}},
        {{"b",
          DType::kI64,
          internal::LayoutOfWindows(ShapeOf({4, 3}),
                                    {{{{2, 0}, {2, 3}}, GlobalRank(1)}}),
          lowered.results.at("b").pieces,
          {}}}};
    const bool reads = group.rank().value() == 0;
    const Tensor window = reads ? Iota({1, 4}, 40) : Iota({2, 3});
    const std::vector<ConstTensorView> sources(reads ? 1 : 0, window);
    const std::vector<TensorView> targets(reads ? 0 : 1, window);
    ASSERT_OK(group.communicator().Run(
        "Windows",
        [&](internal::Exchange& exchange) {
          return BindMappedMoves(group.communicator(), moves, sources, targets,
                                 exchange);
        },
        [&](internal::Signature& signature) {
          DescribeMappedMoves(signature, moves);
        }));
    EXPECT_EQ(IntsOf(window),
              reads ? (Ints{40, 41, 42, 43}) : (Ints{0, 42, 2, 3, 43, 5}));
  });
}

}  // namespace
}  // namespace shardkit
