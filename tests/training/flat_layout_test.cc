#include "shardkit/shard/flat_layout.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <map>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "shardkit/shard/checkpoint/load.h"
#include "shardkit/shard/checkpoint/save.h"
#include "shardkit/shard/gather.h"
#include "shardkit/shard/sharding.h"
#include "shardkit/shard/spec/tiling.h"
#include "shardkit/tensor/copy.h"
#include "shardkit/tests/shard/checkpoint/files.h"
#include "shardkit/tests/support/ranks.h"

namespace shardkit {
namespace {

using ::testing::ElementsAre;
using NamedShapes = std::vector<std::pair<std::string, Dims>>;

TEST(FlatLayout, CutsTheHeadersExample) {
  ASSERT_OK_AND_ASSIGN(
      const auto flat,
      FlatLayout::Create({{"a", {2, 3}}, {"b", {3}}}, Ranks({0, 1})));
  EXPECT_EQ(flat.size(), 10);
  EXPECT_EQ(flat.shard_size(), 5);
  EXPECT_EQ(flat.tensors().at("a").layout.ToString(),
            "Layout([2, 3]; [1, 3] at [0, 0] on rank 0; [1, 2] at [1, 0] on "
            "rank 0; [1, 1] at [1, 2] on rank 1)");
  const Tensor shard = Iota({5}, 5);
  ASSERT_OK_AND_ASSIGN(const auto views,
                       flat.ViewShard(shard, GlobalRank(1), "m."));
  EXPECT_EQ(views.at("m.a").local_tensors().at(0).data(), shard.data());
  EXPECT_THAT(IntsOf(views.at("m.b").local_tensors().at(0)),
              ElementsAre(6, 7, 8));
}

TEST(FlatLayout, AlignsTensorsAndPadsTheEnd) {
  ASSERT_OK_AND_ASSIGN(
      const auto flat,
      FlatLayout::Create({{"z", {65}}, {"scalar", {}}, {"a", {3}}},
                         Ranks({0, 1, 2, 3, 4, 5}), {64, 128}));
  EXPECT_EQ(flat.tensors().at("z").offset, 0);
  EXPECT_EQ(flat.tensors().at("scalar").offset, 128);
  EXPECT_EQ(flat.tensors().at("a").offset, 192);
  EXPECT_EQ(flat.size(), 384);  // The least multiple of both 6 and 128.
}

// Each element of the buffer holds its own index, so a box shows where it lies.
TEST(FlatLayout, EveryBoxIsTheRightPartOfItsShard) {
  std::mt19937 random(1);
  const auto below = [&](int n) { return static_cast<int>(random() % n); };
  for (int round = 0; round < 300; ++round) {
    SCOPED_TRACE(round);
    NamedShapes list;
    for (int i = below(5); i > 0; --i) {
      Dims dims(below(6));
      for (int64_t& size : dims) size = below(20) == 0 ? 0 : 1 + below(4);
      list.emplace_back(absl::StrCat(i), dims);
    }
    const FlatOptions options = {1 + below(5), 1 + below(8), 1 + below(2)};
    const int shards = 1 + below(7);
    std::vector<GlobalRank> ranks;
    ranks.reserve(shards * options.replicas);
    for (int i = 0; i < shards * options.replicas; ++i) ranks.emplace_back(i);
    std::shuffle(ranks.begin(), ranks.end(), random);
    ASSERT_OK_AND_ASSIGN(const auto flat,
                         FlatLayout::Create(list, ranks, options));
    ASSERT_OK_AND_ASSIGN(const auto whole, flat.ViewWhole(Iota({flat.size()})));
    std::map<std::string, int64_t> held;
    for (size_t i = 0; i < ranks.size(); ++i) {
      const int64_t start = static_cast<int>(i) % shards * flat.shard_size();
      ASSERT_OK_AND_ASSIGN(
          const auto views,
          flat.ViewShard(Iota({flat.shard_size()}, start), ranks[i]));
      for (const auto& [name, view] : views) {
        const internal::Tiling& tiling = view.layout().tiling();
        EXPECT_LE(static_cast<int>(view.local_tensors().size()),
                  std::max(2 * view.shape().ndim() - 1, 1));
        for (const internal::Holding& holding : tiling.HoldingsOf(ranks[i])) {
          const internal::Tile& tile = tiling.tiles[holding.tile];
          const int local = tiling.HoldersOf(tile)[holding.position].local;
          ASSERT_TRUE(SameBits(view.local_tensors().at(local),
                               whole.at(name).Slice(tile.box).value()));
          held[name] += tile.box.num_elements();
        }
      }
    }
    for (const auto& [name, dims] : list) {
      const Tensor expected = Iota(dims, flat.tensors().at(name).offset);
      EXPECT_TRUE(SameBits(whole.at(name), expected));
      EXPECT_EQ(held[name], expected.num_elements() * options.replicas);
    }
  }
}

TEST(FlatLayout, RefusesBadArguments) {
  const NamedShapes one = {{"a", {4}}};
  const auto two = Ranks({0, 1});
  constexpr int64_t kMax = std::numeric_limits<int64_t>::max();
  EXPECT_THAT(FlatLayout::Create(one, {}), IsInvalid("no ranks"));
  EXPECT_THAT(FlatLayout::Create(one, Ranks({0, -1})), IsInvalid("negative"));
  EXPECT_THAT(FlatLayout::Create(one, Ranks({1, 0, 1})),
              IsInvalid("rank 1 is repeated"));
  EXPECT_THAT(FlatLayout::Create(one, two, {0}), IsInvalid("tensor_alignment"));
  EXPECT_THAT(FlatLayout::Create(one, two, {1, -1}),
              IsInvalid("size_alignment"));
  EXPECT_THAT(FlatLayout::Create(one, two, {1, 1, 3}), IsInvalid("3 replicas"));
  EXPECT_THAT(FlatLayout::Create({{"a", {1}}, {"a", {2}}}, two),
              IsInvalid("name is repeated"));
  EXPECT_THAT(FlatLayout::Create({{"bad", {-1}}}, two), IsInvalid("bad"));
  EXPECT_THAT(FlatLayout::Create({{"a", {kMax}}}, two), IsInvalid("64 bits"));
  EXPECT_THAT(FlatLayout::Create(one, two, {1, kMax}), IsInvalid("64 bits"));
  EXPECT_THAT(FlatLayout::Create({{"a", {1}}, {"b", {1}}}, two, {kMax}),
              IsInvalid("64 bits"));

  ASSERT_OK_AND_ASSIGN(const auto flat, FlatLayout::Create(one, two));
  EXPECT_THAT(flat.ViewShard(Iota({4}), two[0]), IsInvalid("expected [2]"));
  EXPECT_THAT(flat.ViewShard(Iota({2, 1}), two[0]), IsInvalid("expected [2]"));
  EXPECT_THAT(flat.ViewShard(Iota({2}), GlobalRank(2)),
              IsInvalid("expected [0]"));
  EXPECT_THAT(flat.ViewWhole(Iota({2})), IsInvalid("expected [4]"));

  ASSERT_OK_AND_ASSIGN(const auto odd,
                       FlatLayout::Create({{"a", {1}}, {"b", {3}}}, two));
  EXPECT_THAT(odd.ViewShard(Noise(DType::kF4, {2}, 1), two[0]),
              IsInvalid("byte"));
}

class FlatBuffers : public InScratch {
 protected:
  static constexpr int64_t kPadding = -7;

