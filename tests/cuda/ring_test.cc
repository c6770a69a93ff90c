// What only a fake GPU can show of the device ring.

#include <cstdint>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/collectives/call/communicator.h"
#include "shardkit/shard/sharding.h"
#include "shardkit/tensor/copy.h"
#include "shardkit/tests/cuda/fake_runtime.h"
#include "shardkit/tests/cuda/faults.h"
#include "shardkit/tests/cuda/gpus.h"
#include "shardkit/tests/faults/job.h"
#include "shardkit/tests/support/ranks.h"
#include "shardkit/tests/support/status_matchers.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

TEST(RingTest, AReshardNeverTouchesTheHostNorWaitsForTheDevice) {
  OnRanks(2, [](const ProcessGroup& group) {
    const Tensor whole = Iota({512, 1024});
    const auto rows =
        ShardTensor(group, Placed(whole, Gpu(0)), OnGpus(0, 0)).value();
    ASSERT_OK(Reshard(group, rows, OnGpus(1, 0)));
    const Tensor unrelated = Placed(Iota({8}), Gpu(0));
    const auto pending =
        WriteLate(Iota({8}), unrelated, Runtime().CreateStream().value());
    const fake_gpu::Counters before = fake_gpu::counters();
    fake_gpu::ResetCounters();
    ASSERT_OK(Reshard(group, rows, OnGpus(1, 0)));
    const auto columns = Reshard(group, rows, OnGpus(1, 0)).value();

    const fake_gpu::Counters counts = fake_gpu::counters();
    EXPECT_EQ(counts.bytes_to_host + counts.bytes_from_host, 0);
    EXPECT_EQ(counts.device_synchronizations, 0);
    EXPECT_EQ(counts.pending_operations, before.pending_operations);
    EXPECT_EQ(counts.imports, 0);
    EXPECT_EQ(counts.exported_bytes, before.exported_bytes);
    EXPECT_EQ(counts.misuses, 0);
    EXPECT_TRUE(Holds(columns.local_tensors()[0], Gpu(0),
                      whole.Chunk(1, 2)->at(group.rank().value())));
  });
}

TEST(RingTest, ManySmallTensorsShareFewLaunches) {
  OnRanks(
      2,
      [](const ProcessGroup& group) {
        std::vector<Tensor> tensors;
        tensors.reserve(1000);
        for (int i = 0; i < 1000; ++i)
          tensors.push_back(Placed(Iota({64}, i), Gpu(0)));
        fake_gpu::ResetCounters();
        ASSERT_OK(group.AllReduceMany(tensors, ReduceOp::kMax));
        EXPECT_LT(
            fake_gpu::counters().kernels + fake_gpu::counters().plain_copies,
            120);
        EXPECT_TRUE(Holds(tensors[777], Gpu(0), Iota({64}, 777)));
      },
      WithRingsFrom16KiB());
}

TEST(RingTest, ALargeTransposeUsesTiles) {
  InOneProcess([] {
    ASSERT_OK(Clone(Placed(*Iota({300, 300}).Transpose(0, 1), Gpu(0))));
    EXPECT_EQ(fake_gpu::counters().tiled_kernels, 1);
  });
}

TEST(RingTest, SubgroupsShareOneRingAndCloseWhatTheyOpened) {
  OnRanks(2, [](const ProcessGroup& group) {
    const Tensor tensor = Placed(Iota({1 << 16}), Gpu(0));
    for (int i = 0; i < 3; ++i) {
      const ProcessGroup twin = **group.Subgroup(group.ranks());
      ASSERT_OK(twin.Broadcast(tensor, GroupRank(0)));
      EXPECT_EQ(fake_gpu::counters().imported_bytes > 0,
                group.rank() == GroupRank(1));
    }
    EXPECT_EQ(fake_gpu::counters().imported_bytes, 0);
    EXPECT_LT(fake_gpu::counters().exported_bytes, 65 << 20);
  });
}

TEST(RingTest, APairThatCannotProveItStaysStagedAndBothSayWhy) {
  using fake_gpu::Ipc;
  for (const auto& [fault, why] :
       {std::pair(Ipc::kNoExport, "out of memory"),
        {Ipc::kNoImport, "invalid resource handle"},
        {Ipc::kWrongMemory, "gave the wrong bytes"}}) {
    OnRanks(2, [&, fault = fault, why = why](const ProcessGroup& group) {
      const int rank = group.rank().value();
      if (rank == (fault == Ipc::kNoExport ? 0 : 1)) fake_gpu::SetIpc(fault);
      for (int round = 0; round < 2; ++round) {
        const Tensor tensor = Placed(Iota({1 << 16}, rank + round), Gpu(rank));
        ASSERT_OK(group.Broadcast(tensor, GroupRank(0)));
        EXPECT_TRUE(Holds(tensor, Gpu(rank), Iota({1 << 16}, round)));
      }
      EXPECT_LE(fake_gpu::counters().imports, 1);
      EXPECT_EQ(group.communicator().CountDeviceRingPeers(), 0);
      EXPECT_THAT(group.transports().note,
                  AllOf(HasSubstr("from rank 0 to rank 1"), HasSubstr(why)));
    });
  }
}

