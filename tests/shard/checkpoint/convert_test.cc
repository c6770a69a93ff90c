#include "shardkit/shard/checkpoint/convert.h"

#include <sys/resource.h>

#include <cstdint>
#include <filesystem>
#include <random>
#include <string>
#include <vector>

#include "shardkit/shard/checkpoint/compare.h"
#include "shardkit/shard/checkpoint/safetensors.h"
#include "shardkit/tensor/copy.h"
#include "shardkit/tests/shard/checkpoint/files.h"
#include "shardkit/tests/support/specs.h"

namespace shardkit {
namespace {

class Converting : public InScratch {
 protected:
  // One file with these tensors.
  Checkpoint Plain(const TensorDict& tensors,
                   const std::string& name = "in") const {
    EXPECT_OK(WriteSafetensors(scratch_ + name, tensors));
    return Checkpoint::Open(scratch_ + name).value();
  }

  static ConvertOptions To(const MeshShardingSpec& spec) {
    ConvertOptions options;
    options.replace = true;
    options.ranks = spec.mesh().size();
    options.layout = [spec](const std::string&, const TensorType& type) {
      return spec.BuildLayout(type.shape);
    };
    return options;
  }

  Checkpoint Sharded(const Checkpoint& input, const MeshShardingSpec& spec,
                     const std::string& name = "sharded") const {
    EXPECT_OK(ConvertCheckpoint(input, scratch_ + name, To(spec)));
    return Checkpoint::Open(scratch_ + name).value();
  }
};

TEST_F(Converting, ThePathAndTheOptionsChooseTheFormat) {
  const TensorDict tensors = {
      {"a", Iota({100, 2})}, {"b", Iota({200})}, {"c", Iota({}, 7)}};
  const Checkpoint input = Plain(tensors);
  int64_t reported = 0;
  ConvertOptions options;
  options.progress = [&](int64_t bytes) { reported += bytes; };

  ASSERT_OK(ConvertCheckpoint(input, scratch_ + "one.safetensors", options));
  EXPECT_EQ(ReadSafetensors(scratch_ + "one.safetensors")->tensors.size(), 3);
  EXPECT_EQ(reported, 401 * 8);

  options.max_file_bytes = 2500;
  ASSERT_OK(ConvertCheckpoint(input, path_, options));
  EXPECT_THAT(NamesIn(path_),
              ::testing::ElementsAre("model-00001-of-00002.safetensors",
                                     "model-00002-of-00002.safetensors",
                                     "model.safetensors.index.json"));
  EXPECT_TRUE(Holds(path_, tensors));

  options.ranks = 2;
  EXPECT_THAT(ConvertCheckpoint(input, path_, options),
              Fails(absl::StatusCode::kAlreadyExists, "already"));
  options.replace = true;
  ASSERT_OK(ConvertCheckpoint(input, path_, options));
  EXPECT_TRUE(Holds(path_, tensors));
  EXPECT_TRUE(SameBits(ReadSafetensors(path_ + RankFile(1))->tensors.at("a"),
                       Iota({50, 2}, 100)));
}

TEST_F(Converting, BadOptionsWriteNothing) {
  const Checkpoint input = Plain({{"w", Iota({4})}});
  const auto convert = [&](const ConvertOptions& options) {
    return ConvertCheckpoint(input, path_, options);
  };
  ConvertOptions options = To(OnMesh({3}, {Shard(0)}));
  EXPECT_THAT(ConvertCheckpoint(input, scratch_ + "x.safetensors", options),
              IsInvalid("needs a directory"));
  options.ranks = 2;
  EXPECT_THAT(convert(options), IsInvalid("has rank 2; expected 0 to 1"));
  options.ranks = 0;
  EXPECT_THAT(convert(options), IsInvalid("needs `ranks`"));
  for (const int ranks : {-1, 100'000}) {
    options.ranks = ranks;
    EXPECT_THAT(convert(options), IsInvalid("expected 1 to 99999"));
  }
  options.ranks = 1;
  options.layout = [](const std::string&, const TensorType&) {
    return Layout::Whole(ShapeOf({5}), GlobalRank(0));
  };
  EXPECT_THAT(convert(options), IsInvalid("its layout is for [5]"));
  EXPECT_THAT(convert(To(OnMesh({2}, {Partial()}))), IsInvalid("Partial"));
  EXPECT_THAT(convert({false, 0}), IsInvalid("max_file_bytes"));
  EXPECT_THAT(NamesIn(scratch_), ::testing::ElementsAre("in"));
}

TEST_F(Converting, ComparingSaysHowEachTensorDiffers) {
  const Tensor changed = Iota({3, 4});
  (*changed.Values<int64_t>())[9] = -1;
  const Checkpoint first = Plain({{"gone", Iota({1})},
                                  {"same", Iota({5})},
                                  {"shape", Iota({2, 3})},
                                  {"value", Iota({3, 4})}});
  const Checkpoint second = Sharded(Plain({{"added", Iota({1})},
                                           {"same", Iota({5})},
                                           {"shape", Iota({3, 2})},
                                           {"value", changed}},
                                          "other"),
                                    OnMesh({2}, {Shard(-1)}));
  int64_t reported = 0;
  ASSERT_OK_AND_ASSIGN(const auto differences,
                       CompareCheckpoints(first, second, {[&](int64_t bytes) {
                                            reported += bytes;
                                          }}));
  EXPECT_EQ(reported, 24 * 8);
  ASSERT_EQ(differences.size(), 4);
  EXPECT_EQ(differences[0].ToString(), "\"gone\" is only in the first");
  EXPECT_EQ(differences[1].second, (TensorType{DType::kI64, ShapeOf({3, 2})}));
  EXPECT_FALSE(differences[1].index.has_value());
  EXPECT_EQ(differences[2].name, "value");
  EXPECT_EQ(differences[2].index, (Dims{2, 1}));
  EXPECT_EQ(differences[3].ToString(), "\"added\" is only in the second");
  EXPECT_TRUE(CompareCheckpoints(second, second).value().empty());
}

TEST_F(Converting, NoBlockIsReadTwice) {
  if (BytesRead() < 0) GTEST_SKIP() << "the kernel does not count I/O";
  // Three slabs, none of which ends where a block does.
  const Tensor whole = Noise(DType::kU8, {1500, 6001}, 1);
  const int64_t once = whole.num_bytes() + 4096;
  const Checkpoint plain = Plain({{"w", whole}});
  const Checkpoint rows = Sharded(plain, OnMesh({2}, {Shard(0)}), "rows");
  const Checkpoint columns = Sharded(plain, OnMesh({5}, {Shard(1)}), "columns");
  for (const Checkpoint& input : {plain, rows, columns}) {
    std::filesystem::remove_all(path_);
    const int64_t before = BytesRead();
    ASSERT_OK(ConvertCheckpoint(input, path_, To(OnMesh({32}, {Shard(1)}))));
    EXPECT_LT(BytesRead() - before, once);
    EXPECT_TRUE(Holds(path_, {{"w", whole}}));

    for (const MeshPlacement& placement : std::vector<MeshPlacement>{
             Shard(1, 1, {4001, 1000, 1000}), StridedShard(1, 64),
             StridedShard(0, 300)}) {
      const Layout layout =
          *OnMesh({4}, {placement}).BuildLayout(whole.shape());
      const int64_t start = BytesRead();
      ASSERT_OK(input.ReadLocal("w", layout, GlobalRank(1)));
      EXPECT_LT(BytesRead() - start, once) << ToString(placement);
    }
  }
  const int64_t before = BytesRead();
  EXPECT_TRUE(CompareCheckpoints(rows, columns).value().empty());
  EXPECT_LT(BytesRead() - before, 2 * once);
}

TEST_F(Converting, ARanksManyBoxesMatchTheirSlices) {
  std::mt19937 random(1);
  for (const Dims& shape : {Dims{9, 11}, Dims{700, 411}, Dims{5, 150'001}}) {
    const Tensor whole = Noise(DType::kF32, shape, 2);
    const Checkpoint plain = Plain({{"w", whole}});
    for (const Checkpoint& input :
         {plain, Sharded(plain, OnMesh({2}, {Shard(0)}), "rows"),
          Sharded(plain, OnMesh({3}, {Shard(1)}), "columns")}) {
      for (int trial = 0; trial < 8; ++trial) {
        std::vector<int> owners(1 + random() % 12);
        for (int& owner : owners) owner = random() % 3 == 0 ? 1 : 0;
        const ShardedTensorMetadata metadata =
            BuildMetadata(Chunks(trial % 2, owners), whole.shape(),
                          {DType::kF32})
                .value();
        ASSERT_OK_AND_ASSIGN(
            const auto locals,
            input.ReadLocal("w", *Layout::FromMetadata(metadata),
                            GlobalRank(0)));
        size_t next = 0;
        for (const ShardMetadata& shard : metadata.shards) {
          if (shard.placement().rank() != GlobalRank(0)) continue;
          ASSERT_TRUE(
              BitwiseEqual(locals.at(next++), *whole.Slice(shard.box())))
              << shard.ToString();
        }
      }
    }
  }
}

TEST_F(Converting, MoreFilesThanMayBeOpenAtOnce) {
  const TensorDict tensors = {{"narrow", Noise(DType::kU8, {3, 45}, 1)},
                              {"wide", Iota({2, 40})}};
  const Checkpoint input = Plain(tensors);
  rlimit usual = {};
  ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &usual), 0);
  const rlimit low = {48, usual.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &low), 0);
  EXPECT_OK(ConvertCheckpoint(input, path_, To(OnMesh({40}, {Shard(1)}))));
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &usual), 0);
  EXPECT_TRUE(Holds(path_, tensors));
}

}  // namespace
}  // namespace shardkit
