// Prepared calls, over every transport.

#include <cstdint>
#include <thread>
#include <utility>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/tests/collectives/every_call.h"
#include "shardkit/tests/support/ranks.h"
#include "shardkit/tests/support/status_matchers.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit {
namespace {

TEST(PreparedCallTest, RunsManyTimesWithOneAgreementAndMeetsPlainCalls) {
  OnGroupsOf({1, 3}, [](const ProcessGroup& group) {
    for (const bool strided : {false, true}) {
      for (const BoundCall& call :
           EveryCall(group, strided ? 32 : 5, strided)) {
        SCOPED_TRACE(call.name);
        const int64_t calls = group.counters().calls;
        const PreparedCall prepared = call.prepare();
        for (int step = 0; step < 3; ++step) {
          call.fill(step);
          ASSERT_OK(step == group.rank().value() ? call.plain()
                                                 : prepared.Run());
          call.check(step);
        }
        EXPECT_EQ(group.counters().calls, calls + 3 * call.calls);
      }
    }
  });
}

TEST(PreparedCallTest, EachCanBeStartedAndMeetsPlainCalls) {
  OnGroupsOf({3}, [](const ProcessGroup& group) {
    for (const BoundCall& call : EveryCall(group, 32, /*strided=*/true)) {
      SCOPED_TRACE(call.name);
      for (int step = 0; step < 2; ++step) {
        call.fill(step);
        ASSERT_OK(step == group.rank().value() ? call.plain()
                                               : call.prepare().Start().Wait());
        call.check(step);
      }
    }
  });
}

TEST(PreparedCallTest, ReportsABadArgumentOnEveryRankAtEachRun) {
  OnRanks(3, [](const ProcessGroup& group) {
    const bool odd = group.rank() == GroupRank(1);
    const Tensor tensor = Iota({4});
    const PreparedCall bad_root =
        group.PrepareBroadcast(tensor, GroupRank(odd ? 3 : 0));
    const PreparedCall bad_shape =
        group.PrepareAllReduce(tensor.Narrow(0, 0, odd ? 3 : 4).value());
    const std::vector<Tensor> pieces(3, Iota({2}));
    const std::vector<Tensor> out = {Iota({odd ? 3 : 2}), Iota({2}), Iota({2})};
    const PreparedCall bad_output = group.PrepareAllToAll(pieces, out);
    for (int run = 0; run < 2; ++run) {
      EXPECT_THAT(bad_root.Run(), IsInvalid("the root is group rank 3"));
      EXPECT_THAT(bad_shape.Run(),
                  IsInvalid("rank 0 has [4], but rank 1 has [3]"));
      EXPECT_THAT(bad_output.Run(),
                  IsInvalid("rank 0's piece is I64[3]; expected I64[2]"));
    }
    EXPECT_THAT(group.PrepareSend(tensor, group.rank()).Run(),
                IsInvalid("this rank itself"));
    EXPECT_THAT(group.PrepareReceive(tensor, GroupRank(-1)).Run(),
                IsInvalid("expected 0 to 2"));
    EXPECT_EQ(IntsOf(tensor), Ints({0, 1, 2, 3}));
    EXPECT_OK(group.Barrier());
  });
}

TEST(PreparedCallTest, KeepsItsGroupAndItsListsAndCanBeMoved) {
  OnRanks(2, [](const ProcessGroup& world) {
    const Tensor piece = Iota({3000}, world.rank().value());
    const Tensor out = Iota({2, 3000});
    const auto prepare = [&] {
      const ProcessGroup group = *world.Subgroup(world.ranks()).value();
      return group.PrepareAllGather(piece.Reshape({1, -1}).value(),
                                    out.Chunk(0, 2).value());
    };
    PreparedCall call;
    EXPECT_EQ(call.Run().code(), absl::StatusCode::kFailedPrecondition);
    call = prepare();
    ASSERT_OK(call.Run());
    call = prepare();
    const PreparedCall moved = std::move(call);
    ASSERT_OK(moved.Run());
    EXPECT_EQ(out.At<int64_t>({1, 2999}).value(), 3000);
    // NOLINTNEXTLINE(bugprone-use-after-move)
    EXPECT_EQ(call.Run().code(), absl::StatusCode::kFailedPrecondition);
  });
}

TEST(PreparedCallTest, CanBePreparedWhileTheGroupIsInACall) {
  OnRanks(2, [](const ProcessGroup& group) {
    const Tensor busy = Scattered(Iota({100, 100}));
    const Tensor tensor = Scattered(Iota({200, 100}));
    PreparedCall sum;
    std::thread preparer([&] {
      for (int i = 0; i < 50; ++i) sum = group.PrepareAllReduce(tensor);
    });
    for (int i = 0; i < 20; ++i)
      EXPECT_OK(group.AllReduce(busy, ReduceOp::kMax));
    preparer.join();
    ASSERT_OK(sum.Run());
    EXPECT_EQ(tensor.At<int64_t>({199, 99}).value(), 2 * 19999);
    EXPECT_TRUE(SameBits(busy, Iota({100, 100})));
  });
}

TEST(MixedCallsTest, ASendThatMeetsACollectiveEndsTheGroup) {
  OnRanks(3, [](const ProcessGroup& group) {
    EXPECT_THAT(group.rank() == GroupRank(0)
                    ? group.Send(Iota({2}), GroupRank(1))
                    : group.Barrier(),
                StatusIs(absl::StatusCode::kAborted,
                         ::testing::HasSubstr("rank 0 is in Send or Receive")));
    EXPECT_EQ(group.status().code(), absl::StatusCode::kAborted);
  });
}

}  // namespace
}  // namespace shardkit
