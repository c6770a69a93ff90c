// Data that goes from device to device between the ranks of one host.

#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/collectives/call/communicator.h"
#include "shardkit/shard/checkpoint/background_saver.h"
#include "shardkit/shard/checkpoint/load.h"
#include "shardkit/shard/distribute.h"
#include "shardkit/shard/mapping.h"
#include "shardkit/shard/plan.h"
#include "shardkit/tensor/copy.h"
#include "shardkit/tensor/cuda/cuda.h"
#include "shardkit/tests/cuda/gpus.h"
#include "shardkit/tests/faults/job.h"
#include "shardkit/tests/support/ranks.h"
#include "shardkit/tests/support/reference_casts.h"
#include "shardkit/tests/support/status_matchers.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit {
namespace {

using GpuRingTest = GpuTest;
using ::testing::HasSubstr;

Device GpuOf(const ProcessGroup& group) { return Gpu(group.rank().value()); }

void ExpectSameAsOnHost(const ProcessGroup& group, const Tensor& values,
                        Device device, ReduceOp op = ReduceOp::kSum) {
  const Tensor placed = Placed(values, device);
  ASSERT_OK(group.AllReduce(values, op));
  ASSERT_OK(group.AllReduce(placed, op));
  EXPECT_TRUE(Holds(placed, device, values));
}

TEST_F(GpuRingTest, ReducesAsTheHostDoesWhileTheSlotsGoRound) {
  GroupOptions options;
  options.chunk_bytes = 1024;
  for (const int ranks : {2, 4}) {
    OnRanks(
        ranks,
        [](const ProcessGroup& group) {
          for (const DType dtype : {DType::kBF16, DType::kF32}) {
            const Tensor values =
                Noise(dtype, {301, 299}, group.rank().value());
            ExpectSameAsOnHost(group, Scattered(values), GpuOf(group),
                               ReduceOp::kAvg);
            ExpectSameAsOnHost(group, values, GpuOf(group));
          }
          const Tensor halves =
              Noise(DType::kF16, {50000}, group.rank().value());
          const Tensor wide = Noise(DType::kF32, {50000}, 0);
          const Tensor placed = Placed(Scattered(wide), GpuOf(group));
          ASSERT_OK(group.AllReduceInto(halves, wide));
          ASSERT_OK(group.AllReduceInto(Placed(halves, GpuOf(group)), placed));
          EXPECT_TRUE(Holds(placed, GpuOf(group), wide));
          const GroupTransports used = group.transports();
          // An addend that comes over TCP keeps its whole reduction on the
          // host.
          EXPECT_EQ(group.communicator().CountDeviceRingPeers(),
                    used.tcp_peers > 0 ? 0 : group.size() - 1)
              << used.note;
        },
        options);
  }
}

TEST_F(GpuRingTest, IsUsedByDefaultFromHalfAMiB) {
  OnRanks(2, [](const ProcessGroup& group) {
    for (const int64_t count : {(1 << 16) - 1, 1 << 16}) {
      const Tensor tensor =
          Placed(Iota({count}, group.rank().value()), GpuOf(group));
      ASSERT_OK(group.Broadcast(tensor, GroupRank(0)));
      EXPECT_TRUE(Holds(tensor, GpuOf(group), Iota({count})));
      EXPECT_EQ(group.communicator().CountDeviceRingPeers(),
                count == 1 << 16 ? group.transports().shared_memory_peers : 0);
    }
  });
}

TEST_F(GpuRingTest, APreparedCallFollowsItsPeersFromDeviceToHostAndBack) {
  OnRanks(
      3,
      [](const ProcessGroup& group) {
        const int rank = group.rank().value();
        const Tensor own = Placed(Iota({30000}), GpuOf(group));
        const PreparedCall sum = group.PrepareAllReduce(own);
        for (int round = 0; round < 4; ++round) {
          ASSERT_OK(Copy(Iota({30000}), own));
          const Tensor tensor =
              rank == 1 && round % 2 == 1 ? Iota({30000}) : own;
          ASSERT_OK(tensor.device().is_cpu() ? group.AllReduce(tensor)
                                             : sum.Run());
          const Ints sums = IntsOf(Placed(tensor, Device()));
          for (int64_t i = 0; i < 30000; ++i) ASSERT_EQ(sums[i], 3 * i);
        }
      },
      WithRingsFrom16KiB());
}

TEST_F(GpuRingTest, OneRankCanTurnItOffAndItsPeersSayWhy) {
  Job job;
  job.Run(3, [&](int rank) {
    if (rank == 2) setenv("SHARDKIT_DEVICE_RING", "0", 1);
    const ProcessGroup group =
        job.Form(rank, 3, WithRingsFrom16KiB(PatientOptions())).value();
    ExpectSameAsOnHost(group, Noise(DType::kF32, {90000}, rank), GpuOf(group));
    const auto all = group.AllGather(Placed(Iota({9000}, rank), GpuOf(group)));
    for (int i = 0; i < 3; ++i)
      EXPECT_TRUE(Holds(all->at(i), GpuOf(group), Iota({9000}, i)));
    const GroupTransports used = group.transports();
    if (used.tcp_peers > 0) return;
    EXPECT_EQ(group.communicator().CountDeviceRingPeers(), rank == 2 ? 0 : 1);
    EXPECT_THAT(used.note, HasSubstr("the ring is off"));
  });
}

TEST_F(GpuRingTest, StartedSendsCrossAndFollowTheCallersStream) {
  OnRanks(2, [](const ProcessGroup& group) {
    const int rank = group.rank().value();
    ASSERT_OK(SetCudaDevice(GpuOf(group).index()));
    const Tensor out = Placed(Iota({1 << 16}, 9), GpuOf(group));
    const Tensor in = Placed(Iota({1 << 16}, 9), GpuOf(group));
    const PreparedCall send = group.PrepareSend(out, GroupRank(1 - rank));
    const PreparedCall receive = group.PrepareReceive(in, GroupRank(1 - rank));
    void* const stream = Runtime().CreateStream().value();
    const CudaStreamScope scope(GpuOf(group), stream);
    for (int round = 0; round < 2; ++round) {
      const auto pending =
          WriteLate(Iota({1 << 16}, rank + round), out, stream);
      const Work sent = send.Start();
      const Work received = receive.Start();
      ASSERT_OK(sent.Wait());
      ASSERT_OK(received.Wait());
      EXPECT_TRUE(Holds(in, GpuOf(group), Iota({1 << 16}, 1 - rank + round)));
    }
    EXPECT_EQ(group.communicator().CountDeviceRingPeers(),
              group.transports().shared_memory_peers);
  });
}

TEST_F(GpuRingTest, APeerThatDiesWithTheRingOpenEndsTheGroupButNotTheDevice) {
  Job job;
  job.RunThenRegroup(
      3, PatientOptions(),
      [](const ProcessGroup& group) {
        const Tensor tensor = Placed(Iota({1 << 18}), GpuOf(group));
        ASSERT_OK(group.AllReduce(tensor, ReduceOp::kMax));
        if (group.rank() == GroupRank(1)) {
          std::thread([] {
            absl::SleepFor(absl::Milliseconds(50));
            std::raise(SIGKILL);
          }).detach();
        }
        absl::Status status;
        while (status.ok()) status = group.AllReduce(tensor, ReduceOp::kMax);
        EXPECT_THAT(status, StatusIs(absl::StatusCode::kUnavailable,
                                     HasSubstr("rank 1")));
        ASSERT_OK(Copy(Iota({1 << 18}, 1), tensor));
        EXPECT_TRUE(
            Holds(Clone(tensor).value(), GpuOf(group), Iota({1 << 18}, 1)));
      },
      /*victim=*/1);
}

TEST_F(GpuRingTest, AMappingFusesTransposesAndCastsInAPlanAndALoad) {
  const std::string path =
      absl::StrCat(::testing::TempDir(), "/mapped-", getpid());
  OnRanks(
      2,
      [&](const ProcessGroup& group) {
        const Mapping mapping =
            *Mapping::Create({Mapping::Rule({"a", "b"}, {"ab"})
                                  .Concat(0)
                                  .Permute({1, 0})
                                  .Cast(DType::kBF16)});
        const Tensor both = Noise(DType::kF32, {700, 400}, 1);
        const Tensor expected =
            ReferenceCast(*both.Transpose(0, 1), DType::kBF16)
                .Chunk(0, 2)
                ->at(group.rank().value());
        const auto rows = *MeshShardingSpec::Create(
            Mesh::Create({2})->On(GpuOf(group)), {Shard(0)});
        DTensorDict model;
        Plan::PlacedDict sources;
        std::vector<Tensor> locals;
        for (const auto& [name, part] :
             {std::pair("a", *both.Narrow(0, 0, 500)),
              {"b", *both.Narrow(0, 500, 200)}}) {
          const DTensor tensor = DistributeTensor(group, part, rows).value();
          model.emplace(name, tensor);
          sources.emplace(name, Plan::Placed{DType::kF32, tensor.layout()});
          locals.push_back(tensor.local());
        }
        const Tensor out =
            Placed(Noise(DType::kBF16, {200, 700}, 2), GpuOf(group));
        const Layout fused = *rows.BuildLayout(ShapeOf({400, 700}));
        ASSERT_OK(Plan::CreateMapped(group, mapping, sources,
                                     {{"ab", {DType::kBF16, fused}}})
                      ->Run(locals, {out}));
        EXPECT_TRUE(Holds(out, GpuOf(group), expected));

        ASSERT_OK(BackgroundSaver::Create(group)->Start(path, model).Wait());
        LoadOptions options;
        options.mapping = mapping;
        const auto loaded = LoadDTensors(
            group, path,
            [&](const std::string&, const TensorType&) {
              return MeshShardingSpec(rows);
            },
            options);
        ASSERT_OK(loaded);
        EXPECT_TRUE(Holds(loaded->at("ab").local(), GpuOf(group), expected));
      },
      WithRingsFrom16KiB());
  std::filesystem::remove_all(path);
}

}  // namespace
}  // namespace shardkit
