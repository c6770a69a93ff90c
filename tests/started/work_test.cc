// Started collective calls and their callbacks, when nothing goes wrong.

#include "shardkit/collectives/work.h"

#include <optional>
#include <stdexcept>
#include <thread>
#include <vector>

#include "absl/time/clock.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/tests/faults/job.h"
#include "shardkit/tests/support/ranks.h"
#include "shardkit/tests/support/status_matchers.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit {
namespace {

using ::testing::HasSubstr;

// Starts an all-reduce that cannot end before rank 0 has run `on_rank_0`.
void WhileInFlight(const ProcessGroup& group, const Tensor& tensor,
                   std::optional<Work>& work,
                   absl::FunctionRef<void()> on_rank_0) {
  const ProcessGroup side = *group.Subgroup(group.ranks()).value();
  const bool first = group.rank() == GroupRank(0);
  if (first) {
    work = group.PrepareAllReduce(tensor).Start();
    on_rank_0();
  }
  ASSERT_OK(side.Barrier());
  if (!first) work = group.PrepareAllReduce(tensor).Start();
}

TEST(WorkTest, ProgressesWithoutAWait) {
  OnRanks(3, [](const ProcessGroup& group) {
    const Tensor tensor = Iota({300'000});
    const Work work = group.PrepareAllReduce(tensor).Start();
    const absl::Time deadline = absl::Now() + kPromptly;
    while (!work.IsDone()) {
      ASSERT_LT(absl::Now(), deadline);
      absl::SleepFor(absl::Milliseconds(1));
    }
    EXPECT_EQ(tensor.At<int64_t>({299'999}).value(), 3 * 299'999);
    EXPECT_OK(work.Wait());
    EXPECT_OK(work.Wait());
  });
}

TEST(WorkTest, ManyRunInOrderAndABlockingCallFollowsThem) {
  OnGroupsOf({1, 2, 3}, [](const ProcessGroup& group) {
    const Tensor tensor = Iota({20}, 1);
    const PreparedCall sum = group.PrepareAllReduce(tensor);
    std::vector<Work> works;
    int64_t factor = 1;
    for (int i = 0; i < 30; ++i, factor *= group.size()) {
      // Ranks may use different forms.
      if (group.rank() == GroupRank(1) && i % 7 == 0) {
        ASSERT_OK(sum.Run());
      } else {
        works.push_back(sum.Start());
      }
    }
    ASSERT_OK_AND_ASSIGN(const auto all, group.AllGather(tensor));
    for (const Tensor& piece : all) EXPECT_EQ(IntsOf(piece)[19], 20 * factor);
    for (const Work& work : works) {
      EXPECT_TRUE(work.IsDone());
      EXPECT_OK(work.Wait());
    }
  });
}

TEST(WorkTest, AnErrorReachesEveryRankAndLaterCallsWork) {
  OnRanks(3, [](const ProcessGroup& group) {
    const int rank = group.rank().value();
    const Tensor odd = Iota({rank == 2 ? 5 : 4});
    const Tensor tensor = Iota({2}, 1);
    const std::vector<Tensor> outs = {Iota({4}), Iota({4}), Iota(odd.shape())};
    const Work mismatch = group.PrepareAllReduce(odd).Start();
    const Work bad =
        group.PrepareBroadcast(tensor, GroupRank(9 * rank)).Start();
    // This one finds its error in further calls of its own.
    const Work wrong =
        group
            .PrepareAllToAll({odd, odd, odd}, {outs[0], outs[1],
                                               rank == 2 ? Iota({5}) : outs[2]})
            .Start();
    const Work good = group.PrepareAllReduce(tensor).Start();
    EXPECT_OK(good.Wait());
    EXPECT_EQ(IntsOf(tensor), Ints({3, 6}));
    EXPECT_THAT(mismatch.Wait(), IsInvalid("disagree on the shape"));
    EXPECT_THAT(bad.Wait(), IsInvalid("the root is group rank"));
    EXPECT_THAT(wrong.Wait(), IsInvalid("the output for rank 2's piece"));
  });
}

TEST(WorkTest, ATimedWaitLeavesItRunning) {
  OnRanks(2, [](const ProcessGroup& group) {
    const Tensor tensor = Iota({2}, 1);
    std::optional<Work> work;
    WhileInFlight(group, tensor, work, [&] {
      EXPECT_FALSE(work->IsDone());
      EXPECT_FALSE(work->WaitFor(-absl::InfiniteDuration()));
      EXPECT_FALSE(work->WaitFor(absl::Milliseconds(20)));
    });
    std::thread other([&] { EXPECT_TRUE(work->WaitFor(absl::Hours(1e9))); });
    EXPECT_TRUE(work->WaitFor(absl::InfiniteDuration()));
    other.join();
    EXPECT_EQ(IntsOf(tensor), Ints({2, 4}));
  });
}

TEST(WorkTest, DroppingOrReplacingOneWaitsForIt) {
  OnRanks(2, [](const ProcessGroup& group) {
    const Tensor tensor = Iota({2}, 1);
    const auto start = [&] {
      if (group.rank() == GroupRank(1)) absl::SleepFor(absl::Milliseconds(20));
      return group.PrepareAllReduce(tensor).Start();
    };
    start();
    EXPECT_EQ(IntsOf(tensor), Ints({2, 4}));
    Work work = start();
    work = Work();
    EXPECT_EQ(IntsOf(tensor), Ints({4, 8}));
  });
}

TEST(WorkTest, AnEmptyOneIsDoneWithAnError) {
  const auto empty =
      StatusIs(absl::StatusCode::kFailedPrecondition, HasSubstr("is empty"));
  EXPECT_TRUE(Work().IsDone());
  EXPECT_THAT(Work().Wait(), empty);
  EXPECT_THAT(PreparedCall().Start().Wait(), empty);
}

TEST(CallbackTest, EachRunsOnceInOrderBeforeTheWaitEnds) {
  OnRanks(2, [](const ProcessGroup& group) {
    const Tensor tensor = Iota({2}, 1);
    std::vector<int> seen;
    std::optional<Work> work;
    WhileInFlight(group, tensor, work, [&] {
      for (int i = 0; i < 3; ++i) {
        work->OnDone([&, i](const absl::Status& status) {
          EXPECT_OK(status);
          EXPECT_EQ(IntsOf(tensor), Ints({2, 4}));
          EXPECT_TRUE(work->IsDone());
          EXPECT_OK(work->Wait());
          absl::SleepFor(absl::Milliseconds(5));
          seen.push_back(i);
        });
      }
    });
    ASSERT_OK(work->Wait());
    work->OnDone([&](const absl::Status&) { seen.push_back(3); });
    EXPECT_EQ(seen, group.rank() == GroupRank(0) ? std::vector({0, 1, 2, 3})
                                                 : std::vector({3}));
  });
}

TEST(CallbackTest, MayCallTheGroup) {
  OnRanks(2, [](const ProcessGroup& group) {
    const Tensor tensor = Iota({2}, 1);
    const auto twice_more = [&](const absl::Status&) {
      EXPECT_OK(group.AllReduce(tensor));
      EXPECT_OK(group.PrepareAllReduce(tensor).Start().Wait());
    };
    std::optional<Work> work;
    WhileInFlight(group, tensor, work, [&] { work->OnDone(twice_more); });
    if (group.rank() == GroupRank(1)) work->OnDone(twice_more);
    ASSERT_OK(group.Barrier());
    EXPECT_EQ(IntsOf(tensor), Ints({8, 16}));
  });
}

TEST(CallbackTest, MayDropTheWorkAndTheGroup) {
  OnRanks(2, [](const ProcessGroup& world) {
    const Tensor tensor = Iota({2}, 1);
    std::optional<ProcessGroup> group = world.Subgroup(world.ranks()).value();
    std::optional<PreparedCall> sum = group->PrepareAllReduce(tensor);
    Counter dropped;
    std::optional<Work> work;
    if (world.rank() == GroupRank(1)) {
      ASSERT_OK(world.Barrier());
    }
    work = sum->Start();
    work->OnDone([&](const absl::Status&) {
      if (world.rank() == GroupRank(0)) work.reset();
      sum.reset();
      group.reset();
      dropped.Add();
    });
    if (world.rank() == GroupRank(0)) {
      ASSERT_OK(world.Barrier());
    }
    dropped.AwaitAtLeast(1);
    EXPECT_EQ(IntsOf(tensor), Ints({2, 4}));
    ExpectWorks(world);
  });
}

TEST(CallbackTest, AnExceptionBecomesTheResult) {
  OnRanks(2, [](const ProcessGroup& group) {
    const Tensor tensor = Iota({2});
    std::optional<Work> work;
    WhileInFlight(group, tensor, work, [&] {
      work->OnDone([](const absl::Status&) { throw std::runtime_error("no"); });
    });
    EXPECT_EQ(work->Wait().ok(), group.rank() == GroupRank(1));
    ExpectWorks(group);
  });
}

}  // namespace
}  // namespace shardkit
