// What may befall a process that has started calls.

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <optional>
#include <vector>

#include "absl/time/clock.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/tests/faults/job.h"
#include "shardkit/tests/faults/no_new_threads.h"
#include "shardkit/tests/support/allocations.h"
#include "shardkit/tests/support/ranks.h"
#include "shardkit/tests/support/sanitizers.h"
#include "shardkit/tests/support/status_matchers.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit {
namespace {

using ::testing::HasSubstr;

// Calls of every kind that the other rank of two never answers.
std::vector<Work> StartUnanswered(const ProcessGroup& group,
                                  const Tensor& tensor) {
  const GroupRank peer(1 - group.rank().value());
  std::vector<Work> works;
  for (int i = 0; i < 3; ++i) {
    works.push_back(group.PrepareBarrier().Start());
    works.push_back(group.PrepareSend(tensor, peer).Start());
    works.push_back(group.PrepareReceive(tensor, peer).Start());
  }
  return works;
}

TEST(MishapTest, AbortEndsEveryWork) {
  for (const int aborter : {0, 1}) {
    Counter started;
    OnRanks(2, [&](const ProcessGroup& group) {
      const Tensor tensor = Iota({3});
      std::vector<Work> works;
      if (group.rank() == GroupRank(0)) {
        works = StartUnanswered(group, tensor);
        started.Add();
      }
      started.AwaitAtLeast(1);
      if (group.rank() == GroupRank(aborter)) group.Abort("enough");
      const auto aborted =
          StatusIs(absl::StatusCode::kAborted, HasSubstr("enough"));
      for (const Work& work : works) EXPECT_THAT(work.Wait(), aborted);
      while (group.status().ok()) absl::SleepFor(absl::Milliseconds(1));
      EXPECT_THAT(group.PrepareBarrier().Start().Wait(), aborted);
    });
  }
}

TEST(MishapTest, ADeathEndsEveryWork) {
  Counter started;
  Job().RunThenRegroup(
      2, PatientOptions(),
      [&](const ProcessGroup& group) {
        if (group.rank() == GroupRank(1)) {
          started.AwaitAtLeast(1);
          raise(SIGKILL);
        }
        const Tensor tensor = Iota({3});
        const std::vector<Work> works = StartUnanswered(group, tensor);
        started.Add();
        for (const Work& work : works) {
          EXPECT_THAT(work.Wait(), StatusIs(absl::StatusCode::kUnavailable,
                                            HasSubstr("rank 1 has died")));
        }
      },
      /*victim=*/1);
}

TEST(MishapTest, ARankMayExitWithWorkInFlight) {
  if (kThreadSanitizer) GTEST_SKIP() << "it pauses at exit, with threads alive";
  Job job;
  job.Run(2, [&](int rank) {
    ASSERT_OK_AND_ASSIGN(const ProcessGroup group, job.Form(rank, 2));
    const ProcessGroup side = *group.Subgroup(group.ranks()).value();
    if (rank == 0) {
      EXPECT_EQ(side.Barrier().code(), absl::StatusCode::kUnavailable);
      return;
    }
    const Tensor tensor = Iota({3});
    const std::vector<Work> works = StartUnanswered(group, tensor);
    absl::SleepFor(absl::Milliseconds(5));
    std::exit(0);  // NOLINT(concurrency-mt-unsafe): that is the point.
  });
}

TEST(MishapTest, AForkedChildNeitherWaitsNorDisturbs) {
  if (!kMayForkWhileAllocating) GTEST_SKIP() << "a sanitiser may deadlock";
  Counter forked;
  OnRanks(2, [&](const ProcessGroup& group) {
    const Tensor tensor = Iota({2}, 1);
    const PreparedCall sum = group.PrepareAllReduce(tensor);
    if (group.rank() == GroupRank(1)) forked.AwaitAtLeast(1);
    std::optional<Work> running = sum.Start();
    std::optional<Work> queued = sum.Start();
    if (group.rank() == GroupRank(0)) {
      const pid_t child = fork();
      if (child == 0) {
        bool refused = queued->IsDone() &&
                       absl::IsFailedPrecondition(running->Wait()) &&
                       absl::IsFailedPrecondition(sum.Start().Wait());
        running.reset();
        queued.reset();
        _exit(refused ? 0 : 1);
      }
      int status = -1;
      EXPECT_EQ(waitpid(child, &status, 0), child);
      EXPECT_EQ(status, 0);
      forked.Add();
    }
    EXPECT_OK(queued->Wait());
    EXPECT_EQ(IntsOf(tensor), Ints({4, 8}));
  });
}

TEST(MishapTest, AWorkOutlivesItsCallAndItsGroup) {
  Job job;
  job.Run(2, [&](int rank) {
    const Tensor tensor = Iota({100'000});
    const Work work = job.Form(rank, 2)->PrepareAllReduce(tensor).Start();
    EXPECT_TRUE(work.WaitFor(kPromptly));
    EXPECT_OK(work.Wait());
    EXPECT_EQ(tensor.At<int64_t>({99'999}).value(), 2 * 99'999);
  });
}

TEST(MishapTest, AThreadThatCannotStartIsAnErrorOnEveryRank) {
  OnRanks(2, [](const ProcessGroup& group) {
    const Tensor tensor = Iota({2}, 1);
    const PreparedCall sum = group.PrepareAllReduce(tensor);
    {
      std::optional<NoNewThreads> none;
      if (group.rank() == GroupRank(1)) none.emplace();
      EXPECT_THAT(sum.Start().Wait(),
                  StatusIs(absl::StatusCode::kResourceExhausted,
                           HasSubstr("cannot start a thread")));
    }
    EXPECT_OK(sum.Start().Wait());
    EXPECT_EQ(IntsOf(tensor), Ints({2, 4}));
  });
}

TEST(MishapTest, AFailedAllocationIsAnErrorOnEveryRank) {
  OnRanks(2, [](const ProcessGroup& world) {
    for (int index = 0;; ++index) {
      const ProcessGroup group = *world.Subgroup(world.ranks()).value();
      ASSERT_OK(group.Barrier());
      const Tensor tensor = Iota({2}, 1);
      Work work;
      const bool failed = FailAllocation(
          group.rank() == GroupRank(1) ? index : -1,
          [&] { work = group.PrepareAllReduce(tensor).Start(); });
      const Tensor any_failed = Iota({}, failed ? 1 : 0);
      ASSERT_OK(group.AllReduce(any_failed));
      if (IntsOf(any_failed)[0] == 0) {
        EXPECT_GT(index, 3);
        EXPECT_OK(work.Wait());
        return;
      }
      ASSERT_EQ(work.Wait().code(), absl::StatusCode::kResourceExhausted);
      EXPECT_EQ(IntsOf(tensor), Ints({1, 2}));
    }
  });
}

TEST(MishapTest, ACallbackRunsEvenIfItCannotBeStored) {
  OnRanks(2, [](const ProcessGroup& group) {
    if (group.rank() == GroupRank(1)) absl::SleepFor(absl::Milliseconds(50));
    const Work work = group.PrepareBarrier().Start();
    // By now the worker has the call, so its allocations are not counted here.
    work.WaitFor(absl::Milliseconds(20));
    int calls = 0;
    FailAllocation(
        0, [&] { work.OnDone([&calls](const absl::Status&) { ++calls; }); });
    EXPECT_EQ(calls, 1);
  });
}

}  // namespace
}  // namespace shardkit
