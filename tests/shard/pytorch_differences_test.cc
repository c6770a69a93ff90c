// Inputs on which PyTorch 2.14 gives wrong data, raises or blocks. The numbers
// are those of the list in docs/pytorch.md.

#include <cmath>
#include <complex>
#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/shard/distribute.h"
#include "shardkit/shard/fsdp.h"
#include "shardkit/shard/sharding.h"
#include "shardkit/tests/shard/locals.h"
#include "shardkit/tests/support/ranks.h"
#include "shardkit/tests/support/specs.h"
#include "shardkit/tests/support/status_matchers.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit {
namespace {

using ::testing::ElementsAre;
using Group = const ProcessGroup&;

ShardedTensor Split(Group group, const Tensor& tensor,
                    const ShardingSpec& spec) {
  return ShardTensor(group, tensor, spec).value();
}

DTensor Distributed(Group group, const Tensor& tensor,
                    const MeshShardingSpec& spec) {
  return DistributeTensor(group, tensor, spec).value();
}

// Collective: gathers on each rank in turn.
void ExpectGathers(Group group, const DistributedTensor& tensor,
                   const Tensor& expected) {
  for (int root = 0; root < group.size(); ++root) {
    const auto whole = Gather(group, tensor, GroupRank(root)).value();
    ASSERT_EQ(whole.has_value(), group.rank().value() == root);
    EXPECT_TRUE(SameBits(whole.value_or(expected), expected));
  }
}

Tensor ChannelsLast() {
  return Iota({3, 2, 2, 3}).Permute({0, 3, 1, 2}).value();
}

TEST(Item01, ShardingWorksOnTheJobsOwnGroup) {
  OnGroupsOf({1, 2}, [](Group world) {
    ExpectGathers(world,
                  Split(world, Iota({4}), Chunks(0, FirstRanks(world.size()))),
                  Iota({4}));
  });
}

TEST(Item02, ShardingAStridedTensorKeepsTheShortPieceInOrder) {
  OnGroupsOf({2}, [](Group group) {
    const Tensor turned = Iota({2, 5}).Transpose(0, 1).value();
    ExpectHeld(group, Split(group, turned, Chunks(0, {0, 1})),
               {{0, 5, 1, 6, 2, 7}, {3, 8, 4, 9}});
    const ShardedTensor image = Split(group, ChannelsLast(), Chunks(1, {0, 1}));
    EXPECT_TRUE(SameBits(image.local_tensors()[0],
                         ChannelsLast().Chunk(1, 2)->at(group.rank().value())));
  });
}

TEST(Item03, AnEmptyShardPastTheEndMakesARoundTrip) {
  OnGroupsOf({4}, [](Group group) {
    for (const int rows : {5, 2}) {
      const auto tensor = Split(group, Iota({rows}), Chunks(0, {0, 1, 2, 3}));
      ExpectHeld(group, tensor,
                 rows == 5 ? std::vector<Ints>{{0, 1}, {2, 3}, {4}, {}}
                           : std::vector<Ints>{{0}, {1}, {}, {}});
      EXPECT_GT(tensor.metadata().shards[3].offsets()[0], rows);
      const auto again = ShardedTensor::FromLocalShards(
                             group, tensor.local_shards(), tensor.shape())
                             .value();
      EXPECT_EQ(again.metadata(), tensor.metadata());
      ExpectGathers(group, again, Iota({rows}));
    }
  });
}

TEST(Item04, ARankMayGetSeveralChunksOrNone) {
  OnGroupsOf({3}, [](Group group) {
    const auto tensor = Split(group, Iota({6}), Chunks(0, {2, 1, 2}));
    EXPECT_EQ(static_cast<int>(tensor.local_shards().size()),
              group.rank().value());
    ExpectHeld(group, tensor, {{}, {2, 3}, {0, 1, 4, 5}});
    ExpectGathers(group, tensor, Iota({6}));
  });
}

ShardingSpec ThreeBoxes() {
  return Listed({ShardAt({1, 1}, {1, 2}, 0), ShardAt({0, 0}, {2, 1}, 1),
                 ShardAt({0, 1}, {1, 2}, 0)});
}

TEST(Item05, AnEnumerableSpecShards) {
  OnGroupsOf({2}, [](Group group) {
    ExpectHeld(group, Split(group, Iota({2, 3}), ThreeBoxes()),
               {{4, 5, 1, 2}, {0, 3}});
  });
}

TEST(Item06, GatherKeepsEveryBit) {
  OnGroupsOf({2}, [](Group group) {
    using Complex = std::complex<float>;
    for (const Tensor& tensor :
         {Iota({2}, 16777217), *Tensor::FromValues<double>({2}, {0.1, 1e300}),
          *Tensor::FromValues<Complex>({2}, {Complex(1, 2), Complex(3, 4)})}) {
      ExpectGathers(group, Split(group, tensor, Chunks(0, {0, 1})), tensor);
    }
  });
}

TEST(Item07, GatherAndReshardWorkOnSubgroups) {
  OnGroupsOf({3}, [](Group world) {
    for (const int first : {1, 0}) {
      const auto group = world.Subgroup(Ranks({first, 2})).value();
      if (!group) continue;
      const auto rows = Split(*group, Iota({2, 2}), Chunks(0, {first, 2}));
      ExpectGathers(*group, rows, Iota({2, 2}));
      ExpectHeld(*group, Reshard(*group, rows, Chunks(1, {first, 2})).value(),
                 {{0, 2}, {0, 2}, {1, 3}});
    }
  });
}

TEST(Item08, GatherReturnsAScalar) {
  OnGroupsOf({2}, [](Group group) {
    const Tensor scalar = Iota({}, 7);
    ExpectGathers(group, Split(group, scalar, Listed({ShardAt({}, {}, 1)})),
                  scalar);
  });
}

TEST(Item09, ReshardTakesAnySpec) {
  OnGroupsOf({2}, [](Group group) {
    const auto to = [&](const ShardedTensor& tensor, const ShardingSpec& spec) {
      return Reshard(group, tensor, spec).value();
    };
    const std::vector<Ints> expected = {{0, 1, 3, 4, 6, 7, 9, 10, 12, 13},
                                        {2, 5, 8, 11, 14}};
    const auto columns =
        to(Split(group, Iota({5, 3}), Chunks(0, {0, 1})), Chunks(1, {0, 1}));
    ExpectHeld(group, columns, expected);
    ExpectHeld(group, to(columns, Chunks(-1, {0, 1})), expected);
    ExpectHeld(group, to(columns, Chunks(0, {1})), {{}, IntsOf(Iota({15}))});
    const auto boxes =
        to(Split(group, Iota({2, 3}), Chunks(0, {1})), ThreeBoxes());
    ExpectHeld(group, boxes, {{4, 5, 1, 2}, {0, 3}});
    ExpectHeld(group, to(boxes, Chunks(0, {0, 1})), {{0, 1, 2}, {3, 4, 5}});
  });
}

TEST(Item10, ReshardRotatesPlacements) {
  OnGroupsOf({3}, [](Group group) {
    const auto tensor = Split(group, Iota({6}), Chunks(0, {0, 1, 2}));
    ExpectHeld(group, Reshard(group, tensor, Chunks(0, {1, 2, 0})).value(),
               {{4, 5}, {0, 1}, {2, 3}});
  });
}

TEST(Item11, EveryDTypeMoves) {
  OnGroupsOf({2}, [](Group group) {
    for (const DType dtype : AllDTypes()) {
      const Tensor whole = Noise(dtype, {5, 8}, 1);
      const auto rows = Split(group, whole, Chunks(0, {0, 1}));
      ExpectGathers(group, Reshard(group, rows, Chunks(1, {1, 0})).value(),
                    whole);
      const auto mesh = Distributed(group, whole, OnMesh({2}, {Shard(1)}));
      ExpectWhole(group,
                  Redistribute(group, mesh, OnMesh({2}, {Shard(0)})).value(),
                  whole);
    }
  });
}

TEST(Item12, EmptyShardsOverlapNothing) {
  OnGroupsOf({2}, [](Group group) {
    const auto tensor =
        Split(group, Iota({4}),
              Listed({ShardAt({0}, {4}, 0), ShardAt({2}, {0}, 1),
                      ShardAt({2}, {0}, 1)}));
    const auto again = ShardedTensor::FromLocalShards(
                           group, tensor.local_shards(), tensor.shape())
                           .value();
    ExpectGathers(group, again, Iota({4}));
  });
}

TEST(Item13, InferenceKeepsTheGivenEmptyShards) {
  OnGroupsOf({2}, [](Group group) {
    const std::vector<ShardMetadata> shards = {ShardAt({0, 0}, {2, 0}, 0),
                                               ShardAt({2, 0}, {2, 0}, 1)};
    const auto tensor =
        ShardedTensor::FromLocalShards(
            group, {{Iota({2, 0}), shards[group.rank().value()]}},
            ShapeOf({6, 0}))
            .value();
    EXPECT_EQ(tensor.spec(), Listed(shards));
  });
}

TEST(Item14, DeviceIndicesAndRanksNeverWrap) {
  for (const int index : {128, 255, 256}) {
    EXPECT_EQ(
        Placement::Parse(absl::StrCat("rank:0/cuda:", index))->device().index(),
        index);
  }
  EXPECT_THAT(Placement::Parse("rank:18446744073709551616"),
              IsInvalid("not a number"));
  EXPECT_THAT(Placement::Parse("rank:\xd9\xa3"), IsInvalid("not a number"));
}

TEST(Item15, FsdpChunksOfAStridedTensorAreContiguousCopies) {
  OnGroupsOf({2}, [](Group group) {
    for (const Tensor& whole :
         {*Iota({2, 5}).Transpose(0, 1), ChannelsLast()}) {
      const auto tensor = CreateChunkShardedTensor(group, whole).value();
      const Tensor piece = whole.Chunk(0, 2)->at(group.rank().value());
      EXPECT_TRUE(SameBits(tensor.local_tensors()[0], piece));
      EXPECT_TRUE(tensor.local_tensors()[0].is_contiguous());
      EXPECT_NE(tensor.local_tensors()[0].data(), piece.data());
      EXPECT_FALSE(tensor.properties().requires_grad);
    }
  });
}

TEST(Item16, AnFsdpShardHasItsEntryOfTheGlobalMetadata) {
  OnGroupsOf({3}, [](Group world) {
    const auto group = world.Subgroup(Ranks({1, 2})).value();
    if (!group) return;
    const auto tensor =
        CreateChunkShardedTensor(*group, Iota({4}), {"cuda", 2}).value();
    const ShardMetadata& own = tensor.local_shards()[0].metadata;
    EXPECT_EQ(own, tensor.metadata().shards[group->rank().value()]);
    EXPECT_EQ(own.placement().ToString(),
              world.rank() == GroupRank(1) ? "rank:1/cuda:1" : "rank:2/cuda:0");
    ExpectGathers(*group, tensor, Iota({4}));
  });
}

TEST(Item17, CollectivesFollowCoordinatesOnADescendingMesh) {
  OnGroupsOf({2}, [](Group group) {
    const auto mesh = DeviceMesh::Create(group, {2}, {}, Ranks({1, 0})).value();
    const DTensor tensor = CreateChunkDTensor(mesh, Iota({4})).value();
    ExpectHeld(group, tensor, {{2, 3}, {0, 1}});
    EXPECT_TRUE(SameBits(AllGatherDTensor(mesh, tensor).value(), Iota({4})));
    ExpectHeld(group, Distributed(group, Iota({4}), tensor.spec()),
               {{2, 3}, {0, 1}});
  });
}

TEST(Item18, AnUnevenStridedShardComesFromASourceRank) {
  OnGroupsOf({2}, [](Group group) {
    ExpectHeld(group,
               Distributed(group, Iota({7}), OnMesh({2}, {StridedShard(0, 2)})),
               {{0, 1, 4, 5}, {2, 3, 6}});
  });
}

TEST(Item19, AllGatherDTensorKeepsAnEarlierStridedShard) {
  OnGroupsOf({4}, [](Group group) {
    const auto mesh = DeviceMesh::Create(group, {2, 2}).value();
    const auto gathered = [&](int size) {
      const DTensor tensor = Distributed(
          group, Iota({size}), *mesh.Spec({StridedShard(0, 2), Shard(0)}));
      return IntsOf(AllGatherDTensor(mesh, tensor).value());
    };
    const bool top = group.rank().value() < 2;
    EXPECT_EQ(gathered(5), top ? Ints({0, 1, 3}) : Ints({2, 4}));
    EXPECT_EQ(gathered(6), top ? Ints({0, 1, 3, 4}) : Ints({2, 5}));
    EXPECT_EQ(gathered(8), top ? Ints({0, 1, 4, 5}) : Ints({2, 3, 6, 7}));
  });
}

TEST(Item20, AnySplitFactorGivesTheTensorBack) {
  OnGroupsOf({4}, [](Group group) {
    for (const int size : {5, 12}) {
      const DTensor tensor = Distributed(
          group, Iota({size}), OnMesh({2, 2}, {StridedShard(0, 3), Shard(0)}));
      ExpectWhole(group, tensor, Iota({size}));
      const auto flat = Redistribute(group, tensor, OnMesh({4}, {Shard(0)}));
      EXPECT_TRUE(SameBits(flat.value().local(),
                           Iota({size}).Chunk(0, 4)->at(group.rank().value())));
    }
  });
}

TEST(Item21, IntegersStayExactUnderPartialSum) {
  OnGroupsOf({2}, [](Group group) {
    const Tensor whole = Iota({1}, 16777217);
    const DTensor tensor = Distributed(group, whole, OnMesh({2}, {Partial()}));
    ExpectHeld(group, tensor, {{16777217}, {0}});
    ExpectWhole(group, tensor, whole);
  });
}

TEST(Item22, PartialMaxKeepsNanAndPartialSumKeepsBools) {
  OnGroupsOf({3}, [](Group group) {
    const auto reduced = [&](const Tensor& local, ReduceOp op) {
      const auto tensor =
          DTensor::FromLocal(group, local, OnMesh({3}, {Partial(op)}));
      return AllGather(group, tensor.value()).value();
    };
    std::vector<float> values(40, 1);
    for (int i = group.rank().value(); i < 39; i += 3) {
      values[i] = std::numeric_limits<float>::quiet_NaN();
    }
    const Tensor most =
        reduced(*Tensor::FromValues({40}, values), ReduceOp::kMax);
    for (int i = 0; i < 40; ++i) {
      EXPECT_EQ(std::isnan(most.At<float>({i}).value()), i < 39) << i;
    }
    EXPECT_THAT(BytesOf(reduced(*Tensor::FromValues<bool>({2}, {true, false}),
                                ReduceOp::kSum)),
                ElementsAre(1, 0));
  });
}

}  // namespace
}  // namespace shardkit
