// Sharding, meshes and checkpoints on devices.

#include <unistd.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/shard/checkpoint/checkpoint.h"
#include "shardkit/shard/checkpoint/load.h"
#include "shardkit/shard/checkpoint/safetensors.h"
#include "shardkit/shard/checkpoint/save.h"
#include "shardkit/shard/distribute.h"
#include "shardkit/shard/fsdp.h"
#include "shardkit/shard/plan.h"
#include "shardkit/shard/sharding.h"
#include "shardkit/tensor/cuda/cuda.h"
#include "shardkit/tests/cuda/gpus.h"
#include "shardkit/tests/shard/reference.h"
#include "shardkit/tests/support/ranks.h"
#include "shardkit/tests/support/reference_casts.h"
#include "shardkit/tests/support/specs.h"
#include "shardkit/tests/support/status_matchers.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit {
namespace {

using GpuShardingTest = GpuTest;

// Rank r's chunk is on AnyDevice(r + shift).
ShardingSpec Spread(int dim, const ProcessGroup& group, int shift) {
  std::vector<Placement> placements;
  for (const GlobalRank rank : group.ranks()) {
    placements.emplace_back(rank, AnyDevice(rank.value() + shift));
  }
  return ChunkShardingSpec::Create(dim, placements).value();
}

Tensor ChunkOf(const Tensor& whole, int dim, const ProcessGroup& group) {
  return whole.Chunk(dim, group.size()).value()[group.rank().value()];
}

// Runs one plan on the host and again with each buffer on some device.
void CheckRandomMoves(const ProcessGroup& group, int count, bool large) {
  const int rank = group.rank().value();
  std::vector<Move> moves;
  std::vector<Tensor> sources;
  std::vector<Tensor> placed_sources;
  for (const auto& c : reference::RandomCases(
           group.size(), count, FirstRanks(group.size()), large)) {
    moves.push_back(c.ToMove());
    for (const Tensor& local : c.Sources(rank)) {
      const int number = static_cast<int>(sources.size()) + rank;
      sources.push_back(number % 2 == 0 ? local : Scattered(local));
      placed_sources.push_back(Placed(sources.back(), AnyDevice(number)));
    }
  }
  const Plan plan = Plan::Create(group, moves).value();
  std::vector<Tensor> targets;
  std::vector<Tensor> placed_targets;
  for (const TensorType& type : plan.target_types()) {
    const int number = static_cast<int>(targets.size()) / 2;
    targets.push_back(number % 2 == 0
                          ? Blank(type)
                          : Noise(type.dtype, type.shape.dims(), 0));
    placed_targets.push_back(Placed(targets.back(), AnyDevice(number)));
  }
  ASSERT_OK(plan.Run(sources, targets));
  ASSERT_OK(plan.Run(placed_sources, placed_targets));
  for (size_t i = 0; i < targets.size(); ++i) {
    EXPECT_TRUE(SameBits(Placed(placed_targets[i], Device()), targets[i]))
        << "target " << i;
  }
}

TEST_F(GpuShardingTest, RandomMovesGiveTheSameBitsAsOnTheHost) {
  OnGroupsOf({2, 4, 9}, [](const ProcessGroup& group) {
    CheckRandomMoves(group, group.size() > 4 ? 20 : 80, /*large=*/false);
  });
  OnRanks(4, [](const ProcessGroup& group) {
    CheckRandomMoves(group, 12, /*large=*/true);
  });
}

TEST_F(GpuShardingTest, PlacementsMeanWhatTheySay) {
  OnGroupsOf({3}, [](const ProcessGroup& group) {
    const int rank = group.rank().value();
    const Tensor whole = Iota({7, 40});
    const auto rows =
        ShardTensor(group, Placed(whole, Gpu(1)), Spread(0, group, 0)).value();
    EXPECT_TRUE(Holds(rows.local_tensors().at(0), AnyDevice(rank),
                      ChunkOf(whole, 0, group)));
    const auto columns = Reshard(group, rows, Spread(1, group, 1)).value();
    const Device home = AnyDevice(rank + 1);
    EXPECT_TRUE(
        Holds(columns.local_tensors().at(0), home, ChunkOf(whole, 1, group)));
    EXPECT_TRUE(Holds(AllGather(group, columns).value(), home, whole));
    const auto gathered = Gather(group, columns).value();
    EXPECT_EQ(gathered.has_value(), rank == 0);
    if (gathered) {
      EXPECT_TRUE(Holds(*gathered, home, whole));
    }
    EXPECT_THAT(ToDTensor(group, columns), IsInvalid("one type of device"));

    const auto stacked =
        ShardedTensor::FromStackedShards(group, rows.local_tensors()[0])
            .value();
    EXPECT_EQ(stacked.metadata(), rows.metadata());
    const auto full = ShardedTensor::Full(group, Spread(0, group, 0),
                                          ShapeOf({3}), Iota({}, 7))
                          .value();
    EXPECT_TRUE(
        Holds(full.local_tensors().at(0), AnyDevice(rank), Iota({1}, 7)));

    const auto lost = ChunkShardingSpec::Create(
        0, {Placement(GlobalRank(1), Device::Cuda(77))});
    EXPECT_THAT(Reshard(group, rows, *lost), IsInvalid("cuda:77"));
  });
}

TEST_F(GpuShardingTest, PinMemoryPinsShardsOnTheHost) {
  OnRanks(2, [](const ProcessGroup& group) {
    TensorProperties pinned{DType::kI64};
    pinned.pin_memory = true;
    const auto zeros =
        ShardedTensor::Zeros(group, Chunks(0, {0, 1}), ShapeOf({4, 4}), pinned)
            .value();
    EXPECT_TRUE(IsPinned(zeros.local_tensors().at(0).data()));
    const auto columns = Reshard(group, zeros, Chunks(1, {0, 1})).value();
    EXPECT_TRUE(IsPinned(columns.local_tensors().at(0).data()));
    std::vector<LocalShard> shards = zeros.local_shards();
    EXPECT_OK(ShardedTensor::FromLocalShards(group, shards, zeros.metadata()));
    shards[0].tensor = Iota({2, 4});
    EXPECT_THAT(ShardedTensor::FromLocalShards(group, shards, zeros.metadata()),
                IsInvalid("not in pinned memory"));
  });
}

TEST_F(GpuShardingTest, EachRankOfAMeshChoosesItsOwnDevice) {
  OnRanks(3, [](const ProcessGroup& group) {
    const Device home = Gpu(group.rank().value());
    const DeviceMesh on_host = DeviceMesh::Create(group, {3}, {"tp"}).value();
    const DeviceMesh mesh =
        on_host.On(home).Slice({"tp"})->Flatten("tp").value();
    const Tensor whole = Iota({7, 5});
    const Tensor chunk = ChunkOf(whole, 0, group);
    const auto spec = mesh.Spec({Shard(0)}).value();
    const DTensor rows = DistributeTensor(group, whole, spec).value();
    EXPECT_TRUE(Holds(rows.local(), home, chunk));
    const DTensor addends =
        Redistribute(group, rows, *mesh.Spec({Partial()})).value();
    EXPECT_TRUE(Holds(AllGather(group, addends).value(), home, whole));
    EXPECT_TRUE(
        Holds(Redistribute(group, addends, *on_host.Spec({Shard(0)}))->local(),
              Device(), chunk));

    const ShardedTensor sharded = ToShardedTensor(group, rows).value();
    EXPECT_TRUE(Holds(sharded.local_tensors().at(0), home, chunk));
    EXPECT_EQ(sharded.metadata().shards.at(1).placement().device(), Gpu(1));
    EXPECT_TRUE(Holds(ToDTensor(group, sharded)->local(), home, chunk));

    EXPECT_OK(DTensor::FromLocal(group, rows.local(), spec, whole.shape()));
    EXPECT_THAT(DTensor::FromLocal(group, chunk, spec, whole.shape()),
                IsInvalid("Mesh::On"));
    const DeviceMesh& unsure = group.rank() == GroupRank(1) ? on_host : mesh;
    EXPECT_THAT(Redistribute(group, rows, *unsure.Spec({Shard(1)})),
                IsInvalid("on cuda"));

    ASSERT_OK(SetCudaDevice(home.index()));
    const auto own =
        ShardTensor(group, whole,
                    *ChunkShardingSpec::Parse(
                        0, {"rank:0/cuda", "rank:1/cuda", "rank:2/cuda"}))
            .value();
    EXPECT_TRUE(Holds(own.local_tensors().at(0), home, chunk));
    EXPECT_OK(ShardedTensor::FromLocalShards(group, own.local_shards(),
                                             own.metadata()));
    const DeviceMesh current = on_host.On(Device::Cuda());
    const DTensor cut = CreateChunkDTensor(current, whole).value();
    EXPECT_TRUE(Holds(cut.local(), home, chunk));
    EXPECT_TRUE(Holds(AllGatherDTensor(current, cut).value(), home, whole));
    const auto fsdp = CreateChunkShardedTensor(group, Placed(whole, home),
                                               {"cuda", *CudaDeviceCount()})
                          .value();
    EXPECT_TRUE(Holds(fsdp.local_tensors().at(0), home, chunk));
    EXPECT_TRUE(Holds(AllGather(group, fsdp).value(), home, whole));
  });
}

TEST_F(GpuShardingTest, CheckpointsGoFromDevicesToDevices) {
  const std::string path =
      absl::StrCat(::testing::TempDir(), "/gpu-", getpid());
  OnRanks(2, [&](const ProcessGroup& group) {
    const int rank = group.rank().value();
    // The large one takes several chunks to write and several slabs to read.
    const TensorDict model = {{"large", Noise(DType::kF32, {1500, 1501}, 1)},
                              {"small", Iota({1, 3})}};
    const auto spread = [&](int dim, int shift) {
      return [=](const std::string&, const TensorType&) {
        return Spread(dim, group, shift);
      };
    };
    const auto rows = ShardTensors(group, model, spread(0, 0)).value();
    for (const auto format : {SaveFormat::kHuggingFace, SaveFormat::kPerRank}) {
      SaveOptions widening;
      widening.format = format;
      widening.dtype = DType::kF64;
      ASSERT_OK(SaveCheckpoint(group, path, rows, widening));
      EXPECT_TRUE(SameBits(Checkpoint::Open(path)->ReadAll()->at("large"),
                           ReferenceCast(model.at("large"), DType::kF64)));
    }
    ASSERT_OK(SaveCheckpoint(group, path, rows));
    const auto columns = LoadShardedTensors(group, path, spread(1, 1)).value();
    const auto mesh = Mesh::Create({2})->On(Gpu(rank));
    const auto addends =
        LoadDTensors(group, path,
                     [&](const std::string&, const TensorType&) {
                       return MeshShardingSpec::Create(mesh, {Partial()});
                     },
                     {{{"small"}}})
            .value();
    EXPECT_TRUE(Holds(AllGather(group, addends)->at("small"), Gpu(rank),
                      model.at("small")));

    const std::string file = absl::StrCat(path, "/", rank, ".copy");
    const Tensor strided =
        Placed(Blank({DType::kI64, ShapeOf({1, 3})}), Gpu(0));
    ASSERT_OK(Checkpoint::Open(path)->ReadInto({{"small", strided}}));
    ASSERT_OK(WriteSafetensors(file, {{"a", strided}, {"b", strided}}));
    EXPECT_TRUE(
        SameBits(ReadSafetensors(file)->tensors.at("b"), model.at("small")));
    EXPECT_OK(
        Checkpoint::Open(file)->ReadInto({{"a", strided}, {"b", strided}}));
    for (const auto& [name, whole] : model) {
      EXPECT_TRUE(Holds(columns.at(name).local_tensors().at(0),
                        AnyDevice(rank + 1), ChunkOf(whole, 1, group)));
    }
  });
  std::filesystem::remove_all(path);
}

}  // namespace
}  // namespace shardkit
