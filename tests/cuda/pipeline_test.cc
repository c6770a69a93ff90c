// What only a fake GPU can show: faults at every call, and how data travelled.

#include <csignal>
#include <cstdint>
#include <filesystem>
#include <string>
#include <thread>
#include <vector>

#include "absl/time/clock.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/collectives/launch/local_ranks.h"
#include "shardkit/shard/checkpoint/load.h"
#include "shardkit/shard/checkpoint/save.h"
#include "shardkit/shard/distribute.h"
#include "shardkit/shard/sharding.h"
#include "shardkit/tensor/copy.h"
#include "shardkit/tensor/cuda/cuda.h"
#include "shardkit/tests/cuda/fake_runtime.h"
#include "shardkit/tests/cuda/faults.h"
#include "shardkit/tests/cuda/gpus.h"
#include "shardkit/tests/support/ranks.h"
#include "shardkit/tests/support/status_matchers.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit {
namespace {

using absl::StatusCode;
using ::testing::HasSubstr;

TEST(FaultTest, AnyCallsFailureReachesEveryRankAndTheGroupGoesOn) {
  OnRanks(
      3,
      [](const ProcessGroup& group) {
        const Tensor expected = Scattered(Iota({5, 6}));
        ASSERT_OK(group.AllReduce(expected));
        for (const bool fatal : {false, true}) {
          Tensor tensor;
          FailEachCall(
              group, fatal,
              [&] { tensor = Placed(Scattered(Iota({5, 6})), Gpu(1)); },
              [&] { return group.AllReduce(tensor); },
              [&] { EXPECT_TRUE(Holds(tensor, Gpu(1), expected)); });
        }
      },
      Cramped());
}

TEST(FaultTest, SoItIsInAReshardASaveAndALoad) {
  const std::string path = ::testing::TempDir() + "/faults";
  OnRanks(2, [&](const ProcessGroup& group) {
    const Tensor whole = Iota({4, 6});
    const Tensor chunk = whole.Chunk(1, 2)->at(group.rank().value());
    const ShardedTensorDict rows = {
        {"w", *ShardTensor(group, whole, OnGpus(0, 0))}};
    const ShardingSpec columns = OnGpus(1, 1);
    const auto rule = [&](const std::string&, const TensorType&) {
      return absl::StatusOr<ShardingSpec>(columns);
    };
    absl::StatusOr<ShardedTensorDict> result;
    const auto reset = [&] { result = ShardedTensorDict(); };
    const auto check = [&] {
      EXPECT_TRUE(Holds(result->at("w").local_tensors()[0], Gpu(1), chunk));
    };
    FailEachCall(
        group, /*fatal=*/false, reset,
        [&] {
          result = Reshard(group, rows, rule);
          return result.status();
        },
        check);
    FailEachCall(
        group, /*fatal=*/false, reset,
        [&] {
          const absl::Status saved = SaveCheckpoint(group, path, rows);
          result = saved.ok() ? LoadShardedTensors(group, path, rule) : saved;
          return result.status();
        },
        check);
  });
  std::filesystem::remove_all(path);
}

TEST(FaultTest, ExhaustedMemoryReachesEveryRankAndNothingLeaks) {
  OnRanks(2, [](const ProcessGroup& group) {
    if (group.rank() == GroupRank(1)) fake_gpu::LimitDeviceMemory(1000);
    EXPECT_THAT(ShardTensor(group, Iota({1000}), OnGpus(0, 0)),
                StatusIs(StatusCode::kResourceExhausted,
                         HasSubstr("4000 bytes on cuda:0")));
    EXPECT_OK(ShardTensor(group, Iota({10}), OnGpus(0, 0)));
    EXPECT_EQ(fake_gpu::counters().device_bytes, 0);
  });
}

TEST(FaultTest, ASlowStreamCountsAsComputing) {
  GroupOptions options;
  options.progress_timeout = absl::Seconds(2);
  OnRanks(
      2,
      [](const ProcessGroup& group) {
        const Tensor tensor =
            Placed(Iota({1 << 16}, group.rank().value()), Gpu(0));
        if (group.rank() == GroupRank(0))
          fake_gpu::Stall(nullptr, absl::Seconds(3));
        ASSERT_OK(group.Broadcast(tensor, GroupRank(0)));
        EXPECT_TRUE(Holds(tensor, Gpu(0), Iota({1 << 16})));
      },
      options);
}

TEST(FaultTest, AStuckStreamTimesOutOnEveryRank) {
  GroupOptions options;
  options.arrival_timeout = absl::Seconds(2);
  OnRanks(
      2,
      [](const ProcessGroup& group) {
        const bool stuck = group.rank() == GroupRank(1);
        if (stuck) fake_gpu::Stall(nullptr, absl::InfiniteDuration());
        EXPECT_THAT(ShardTensor(group, Iota({4}), OnGpus(0, 0)),
                    StatusIs(StatusCode::kDeadlineExceeded,
                             HasSubstr("rank 1 did not")));
        // The unused result is freed only once the device is seen to move.
        EXPECT_EQ(fake_gpu::counters().device_bytes, stuck ? 16 : 0);
        fake_gpu::Stall(nullptr, absl::ZeroDuration());
        EXPECT_OK(Tensor::Zeros(DType::kU8, {1}, Gpu(0)));
        EXPECT_EQ(fake_gpu::counters().device_bytes, 0);
        EXPECT_EQ(fake_gpu::counters().misuses, 0);
      },
      options);
}

TEST(FaultTest, NoCopyOutlivesAnAbortedCall) {
  OnRanks(
      2,
      [](const ProcessGroup& group) {
        const Tensor tensor = Placed(Iota({1 << 16}), Gpu(0));
        std::thread aborter([&] {
          while (group.counters().calls < 2 && group.status().ok())
            std::this_thread::yield();
          absl::SleepFor(absl::Milliseconds(3));
          if (group.rank() == GroupRank(0)) group.Abort();
        });
        absl::Status status;
        while (status.ok()) status = group.AllReduce(tensor, ReduceOp::kMax);
        aborter.join();
        EXPECT_EQ(status.code(), StatusCode::kAborted);
        EXPECT_EQ(fake_gpu::counters().pending_operations, 0);
      },
      Cramped());
}

TEST(PipelineTest, OverlapsInBoundedMemoryAndLeavesTheRestAlone) {
  GroupOptions options;
  options.chunk_bytes = 16 << 10;
  OnRanks(
      2,
      [](const ProcessGroup& group) {
        const Tensor whole = Iota({512, 1024});
        const auto rows =
            ShardTensor(group, Placed(whole, Gpu(0)), OnGpus(0, 0)).value();
        const auto columns = ShardedTensor::Empty(group, OnGpus(1, 0),
                                                  whole.shape(), {DType::kI64})
                                 .value();
        ASSERT_OK(ReshardInto(group, rows, columns));
        ASSERT_OK(FillZero(columns.local_tensors()[0]));
        const Tensor unrelated = Placed(Iota({8}), Gpu(0));
        const auto pending =
            WriteLate(Iota({8}), unrelated, Runtime().CreateStream().value());
        const fake_gpu::Counters before = fake_gpu::counters();
        fake_gpu::ResetCounters();
        ASSERT_OK(ReshardInto(group, rows, columns));

        const fake_gpu::Counters counts = fake_gpu::counters();
        // A quarter leaves, a quarter comes, and a quarter stays on the device.
        EXPECT_EQ(counts.bytes_to_host, whole.num_bytes() / 4);
        EXPECT_EQ(counts.bytes_from_host, whole.num_bytes() / 4);
        EXPECT_GT(counts.copies_2d, 0);
        EXPECT_EQ(counts.kernels, 1);
        EXPECT_GE(counts.overlapping_copies, 1);
        EXPECT_EQ(counts.pinned_bytes,
                  before.pinned_bytes);  // It has run once.
        EXPECT_LE(counts.pinned_bytes - pending[0].num_bytes(),
                  10 * (16 << 10));
        EXPECT_EQ(counts.device_synchronizations, 0);
        EXPECT_EQ(counts.pending_operations, before.pending_operations);
        EXPECT_TRUE(Holds(columns.local_tensors()[0], Gpu(0),
                          whole.Chunk(1, 2)->at(group.rank().value())));
      },
      options);
}

TEST(PipelineTest, MakesAddendsOnTheDevice) {
  OnRanks(2, [](const ProcessGroup& group) {
    const Mesh mesh = Mesh::Create({2})->On(Gpu(0));
    const DTensor rows =
        DistributeTensor(group, Iota({2, 3}, 1),
                         *MeshShardingSpec::Create(mesh, {Shard(0)}))
            .value();
    fake_gpu::ResetCounters();
    const DTensor addend =
        Redistribute(
            group, rows,
            *MeshShardingSpec::Create(mesh, {Partial(ReduceOp::kProduct)}))
            .value();
    EXPECT_EQ(fake_gpu::counters().bytes_from_host, 0);
    EXPECT_EQ(IntsOf(Placed(addend.local(), Device())),
              group.rank() == GroupRank(0) ? Ints({1, 2, 3, 1, 1, 1})
                                           : Ints({1, 1, 1, 4, 5, 6}));
  });
}

TEST(FakeGpuTest, GivesWrongBytesWhenWaitsAreLeftOut) {
  OnRanks(2, [](const ProcessGroup& group) {
    const Tensor tensor = Placed(Iota({100}, group.rank().value()), Gpu(0));
    fake_gpu::IgnoreEventWaits(true);
    ASSERT_OK(group.Broadcast(tensor, GroupRank(0)));
    EXPECT_EQ(static_cast<bool>(Holds(tensor, Gpu(0), Iota({100}))),
              group.rank() == GroupRank(0));
  });
}

TEST(FakeGpuTest, CannotBeReadFromTheHost) {
  const auto read = [](const ProcessGroup&) {
    std::signal(SIGSEGV, SIG_DFL);  // A sanitiser has a handler of its own.
    const Tensor tensor = Placed(Iota({1}), Gpu(0));
    return absl::UnknownError(
        std::to_string(*reinterpret_cast<volatile int64_t*>(tensor.data())));
  };
  EXPECT_THAT(RunLocalRanks(1, read),
              StatusIs(StatusCode::kAborted, HasSubstr("signal 11")));
}

}  // namespace
}  // namespace shardkit
