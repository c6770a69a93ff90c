// Saving tensors of which a rank has more boxes than it may have files.

#include "shardkit/shard/checkpoint/write/regrouping.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "shardkit/shard/checkpoint/convert.h"
#include "shardkit/shard/checkpoint/load.h"
#include "shardkit/shard/checkpoint/save.h"
#include "shardkit/shard/checkpoint/saving/gather_rounds.h"
#include "shardkit/shard/distribute.h"
#include "shardkit/shard/sharding.h"
#include "shardkit/shard/spec/tiling.h"
#include "shardkit/tensor/copy.h"
#include "shardkit/tests/shard/checkpoint/files.h"
#include "shardkit/tests/support/ranks.h"
#include "shardkit/tests/support/specs.h"

namespace shardkit {
namespace regrouping_test {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Le;
using Specs = std::map<std::string, MeshShardingSpec>;

std::vector<int> FilesOfEachRank(const std::string& directory, int ranks) {
  std::vector<int> counts(ranks);
  for (const std::string& name : NamesIn(directory)) {
    for (int rank = 0; rank < ranks; ++rank) {
      if (absl::StartsWith(name, absl::StrCat("shard-0000", rank + 1))) {
        ++counts[rank];
      }
    }
  }
  return counts;
}

// Saves the tensors with those specs, and loads them back into the same.
void SaveAndReload(const ProcessGroup& group, const std::string& path,
                   const TensorDict& whole, const Specs& specs) {
  const auto rule = [&](const std::string& name, const TensorType&) {
    return specs.at(name);
  };
  ASSERT_OK_AND_ASSIGN(const auto saved, DistributeTensors(group, whole, rule));
  ASSERT_OK(SaveCheckpoint(group, path, saved));
  ASSERT_OK_AND_ASSIGN(const auto loaded, LoadDTensors(group, path, rule));
  for (const auto& [name, tensor] : saved) {
    EXPECT_TRUE(BitwiseEqual(loaded.at(name).local(), tensor.local())) << name;
  }
}

// As Holds, but quick enough for megabytes.
void ExpectStored(const std::string& path, const TensorDict& whole) {
  ASSERT_OK_AND_ASSIGN(const TensorDict stored, ReadWhole(path));
  ASSERT_EQ(stored.size(), whole.size());
  for (const auto& [name, tensor] : whole) {
    EXPECT_TRUE(BitwiseEqual(stored.at(name), tensor)) << name;
  }
}

using Regrouping = InScratch;

TEST_F(Regrouping, StartsAtEightBoxesOnARank) {
  for (const auto& [factor, files] : std::map<int, std::vector<int>>{
           {7, {7, 7}}, {8, {1, 0}}, {128, {1, 0}}}) {
    const TensorDict whole = {{"w", Iota({2 * int64_t{factor}, 4})}};
    const Specs specs = {{"w", OnMesh({2}, {StridedShard(0, factor)})}};
    OnRanks(2, [&](const ProcessGroup& group) {
      SaveAndReload(group, path_, whole, specs);
    });
    EXPECT_EQ(FilesOfEachRank(path_, 2), files) << factor;
    EXPECT_TRUE(Holds(path_, whole));
  }
}

TEST_F(Regrouping, LargeTensorsTakeSeveralWritersAndRounds) {
  const TensorDict whole = {{"columns", Iota({1100, 1001})},
                            {"few rows", Iota({1, 3, 150'000})},
                            {"packed", Noise(DType::kF4, {1026, 4096}, 1)},
                            {"seven", Iota({14})}};
  const Specs specs = {{"columns", OnMesh({2}, {StridedShard(1, 9)})},
                       {"few rows", OnMesh({2}, {StridedShard(2, 50)})},
                       {"packed", OnMesh({2}, {StridedShard(1, 16)})},
                       {"seven", OnMesh({2}, {StridedShard(0, 7)})}};
  OnRanks(2, [&](const ProcessGroup& group) {
    SaveAndReload(group, path_, whole, specs);
  });
  EXPECT_THAT(FilesOfEachRank(path_, 2), ElementsAre(8, 8));
  ExpectStored(path_, whole);
}

TEST_F(Regrouping, RandomLayoutsNeverTakeMoreThanEightFiles) {
  std::mt19937 random(1);
  const auto below = [&](int limit) {
    return static_cast<int>(random() % limit);
  };
  TensorDict whole;
  Specs specs;
  for (int i = 0; i < 40; ++i) {
    const std::string name = absl::StrCat("t", below(1000));
    const DType dtypes[] = {DType::kU8, DType::kBF16, DType::kF64};
    const int64_t shape[] = {below(70), 1 + below(40)};
    whole[name] = Noise(dtypes[below(3)], shape, i);
    const StridedShard first{below(2), 1 + below(24)};
    const MeshPlacement seconds[] = {Replicate(), Shard(0), StridedShard(1, 5)};
    std::vector<int> ranks = FirstRanks(4);
    std::shuffle(ranks.begin(), ranks.end(), random);
    specs.insert_or_assign(
        name, i % 4 == 0 ? OnMesh({3}, {first}, {3, 1, 2})
                         : OnMesh({2, 2}, {first, seconds[below(3)]}, ranks));
  }
  OnGroupsOf({4}, [&](const ProcessGroup& group) {
    SaveAndReload(group, path_, whole, specs);
  });
  EXPECT_THAT(FilesOfEachRank(path_, 4), Each(Le(8)));
  EXPECT_TRUE(Holds(path_, whole));

  // Converting writes the very files that saving does.
  ConvertOptions options;
  options.ranks = 4;
  options.layout = [&](const std::string& name, const TensorType& type) {
    return specs.at(name).BuildLayout(type.shape);
  };
  const std::string converted = scratch_ + "converted/";
  ASSERT_OK(ConvertCheckpoint(*Checkpoint::Open(path_), converted, options));
  ASSERT_EQ(NamesIn(converted), NamesIn(path_));
  for (const std::string& name : NamesIn(path_)) {
    EXPECT_TRUE(Contents(converted + name) == Contents(path_ + name)) << name;
  }
}

TEST_F(Regrouping, ManyShardsOnRanksOtherThanTheFirst) {
  const TensorDict whole = {{"w", Iota({40, 3})}};
  std::vector<int> holders(20);
  for (int i = 0; i < 20; ++i) holders[i] = 2 - i % 2;
  OnRanks(3, [&](const ProcessGroup& group) {
    const ShardedTensorDict tensors = {
        {"w", ShardTensor(group, whole.at("w"), Chunks(0, holders)).value()}};
    EXPECT_OK(SaveCheckpoint(group, path_, tensors, {{{"step", "5"}}}));
  });
  EXPECT_THAT(FilesOfEachRank(path_, 3), ElementsAre(1, 1, 0));
  EXPECT_TRUE(Holds(path_, whole));
  EXPECT_EQ(Checkpoint::Open(path_)->metadata().at("step"), "5");
}

TEST_F(Regrouping, PackedRowsNeedNotBeWholeBytes) {
  const TensorDict whole = {{"f4", Noise(DType::kF4, {40, 3}, 1)},
                            {"f6", Noise(DType::kF6E2M3, {3, 40, 2}, 2)}};
  const Specs specs = {{"f4", OnMesh({2}, {StridedShard(0, 10)})},
                       {"f6", OnMesh({2}, {StridedShard(1, 10)})}};
  OnRanks(2, [&](const ProcessGroup& group) {
    SaveAndReload(group, path_, whole, specs);
  });
  EXPECT_THAT(FilesOfEachRank(path_, 2), ElementsAre(1, 1));
  ExpectStored(path_, whole);
}

TEST_F(Regrouping, BoxesThatWouldShareBytesAreSavedAsTheyAre) {
  std::vector<int> holders(20);
  for (int i = 0; i < 20; ++i) holders[i] = i % 2;
  const ShardingSpec columns = Chunks(1, holders);
  OnRanks(2, [&](const ProcessGroup& group) {
    std::map<std::string, DistributedTensor> saved, loaded;
    for (auto* tensors : {&saved, &loaded}) {
      for (const DType dtype : {DType::kF4, DType::kF6E2M3}) {
        tensors->emplace(
            DTypeName(dtype),
            ShardedTensor::Zeros(group, columns, ShapeOf({4, 20}), {dtype})
                .value());
      }
      tensors->emplace("rows", ShardedTensor::Zeros(group, Chunks(0, holders),
                                                    ShapeOf({20, 2}))
                                   .value());
    }
    int seed = 100 * group.rank().value();
    for (const auto& [name, tensor] : saved) {
      for (const Tensor& local : tensor.local_tensors()) {
        ASSERT_OK(
            Copy(Noise(local.dtype(), local.shape().dims(), ++seed), local));
      }
    }
    ASSERT_OK(SaveCheckpoint(group, path_, saved));
    ASSERT_OK(LoadCheckpointInto(group, path_, loaded));
    for (const auto& [name, tensor] : saved) {
      for (size_t i = 0; i < tensor.local_tensors().size(); ++i) {
        EXPECT_TRUE(BitwiseEqual(loaded.at(name).local_tensors()[i],
                                 tensor.local_tensors()[i]))
            << name << ", shard " << i;
      }
    }
  });
  // Ten for the columns, and one for the rows, which are regrouped.
  EXPECT_THAT(FilesOfEachRank(path_, 2), ElementsAre(11, 10));
}

TEST(GatherRounds, GiveARankAtMostFourMiBWhateverTheShape) {
  for (const Ints& dims : {Ints{1 << 27}, Ints{1, 2, 50'000'001},
                           Ints{100'003, 1000}, Ints{5, 5, 2000, 2001}}) {
    const Shape shape = ShapeOf(dims);
    ASSERT_OK_AND_ASSIGN(
        const Layout layout,
        internal::RegroupedLayout(DType::kF32, shape, Ranks({5, 0, 2})));
    const internal::Tiling& tiling = layout.tiling();
    EXPECT_EQ(tiling.tiles.size(), 3);
    const internal::TensorToSave plain = {"a", DType::kF32, layout};
    const internal::TensorToSave tied = {"b", DType::kF32, layout, 2};
    internal::GatherRounds rounds;
    for (const internal::Tile& tile : tiling.tiles) {
      rounds.AddFile(tiling.HoldersOf(tile).front().rank, "file",
                     {{&plain, tile.box}, {&tied, tile.box}});
    }
    int64_t elements = 0;
    while (!rounds.done()) {
      for (const auto& turn : rounds.Next()) {
        int64_t own = 0;
        for (const auto& slab : turn.slabs) {
          own += slab.box.num_elements() * (1 + slab.tensor->copies);
          elements += slab.box.num_elements();
        }
        ASSERT_LE(4 * own, 4 << 20);
      }
    }
    EXPECT_EQ(elements, 2 * shape.num_elements());
  }
}

}  // namespace regrouping_test
}  // namespace shardkit