  // This rank's shard of the model, with kPadding wherever no tensor lies.
  Tensor ShardOf(const FlatLayout& flat, int shard) const {
    const Tensor buffer = Padding(flat.size());
    const TensorDict views = flat.ViewWhole(buffer).value();
    for (const auto& [name, view] : views) {
      EXPECT_OK(Copy(model_.at(name), view));
    }
    return buffer.Narrow(0, shard * flat.shard_size(), flat.shard_size())
        .value();
  }

  static Tensor Padding(int64_t size) {
    return Tensor::FromValues({size}, Ints(size, kPadding)).value();
  }

  // The last has too many boxes on a rank to be saved without regrouping.
  const NamedShapes list_ = {{"w", {7, 5}},
                             {"scalar", {}},
                             {"empty", {3, 0}},
                             {"deep", {3, 3, 3, 3, 3, 3, 3}}};
  const TensorDict model_ = {{"w", Iota({7, 5})},
                             {"scalar", Iota({}, 50)},
                             {"empty", Iota({3, 0})},
                             {"deep", Iota({3, 3, 3, 3, 3, 3, 3}, 100)}};
};

TEST_F(FlatBuffers, SaveAndLoadOnOtherRanksInAnotherOrder) {
  OnRanks(4, [&](const ProcessGroup& group) {
    const int rank = group.rank().value();
    const auto flat = FlatLayout::Create(list_, Ranks({3, 0, 1}), {8}).value();
    const Tensor shard = rank == 2 ? Iota({0}) : ShardOf(flat, (rank + 1) % 4);
    ASSERT_OK(SaveCheckpoint(group, path_,
                             *flat.ViewShard(shard, group.global_rank())));

    const auto other = FlatLayout::Create({list_.rbegin(), list_.rend()},
                                          group.ranks(), {5, 64, 2})
                           .value();
    const Tensor loaded = Padding(other.shard_size());
    ASSERT_OK(LoadCheckpointInto(
        group, path_, *other.ViewShard(loaded, group.global_rank())));
    EXPECT_TRUE(SameBits(loaded, ShardOf(other, rank % 2)));
  });
  EXPECT_TRUE(Holds(path_, model_));
}

TEST_F(FlatBuffers, GatherAndReshardWhereARankHasOnlyPadding) {
  OnGroupsOf({3}, [&](const ProcessGroup& group) {
    const int rank = group.rank().value();
    const auto from = FlatLayout::Create(list_, group.ranks(), {4}).value();
    const auto to = FlatLayout::Create(list_, group.ranks(), {1, 4000}).value();
    const auto sources =
        from.ViewShard(ShardOf(from, rank), group.global_rank()).value();
    const Tensor shard = Padding(to.shard_size());
    const auto targets = to.ViewShard(shard, group.global_rank()).value();
    for (const auto& [name, source] : sources) {
      ASSERT_OK(ReshardInto(group, source, targets.at(name)));
    }
    EXPECT_TRUE(SameBits(shard, ShardOf(to, rank)));
    ASSERT_OK_AND_ASSIGN(const TensorDict whole, AllGather(group, targets));
    for (const auto& [name, tensor] : model_) {
      EXPECT_TRUE(SameBits(whole.at(name), tensor)) << name;
    }
  });
}

}  // namespace
}  // namespace shardkit