TEST(RingTest, AReductionWithNoRoomForItsSumsStaysStagedAndSaysWhy) {
  for (const bool has_a_ring : {false, true}) {
    OnRanks(2, [&](const ProcessGroup& group) {
      const Tensor tensor = Placed(Iota({1 << 18}), Gpu(0));
      if (has_a_ring) {
        ASSERT_OK(group.Broadcast(tensor, GroupRank(0)));
      }
      if (group.rank() == GroupRank(0))
        fake_gpu::SetIpc(fake_gpu::Ipc::kNoExport);
      ASSERT_OK(group.AllReduce(tensor));
      const Tensor expected = Iota({1 << 18});
      ASSERT_OK(group.AllReduce(expected));
      EXPECT_TRUE(Holds(tensor, Gpu(0), expected));
      EXPECT_THAT(group.transports().note, HasSubstr("out of memory"));
    });
  }
}

TEST(RingTest, ARankWhoseTensorsAreNotOnOneGpuSaysSo) {
  for (const bool two_gpus : {false, true}) {
    OnRanks(2, [&](const ProcessGroup& group) {
      const Device other = two_gpus ? Gpu(1) : Device();
      const int rank = group.rank().value();
      const std::vector<Tensor> tensors = {
          Placed(Iota({1 << 18}, rank), Gpu(0)),
          Placed(Iota({1 << 18}, rank), other)};
      ASSERT_OK(group.AllReduceMany(tensors, ReduceOp::kMin));
      EXPECT_TRUE(Holds(tensors[1], other, Iota({1 << 18})));
      EXPECT_THAT(group.transports().note, HasSubstr("not all on one GPU"));
    });
  }
}

TEST(RingTest, OneAddendOnTheHostStagesTheOthersWhichSaySo) {
  OnRanks(3, [](const ProcessGroup& group) {
    const bool on_gpu = group.rank() != GroupRank(1);
    ASSERT_OK(
        group.AllReduce(Placed(Iota({1 << 18}), on_gpu ? Gpu(0) : Device())));
    const std::string note = group.transports().note;
    EXPECT_EQ(note.empty(), !on_gpu);
    EXPECT_THAT(note, HasSubstr(on_gpu ? "another addend" : ""));
  });
}

TEST(RingTest, AnyCallsFailureReachesEveryRankAndTheGroupGoesOn) {
  OnRanks(
      3,
      [](const ProcessGroup& group) {
        const Tensor expected = Scattered(Iota({15, 16}));
        ASSERT_OK(group.AllReduce(Placed(expected, Gpu(1))));
        ASSERT_OK(group.AllReduce(expected));
        ASSERT_GT(group.communicator().CountDeviceRingPeers(), 0);
        for (const bool fatal : {false, true}) {
          Tensor tensor;
          FailEachCall(
              group, fatal,
              [&] { tensor = Placed(Scattered(Iota({15, 16})), Gpu(1)); },
              [&] { return group.AllReduce(tensor); },
              [&] { EXPECT_TRUE(Holds(tensor, Gpu(1), expected)); });
        }
      },
      Cramped());
}

TEST(RingTest, APeerMayDieAtAnyPointOfACall) {
  for (const int calls : {0, 5, 9, 14, 20, 30, 45, 70}) {
    Job job;
    GroupOptions options = PatientOptions();
    options.chunk_bytes = 4096;
    job.RunThenRegroup(
        2, options,
        [&](const ProcessGroup& group) {
          const Tensor tensor = Placed(Iota({1 << 17}), Gpu(0));
          if (group.rank() == GroupRank(1)) fake_gpu::DieAfter(calls);
          EXPECT_THAT(
              group.AllReduce(tensor),
              StatusIs(absl::StatusCode::kUnavailable, HasSubstr("rank 1")));
          EXPECT_EQ(fake_gpu::counters().pending_operations, 0);
          EXPECT_EQ(fake_gpu::counters().misuses, 0);
        },
        /*victim=*/1);
  }
}

}  // namespace
}  // namespace shardkit
