#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "shardkit/collectives/rendezvous/file_store.h"
#include "shardkit/shard/checkpoint/load.h"
#include "shardkit/shard/checkpoint/read/discovery.h"
#include "shardkit/shard/checkpoint/safetensors.h"
#include "shardkit/shard/checkpoint/save.h"
#include "shardkit/shard/checkpoint/write/directory_swap.h"
#include "shardkit/shard/distribute.h"
#include "shardkit/shard/gather.h"
#include "shardkit/shard/sharding.h"
#include "shardkit/tensor/copy.h"
#include "shardkit/tests/shard/checkpoint/files.h"
#include "shardkit/tests/support/ranks.h"
#include "shardkit/tests/support/specs.h"

namespace shardkit {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::Pair;
using Mixed = std::map<std::string, DistributedTensor>;

constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;
constexpr auto kExists = absl::StatusCode::kAlreadyExists;

// Splits the last dimension over the group.
auto Columns(const ProcessGroup& group) {
  return [size = group.size()](const std::string&, const TensorType& type) {
    return type.shape.ndim() == 0 ? OnMesh({size}, {Replicate()})
                                  : OnMesh({size}, {Shard(-1)});
  };
}

DTensorDict Spread(const ProcessGroup& group, const TensorDict& tensors) {
  return DistributeTensors(group, tensors, Columns(group)).value();
}

void ExpectValues(const ProcessGroup& group, const DistributedDictView& actual,
                  const TensorDict& expected) {
  ASSERT_EQ(actual.entries().size(), expected.size());
  for (const auto& [name, tensor] : actual.entries()) {
    EXPECT_TRUE(SameBits(AllGather(group, *tensor).value(), expected.at(*name)))
        << *name;
  }
}

using SaveAndLoad = InScratch;

TEST_F(SaveAndLoad, EveryKindLoadsOnOtherRanks) {
  const TensorDict reference = ReadWhole(Fixture("single")).value();
  OnRanks(2, [&](const ProcessGroup& group) {
    for (const char* name :
         {"single", "indexed", "fsdp3", "mesh2x2", "version1"}) {
      ASSERT_OK_AND_ASSIGN(const auto loaded,
                           LoadDTensors(group, Fixture(name), Columns(group)));
      ExpectValues(group, loaded, reference);
    }
  });
}

TEST_F(SaveAndLoad, AwkwardTensorsSurvive) {
  const Tensor matrix = Noise(DType::kBF16, {9, 6}, 1);
  const TensorDict whole = {
      {"several", matrix},     {"strided", matrix},
      {"tied", matrix},        {"replica", Iota({50'000})},
      {"", Iota({}, 7)},       {"é\n\"😀", Noise(DType::kU8, {2}, 2)},
      {"empty", Iota({0, 3})}, {"view", Iota({4, 5})}};
  OnRanks(4, [&](const ProcessGroup& group) {
    Mixed tensors;
    const auto on_mesh = [&](const std::string& name,
                             const MeshShardingSpec& spec) {
      tensors.emplace(name,
                      DistributeTensor(group, whole.at(name), spec).value());
    };
    tensors.emplace(
        "several",
        ShardTensor(group, matrix, Chunks(0, {1, 3, 1, 1, 0, 3})).value());
    on_mesh("strided", OnMesh({2, 2}, {StridedShard(1, 2), Shard(0)}));
    tensors.emplace("tied", tensors.at("strided"));
    on_mesh("replica", OnMesh({2, 2}, {Replicate(), Shard(0)}));
    on_mesh("", OnMesh({2}, {Replicate()}, {3, 2}));
    on_mesh("é\n\"😀", OnMesh({4}, {Shard(0)}));
    on_mesh("empty", OnMesh({4}, {Shard(1)}));
    tensors.emplace("view",
                    DTensor::FromLocal(group, Scattered(whole.at("view")),
                                       OnMesh({4}, {Replicate()}))
                        .value());
    ASSERT_OK(SaveCheckpoint(group, path_ + "a/b", tensors, {{{"step", "5"}}}));

    for (const auto& [name, tensor] : tensors) {
      for (const Tensor& local : tensor.local_tensors())
        ASSERT_OK(FillZero(local));
    }
    ASSERT_OK(LoadCheckpointInto(group, path_ + "a/b", tensors));
    ExpectValues(group, tensors, whole);
  });
  EXPECT_TRUE(Holds(path_ + "a/b", whole));
  ASSERT_OK_AND_ASSIGN(const auto catalog,
                       internal::OpenCatalog(path_ + "a/b"));
  EXPECT_THAT(catalog.metadata,
              ElementsAre(Pair("format", "pt"), Pair("step", "5")));
  EXPECT_EQ(catalog.tensors.at("replica").shards.size(), 2);

  OnRanks(3, [&](const ProcessGroup& group) {
    ASSERT_OK_AND_ASSIGN(const auto all,
                         LoadDTensors(group, path_ + "a/b", Columns(group)));
    ExpectValues(group, all, whole);
    const auto twice = [](const std::string&, const TensorType&) {
      return Chunks(1, {2, 0, 2, 0, 2});
    };
    ASSERT_OK_AND_ASSIGN(const auto some,
                         LoadShardedTensors(group, path_ + "a/b", twice,
                                            {{{"several", "empty"}}}));
    ExpectValues(group, some, {{"several", matrix}, {"empty", Iota({0, 3})}});
  });
}

TEST_F(SaveAndLoad, RanksShareTheWritingOfReplicas) {
  OnRanks(2, [&](const ProcessGroup& group) {
    const DTensor tensor =
        DistributeTensor(group, Iota({1000}), OnMesh({2}, {Replicate()}))
            .value();
    EXPECT_OK(SaveCheckpoint(group, path_,
                             DTensorDict{{"a", tensor}, {"b", tensor}}));
  });
  for (const int rank : {0, 1})
    EXPECT_EQ(ReadSafetensors(path_ + RankFile(rank))->tensors.size(), 1);
}

TEST_F(SaveAndLoad, PartialLoadsAsAddendsAndIsNotSaved) {
  const TensorDict whole = {{"w", Iota({3, 4}, 2)}};
  OnRanks(4, [&](const ProcessGroup& group) {
    ASSERT_OK(SaveCheckpoint(group, path_, Spread(group, whole)));
    for (const ReduceOp op :
         {ReduceOp::kSum, ReduceOp::kProduct, ReduceOp::kMax}) {
      const auto rule = [&](const std::string&, const TensorType&) {
        return OnMesh({2, 2}, {Partial(op), Shard(0)});
      };
      ASSERT_OK_AND_ASSIGN(const auto loaded, LoadDTensors(group, path_, rule));
      ExpectValues(group, loaded, whole);
      EXPECT_THAT(SaveCheckpoint(group, path_, loaded),
                  Fails(kInvalid, "\"w\"", "Partial"));
    }
  });
  EXPECT_TRUE(Holds(path_, whole));
}

TEST_F(SaveAndLoad, OneRanksProblemReachesAll) {
  const TensorDict whole = {{"a", Iota({4})}, {"b", Iota({6})}};
  OnRanks(2, [&](const ProcessGroup& group) {
    const bool last = group.rank() == GroupRank(1);
    const DTensorDict tensors = Spread(group, whole);
    const DTensorDict other =
        Spread(group, {{"a", Iota({5})}, {"c", Iota({6})}});
    EXPECT_THAT(SaveCheckpoint(group, path_, last ? other : tensors),
                Fails(kInvalid, "disagree"));
    EXPECT_THAT(SaveCheckpoint(group, last ? scratch_ : path_, tensors),
                Fails(kInvalid, "rank 1", "share"));
    ASSERT_OK(SaveCheckpoint(group, path_, tensors));
    ASSERT_OK(
        SaveCheckpoint(group, scratch_ + "other",
                       Spread(group, {{"a", Iota({4}, 1)}, {"b", Iota({6})}})));

    EXPECT_THAT(
        LoadCheckpointInto(group, path_, other),
        Fails(kInvalid, "\"a\" is I64[4], not I64[5]", "\"c\" is missing"));
    EXPECT_THAT(LoadDTensors(group, path_, Columns(group), {{{"x", "y"}}}),
                Fails(kInvalid, "\"x\"", "\"y\""));
    EXPECT_THAT(
        LoadCheckpointInto(group, last ? scratch_ + "other" : path_, tensors),
        Fails(kInvalid, "disagree", "checkpoint"));
    EXPECT_THAT(
        LoadCheckpointInto(group, last ? scratch_ + "absent" : path_, tensors),
        Fails(absl::StatusCode::kNotFound, "rank 1", "absent"));
    if (last) {
      std::string bytes = Contents(path_ + RankFile(1));
      ++bytes.back();
      Put(path_ + RankFile(1), bytes);
    }
    ASSERT_OK(group.Barrier());
    EXPECT_THAT(LoadCheckpointInto(group, path_, tensors),
                Fails(absl::StatusCode::kDataLoss, "rank 1", RankFile(1),
                      "\"b\"", "checksum"));
    ASSERT_OK(SaveCheckpoint(group, path_, Spread(group, whole)));
  });
  EXPECT_TRUE(Holds(path_, whole));
}

TEST_F(SaveAndLoad, ReplacesOnlyItsOwnFiles) {
  const TensorDict first = {{"w", Iota({6})}};
  const TensorDict second = {{"w", Iota({6}, 10)}};
  fs::create_directories(path_ + "logs");
  Put(path_ + "config.json", "{}");
  ASSERT_OK(
      WriteSafetensors(path_ + "adapter.safetensors", {{"lora", Iota({2})}}));
  OnRanks(3, [&](const ProcessGroup& group) {
    EXPECT_OK(SaveCheckpoint(group, path_, Spread(group, first)));
  });
  fs::permissions(path_ + RankFile(0), fs::perms::owner_read);
  fs::resize_file(path_ + RankFile(2), 3);
  OnRanks(2, [&](const ProcessGroup& group) {
    EXPECT_OK(SaveCheckpoint(group, path_, Spread(group, second)));
    EXPECT_THAT(
        SaveCheckpoint(group, path_, Spread(group, {{"lora", Iota({2})}})),
        Fails(kExists, "adapter.safetensors", "\"lora\""));
  });
  EXPECT_TRUE(Holds(path_, second));
  EXPECT_THAT(NamesIn(path_),
              ElementsAre("adapter.safetensors", "config.json", "logs",
                          RankFile(0), RankFile(1), "shardkit-manifest.json"));
  EXPECT_EQ(fs::symlink_status(path_ + RankFile(0)).permissions(),
            fs::perms::owner_read);

  for (const char* name : {"single", "indexed", "fsdp3"}) {
    CopyFixture(name);
    OnRanks(2, [&](const ProcessGroup& group) {
      EXPECT_THAT(SaveCheckpoint(group, path_, Spread(group, first)),
                  Fails(kExists, "did not save"));
    });
    EXPECT_EQ(NamesIn(path_), NamesIn(Fixture(name)));
  }
}

TEST_F(SaveAndLoad, RanksThatHaveSwappedNumbersAreRefused) {
  OnRanks(2, [&](const ProcessGroup& group) {
    const DTensorDict model = Spread(group, {{"w", Iota({2, 4})}});
    const auto store = OpenFileStore(scratch_ + "store").value();
    const ProcessGroup swapped =
        ProcessGroup::Create(*store, GlobalRank(1 - group.rank().value()), 2)
            .value();
    const DTensorDict other = Spread(swapped, {{"w", Iota({2, 4})}});
    const auto refused = Fails(kInvalid, "was made on rank");
    EXPECT_THAT(SaveCheckpoint(swapped, path_, model), refused);
    EXPECT_THAT(AllGather(swapped, model), refused);
    EXPECT_THAT(ReshardInto(swapped, other.at("w"), model.at("w")), refused);
    ASSERT_OK(SaveCheckpoint(swapped, path_, other));
    EXPECT_THAT(LoadCheckpointInto(swapped, path_, model), refused);
    EXPECT_THAT(
        SaveCheckpoint(swapped, path_, other, {{{"SHARDKIT_LATER", ""}}}),
        Fails(kInvalid, "reserved"));
  });
}

TEST_F(SaveAndLoad, OneSaveAtATime) {
  ASSERT_OK_AND_ASSIGN(auto other, internal::DirectorySwap::Begin(path_));
  OnRanks(2, [&](const ProcessGroup& group) {
    EXPECT_THAT(SaveCheckpoint(group, path_, DTensorDict()),
                Fails(absl::StatusCode::kFailedPrecondition, "under way"));
  });
  other.reset();
  OnRanks(2, [&](const ProcessGroup& group) {
    EXPECT_OK(SaveCheckpoint(group, path_, DTensorDict()));
  });
  EXPECT_TRUE(Holds(path_, {}));
}

}  // namespace
}  // namespace shardkit
