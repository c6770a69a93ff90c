// Planning for jobs with very many ranks or bytes.

#include <cstdint>
#include <limits>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/shard/plan/traffic.h"
#include "shardkit/shard/spec/tiling.h"
#include "shardkit/shard/spec/tiling_pool.h"
#include "shardkit/tests/support/specs.h"
#include "shardkit/tests/support/status_matchers.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit {
namespace plan_scale_test {

constexpr int64_t kHuge = int64_t{1} << 62;

Layout HugeOn(const MeshShardingSpec& spec) {
  return spec.BuildLayout(ShapeOf({kHuge})).value();
}

TEST(TrafficTotals, AreExactOrAnError) {
  const auto too_many =
      StatusIs(absl::StatusCode::kOutOfRange, ::testing::HasSubstr("too many"));
  const Layout first = Layout::Whole(ShapeOf({kHuge}), GlobalRank(0));
  const Layout second = Layout::Whole(ShapeOf({kHuge}), GlobalRank(1));
  const Move send = {"", DType::kU8, first, second};
  const Move copy = {"", DType::kU8, first, first};
  const Move send_the_rest = {
      "", DType::kU8, Layout::Whole(ShapeOf({kHuge - 1}), GlobalRank(0)),
      Layout::Whole(ShapeOf({kHuge - 1}), GlobalRank(1))};

  EXPECT_EQ(TrafficOf({send, send_the_rest}, GlobalRank(0))->total_sent(),
            std::numeric_limits<int64_t>::max());
  EXPECT_THAT(TrafficOf({send, send}, GlobalRank(0)), too_many);
  EXPECT_THAT(TrafficOf({send, send}, GlobalRank(1)), too_many);
  EXPECT_THAT(TrafficOf({copy, copy}, GlobalRank(0)), too_many);
  EXPECT_OK(TrafficOf({send, send}, GlobalRank(2)));

  // The bytes for each peer fit, but their sum does not.
  const Layout pair = HugeOn(OnMesh({2}, {Replicate()}, {1, 2}));
  const Layout addends = HugeOn(OnMesh({3}, {Partial()}));
  EXPECT_THAT(TrafficOf({{"", DType::kU8, first, pair}}, GlobalRank(0)),
              too_many);
  EXPECT_THAT(TrafficOf({{"", DType::kU8, addends, first}}, GlobalRank(0)),
              too_many);

  Traffic own;
  own.sent = {{GlobalRank(1), kHuge}, {GlobalRank(2), kHuge}};
  EXPECT_EQ(own.total_sent(), std::numeric_limits<int64_t>::max());
}

constexpr int kManyRanks = 64;

Layout SquareOn(const MeshShardingSpec& spec) {
  return spec.BuildLayout(ShapeOf({kManyRanks, kManyRanks})).value();
}

Layout SquareIn(const ShardingSpec& spec) {
  return Layout::FromMetadata(
             BuildMetadata(spec, ShapeOf({kManyRanks, kManyRanks})).value())
      .value();
}

// Layouts that differ, some of them only slightly.
std::vector<Layout> DistinctLayouts() {
  const Mesh on_gpu = Mesh::Create({kManyRanks})->On(Device::Cuda());
  std::vector<int> swapped = FirstRanks(kManyRanks);
  std::swap(swapped[7], swapped[8]);
  return {SquareOn(OnMesh({kManyRanks}, {Shard(0)})),
          SquareOn(OnMesh({kManyRanks}, {Shard(0)}, swapped)),
          SquareOn(MeshShardingSpec::Create(on_gpu, {Shard(0)}).value()),
          SquareIn(Chunks(0, FirstRanks(kManyRanks))),
          SquareIn(Chunks(1, FirstRanks(kManyRanks))),
          SquareOn(OnMesh({kManyRanks}, {Replicate()})),
          SquareOn(OnMesh({kManyRanks}, {Partial()})),
          SquareOn(OnMesh({kManyRanks}, {Partial(ReduceOp::kMax)}))};
}

TEST(LargeLayouts, ShareMemoryExactlyWhenTheyAreAlike) {
  std::vector<Layout> theirs;
  std::thread other([&] { theirs = DistinctLayouts(); });
  const std::vector<Layout> ours = DistinctLayouts();
  other.join();
  for (size_t i = 0; i < ours.size(); ++i) {
    for (size_t j = 0; j < theirs.size(); ++j) {
      EXPECT_EQ(&ours[i].tiling() == &theirs[j].tiling(), i == j)
          << i << " and " << j;
    }
  }
}

TEST(LargeLayouts, AreFreedWithTheirLastUser) {
  const internal::Tiling tiling = DistinctLayouts().front().tiling();
  auto shared = internal::ShareTiling(tiling);
  const std::weak_ptr<const internal::Tiling> watcher = shared;
  shared.reset();
  EXPECT_TRUE(watcher.expired());
  EXPECT_EQ(*internal::ShareTiling(tiling), tiling);
}

}  // namespace plan_scale_test
}  // namespace shardkit
