// Fails each allocation of each public call in turn, on one rank of three.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "shardkit/shard/checkpoint/checkpoint.h"
#include "shardkit/shard/checkpoint/compare.h"
#include "shardkit/shard/checkpoint/convert.h"
#include "shardkit/shard/checkpoint/load.h"
#include "shardkit/shard/checkpoint/safetensors.h"
#include "shardkit/shard/device_mesh.h"
#include "shardkit/shard/distribute.h"
#include "shardkit/shard/fsdp.h"
#include "shardkit/shard/gather.h"
#include "shardkit/shard/sharding.h"
#include "shardkit/tests/support/allocations.h"
#include "shardkit/tests/support/ranks.h"
#include "shardkit/tests/support/specs.h"
#include "shardkit/tests/support/status_matchers.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit {
namespace {

constexpr int kRanks = 3;

// Five dimensions and long names, so that shapes and strings use the heap.
Tensor Weight() { return Iota({3, 1, 1, 2, 3}); }
constexpr char kLongName[] = "model.layers.0.weight";
TensorDict Weights() { return {{kLongName, Weight()}, {"bias", Iota({4})}}; }

// An allocation that the standard library can do without may fail unnoticed.
void ExpectOutcome(const absl::Status& status, bool failed, int64_t& errors) {
  if (status.ok()) return;
  ++errors;
  EXPECT_TRUE(failed) << status;
  EXPECT_EQ(status.code(), absl::StatusCode::kResourceExhausted) << status;
}

using Attempt = absl::FunctionRef<absl::Status()>;

// For a call that does not communicate.
void FailEachLocally(const char* name, Attempt call) {
  int64_t errors = 0;
  bool failed = true;
  for (int64_t index = 0; failed && !::testing::Test::HasFailure(); ++index) {
    SCOPED_TRACE(absl::StrCat(name, ", allocation ", index));
    absl::Status status;
    failed = FailAllocation(index, [&] { status = call(); });
    ExpectOutcome(status, failed, errors);
  }
  EXPECT_GT(errors, 0) << name;
}

void FailEach(const ProcessGroup& group, int victim, const char* name,
              Attempt call) {
  int64_t errors = 0;
  bool failed = true;
  for (int64_t index = 0; failed && !::testing::Test::HasFailure(); ++index) {
    SCOPED_TRACE(
        absl::StrCat(name, ", allocation ", index, " of rank ", victim));
    absl::Status status;
    const bool reached = FailAllocation(
        group.rank().value() == victim ? index : -1, [&] { status = call(); });
    // This also shows that the group still works.
    const Tensor counts = *Tensor::FromValues<int64_t>(
        {2}, {reached ? 1 : 0, status.ok() ? 0 : 1});
    ASSERT_OK(group.AllReduce(counts)) << "after " << status;
    const Ints totals = IntsOf(counts);
    EXPECT_EQ(totals[1], status.ok() ? 0 : kRanks) << status;
    failed = totals[0] > 0;
    ExpectOutcome(status, failed, errors);
  }
  EXPECT_GT(errors, 0) << name;
}

// The arguments are made beforehand, as their allocations are the caller's.
#define FAIL_EACH(...)                      \
  FailEach(group, kRanks - 1, #__VA_ARGS__, \
           [&] { return StatusOf(__VA_ARGS__); })
// Also on the source or the root, which does other work than the rest.
#define FAIL_EACH_AND_ON_ROOT(...) \
  FAIL_EACH(__VA_ARGS__);          \
  FailEach(group, 0, #__VA_ARGS__, [&] { return StatusOf(__VA_ARGS__); })
#define FAIL_EACH_LOCALLY(...) \
  FailEachLocally(#__VA_ARGS__, [&] { return StatusOf(__VA_ARGS__); })

struct OutOfMemory : ::testing::Test {
  const Tensor weight = Weight();
  const WholeTensor whole = weight;
  const TensorDict weights = Weights();
  const ShardingSpec rows = Chunks(0, {0, 1, 2});
  const ShardingSpec columns = Chunks(-1, {2, 0, 2});
  const MeshShardingSpec mesh_rows = OnMesh({kRanks}, {Shard(0)});
  const MeshShardingSpec addends = OnMesh({kRanks}, {Partial()});
  const ShardingRule by_columns = [this](const std::string&,
                                         const TensorType&) { return columns; };
  const MeshRule on_rows = [this](const std::string&, const TensorType&) {
    return mesh_rows;
  };
  const MeshRule as_addends = [this](const std::string&, const TensorType&) {
    return addends;
  };
};

TEST_F(OutOfMemory, Sharding) {
  OnRanks(kRanks, [&](const ProcessGroup& group) {
    const TensorDict given =
        group.rank() == GroupRank(0) ? weights : TensorDict();
    const ShardedTensor tensor = ShardTensor(group, whole, rows).value();
    const ShardedTensor out = ShardTensor(group, whole, columns).value();
    const auto dict = ShardTensors(group, given, by_columns).value();
    FAIL_EACH_AND_ON_ROOT(ShardTensor(group, whole, rows));
    FAIL_EACH_AND_ON_ROOT(ShardTensors(group, given, by_columns));
    FAIL_EACH(Reshard(group, tensor, columns));
    FAIL_EACH(Reshard(group, dict, by_columns));
    FAIL_EACH_AND_ON_ROOT(ShardInto(group, whole, out));
    FAIL_EACH(ReshardInto(group, tensor, out));
    EXPECT_TRUE(SameBits(AllGather(group, out).value(), weight));
  });
}

TEST_F(OutOfMemory, Factories) {
  OnRanks(kRanks, [&](const ProcessGroup& group) {
    const ShardedTensor tensor = ShardTensor(group, whole, rows).value();
    const Tensor& local = tensor.local_tensors().front();
    const Shape& shape = weight.shape();
    const Tensor seven = Iota({}, 7);
    FAIL_EACH(ShardedTensor::Empty(group, rows, shape));
    FAIL_EACH(ShardedTensor::Zeros(group, rows, shape));
    FAIL_EACH(ShardedTensor::Full(group, rows, shape, seven));
    FAIL_EACH(
        ShardedTensor::FromLocalShards(group, tensor.local_shards(), shape));
    FAIL_EACH(ShardedTensor::FromLocalShards(group, tensor.local_shards(),
                                             tensor.metadata()));
    FAIL_EACH(ShardedTensor::FromStackedShards(group, local));
    FAIL_EACH(DTensor::FromLocal(group, local, mesh_rows));
    FAIL_EACH(DeviceMesh::Create(group, {1, kRanks}));
  });
}

TEST_F(OutOfMemory, Distributing) {
  OnRanks(kRanks, [&](const ProcessGroup& group) {
    const ShardedTensor sharded = ShardTensor(group, whole, rows).value();
    const auto sharded_dict = ShardTensors(group, weights, by_columns).value();
    const DTensor tensor = DistributeTensor(group, whole, addends).value();
    const auto dict = DistributeTensors(group, weights, as_addends).value();
    FAIL_EACH_AND_ON_ROOT(DistributeTensor(group, whole, addends));
    FAIL_EACH_AND_ON_ROOT(DistributeTensors(group, weights, on_rows));
    FAIL_EACH(Redistribute(group, tensor, mesh_rows));
    FAIL_EACH(Redistribute(group, dict, as_addends));
    FAIL_EACH(Redistribute(group, sharded, mesh_rows));
    FAIL_EACH(Redistribute(group, sharded_dict, on_rows));
    FAIL_EACH(ToDTensor(group, sharded));
    FAIL_EACH(ToShardedTensor(group, tensor));
  });
}

TEST_F(OutOfMemory, Gathering) {
  OnRanks(kRanks, [&](const ProcessGroup& group) {
    const ShardedTensor tensor = ShardTensor(group, whole, columns).value();
    const auto dict = DistributeTensors(group, weights, on_rows).value();
    const Tensor memory = Iota(weight.shape().dims(), -50);
    const TensorView out = memory;
    std::optional<TensorView> on_root;
    if (group.rank() == GroupRank(0)) on_root = out;
    FAIL_EACH_AND_ON_ROOT(Gather(group, tensor));
    FAIL_EACH_AND_ON_ROOT(Gather(group, dict));
    FAIL_EACH_AND_ON_ROOT(GatherInto(group, tensor, on_root));
    FAIL_EACH(AllGather(group, tensor));
    FAIL_EACH(AllGather(group, dict));
    FAIL_EACH(AllGatherInto(group, tensor, out));
    EXPECT_TRUE(SameBits(out, weight));
  });
}

TEST_F(OutOfMemory, MeshesAndChunks) {
  OnRanks(kRanks, [&](const ProcessGroup& group) {
    const DeviceMesh mesh =
        DeviceMesh::Create(group, {1, kRanks}, {"dp", "tp"}).value();
    const std::vector<std::string> names = {"tp"};
    const ConstTensorView view = weight;
    const TensorType type = whole.type();
    FAIL_EACH_LOCALLY(mesh.Slice(names));
    FAIL_EACH_LOCALLY(mesh.Flatten());
    EXPECT_EQ(CountAllocations([&] { mesh.Group().IgnoreError(); }), 0);
    FAIL_EACH_LOCALLY(mesh.Group("dp"));
    FAIL_EACH_LOCALLY(GetRemoteDeviceStr(GlobalRank(123'456), "cuda", 8));
    FAIL_EACH_LOCALLY(CreateChunkMetadata(type, group.ranks()));
    FAIL_EACH_LOCALLY(CreateChunkShardedTensor(group, view));
    FAIL_EACH_LOCALLY(CreateChunkShardedTensors(group, weights));
    FAIL_EACH_LOCALLY(CreateChunkDTensor(mesh, view));
    FAIL_EACH_LOCALLY(CreateChunkDTensors(mesh, weights));
    const DTensorDict dict = CreateChunkDTensors(mesh, weights).value();
    const DTensor& tensor = dict.at(kLongName);
    // The first call of a group connects its ranks; see the next test.
    ASSERT_OK(AllGatherDTensor(mesh, tensor));
    FAIL_EACH(AllGatherDTensor(mesh, tensor));
    FAIL_EACH(AllGatherDTensors(mesh, dict));
  });
}

TEST_F(OutOfMemory, NoRankWaitsInTheFirstCallOnASlice) {
  for (const int64_t index : {0, 1, 3}) {
    OnRanks(4, [&](const ProcessGroup& group) {
      const DeviceMesh mesh =
          DeviceMesh::Create(group, {2, 2}, {"dp", "tp"}).value();
      const DeviceMesh slice = mesh.Slice({"tp"}).value();
      const DTensor tensor = CreateChunkDTensor(slice, weight).value();
      // No rank leaves before the first slice has done.
      if (group.rank().value() >= 2) return group.Barrier().IgnoreError();
      absl::Status status;
      FailAllocation(group.rank() == GroupRank(1) ? index : -1, [&] {
        status = AllGatherDTensor(slice, tensor).status();
      });
      // Aborted, if it was while the ranks were connecting.
      EXPECT_TRUE(absl::IsResourceExhausted(status) || absl::IsAborted(status))
          << status;
      group.Barrier().IgnoreError();
    });
  }
}

// The weights as one file, as a Hugging Face directory and as per-rank files.
std::vector<std::string> SaveEveryKind(const TensorDict& weights,
                                       const std::string& name) {
  const std::string stem = ::testing::TempDir() + "/" + name;
  const std::vector<std::string> paths = {stem + ".safetensors",
                                          stem + "-indexed", stem + "-ranks"};
  EXPECT_OK(WriteSafetensors(paths[0], weights, {{"step", "100"}}));
  const Checkpoint input = Checkpoint::Open(paths[0]).value();
  EXPECT_OK(ConvertCheckpoint(input, paths[1], {true, 1}));
  EXPECT_OK(ConvertCheckpoint(input, paths[2], {true, 1, 2}));
  return paths;
}

TEST_F(OutOfMemory, Reading) {
  const std::vector<std::string> paths = SaveEveryKind(weights, "reading");
  const Checkpoint plain = Checkpoint::Open(paths[0]).value();
  FAIL_EACH_LOCALLY(ReadSafetensors(paths[0]));
  const std::vector<std::string> names = {kLongName};
  const Layout layout =
      *OnMesh({2}, {StridedShard(4, 2)}).BuildLayout(weight.shape());
  for (const std::string& path : paths) {
    SCOPED_TRACE(path);
    const Checkpoint checkpoint = Checkpoint::Open(path).value();
    const TensorDict targets = Weights();
    const TensorView part = *targets.at(kLongName).Narrow(0, 1, 2);
    FAIL_EACH_LOCALLY(Checkpoint::Open(path));
    FAIL_EACH_LOCALLY(checkpoint.ReadAll());
    FAIL_EACH_LOCALLY(checkpoint.Read(names));
    FAIL_EACH_LOCALLY(checkpoint.ReadInto(targets));
    FAIL_EACH_LOCALLY(checkpoint.ReadPartInto(names[0], {1, 0, 0, 0, 0}, part));
    FAIL_EACH_LOCALLY(checkpoint.ReadLocal(names[0], layout, GlobalRank(0)));
    FAIL_EACH_LOCALLY(CompareCheckpoints(plain, checkpoint));
  }
}

TEST_F(OutOfMemory, Loading) {
  const std::vector<std::string> paths = SaveEveryKind(weights, "loading");
  OnRanks(kRanks, [&](const ProcessGroup& group) {
    const DTensorDict targets = LoadDTensors(group, paths[0], on_rows).value();
    FAIL_EACH(LoadShardedTensors(group, paths[0], by_columns));
    FAIL_EACH(LoadDTensors(group, paths[1], as_addends));
    FAIL_EACH(LoadCheckpointInto(group, paths[2], targets));
    EXPECT_TRUE(
        SameBits(AllGather(group, targets.at(kLongName)).value(), weight));
  });
}

}  // namespace
}  // namespace shardkit
