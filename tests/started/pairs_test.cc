// Started sends and receives, and what they make of blocking ones.

#include <filesystem>
#include <iterator>
#include <optional>
#include <random>
#include <vector>

#include "absl/time/clock.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/tensor/copy.h"
#include "shardkit/tests/faults/job.h"
#include "shardkit/tests/faults/no_new_threads.h"
#include "shardkit/tests/support/allocations.h"
#include "shardkit/tests/support/ranks.h"
#include "shardkit/tests/support/status_matchers.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit {
namespace {

using ::testing::HasSubstr;

// With the vote, and in more messages than any route holds.
constexpr int64_t kPairLengths[] = {3, 900'000};

GroupRank Neighbour(const ProcessGroup& group, int distance) {
  return GroupRank((group.rank().value() + distance + group.size()) %
                   group.size());
}

ProcessGroup FreshCopyOf(const ProcessGroup& group) {
  return *group.Subgroup(group.ranks()).value();
}

// Every rank sends to the next before it receives.
void PassRound(const ProcessGroup& group, int64_t length) {
  const Tensor sent = Iota({length}, group.rank().value());
  const Tensor got = Iota({length}, -1);
  const Work send = group.PrepareSend(sent, Neighbour(group, 1)).Start();
  const Work receive = group.PrepareReceive(got, Neighbour(group, -1)).Start();
  ASSERT_OK(send.Wait());
  ASSERT_OK(receive.Wait());
  EXPECT_TRUE(BitwiseEqual(got, Iota({length}, Neighbour(group, -1).value())));
}

TEST(PairTest, ARingInWhichEveryRankSendsFirst) {
  for (const int size : {2, 5}) {
    OnRanks(size, [](const ProcessGroup& group) {
      int64_t bytes = 0;
      const GroupCounters before = group.counters();
      for (const int64_t length : kPairLengths) {
        PassRound(group, length);
        bytes += 8 * length;
      }
      EXPECT_EQ(group.counters().calls - before.calls, 4);
      EXPECT_EQ(group.counters().bytes_sent - before.bytes_sent, bytes);
    });
  }
  OnRanks(
      3, [](const ProcessGroup& group) { PassRound(group, 99); }, Cramped());
}

// Each stage adds 1 going forwards and 10 going backwards.
void RunPipeline(const ProcessGroup& group, int64_t length) {
  constexpr int kBatches = 5;
  const int stage = group.rank().value();
  const int last = group.size() - 1;
  std::vector<Tensor> kept;
  std::vector<Work> sends;
  const auto step = [&](int batch, int way, int64_t expected, int64_t added) {
    if (stage != (way > 0 ? 0 : last)) {
      const Tensor in = Iota({length});
      ASSERT_OK(
          group.PrepareReceive(in, Neighbour(group, -way)).Start().Wait());
      EXPECT_TRUE(BitwiseEqual(in, Iota({length}, 1000 * batch + expected)));
    }
    if (stage == (way > 0 ? last : 0)) return;
    kept.push_back(Iota({length}, 1000 * batch + expected + added));
    sends.push_back(
        group.PrepareSend(kept.back(), Neighbour(group, way)).Start());
  };
  const int warm_up = last - stage;
  for (int i = 0; i < kBatches + warm_up; ++i) {
    if (i < kBatches) step(i, +1, stage, 1);
    if (i >= warm_up) step(i - warm_up, -1, last + 10 * (last - stage), 10);
  }
  for (const Work& send : sends) EXPECT_OK(send.Wait());
}

TEST(PairTest, OneForwardOneBackward) {
  OnRanks(4, [](const ProcessGroup& group) {
    RunPipeline(group, 3);
    RunPipeline(group, 400'000);
  });
}

TEST(PairTest, NeitherTheyNorCollectivesWaitForTheOther) {
  OnRanks(3, [](const ProcessGroup& group) {
    const int rank = group.rank().value();
    const Tensor tensor = Iota({4}, rank);
    const auto start = [&] {
      return rank == 0 ? group.PrepareSend(tensor, GroupRank(1)).Start()
                       : group.PrepareReceive(tensor, GroupRank(0)).Start();
    };
    // Rank 0's collective cannot end until its later send has.
    Work barrier;
    if (rank == 0) barrier = group.PrepareBarrier().Start();
    if (rank < 2) {
      ASSERT_OK(start().Wait());
    }
    ASSERT_OK(rank == 0 ? barrier.Wait() : group.Barrier());
    // Now its send cannot end until its later collective has.
    Work work;
    if (rank == 0) work = start();
    ExpectWorks(group);
    if (rank == 1) work = start();
    if (rank == 2) return;
    EXPECT_OK(work.Wait());
    EXPECT_EQ(IntsOf(tensor), Ints({0, 1, 2, 3}));
  });
}

TEST(PairTest, AStartedOneMeetsABlockingOneWhicheverComesFirst) {
  OnRanks(3, [](const ProcessGroup& world) {
    const int rank = world.rank().value();
    for (int variant = 0; variant < 8; ++variant) {
      const ProcessGroup group = FreshCopyOf(world);
      const int starter = variant % 2;
      const int64_t length = kPairLengths[variant / 4] / 3;
      if (variant >= 4) ExpectWorks(group);
      if (rank == variant / 2 % 2) absl::SleepFor(absl::Milliseconds(30));
      Tensor tensor = Iota({length}, rank);
      Work work(absl::OkStatus());
      if (rank == starter) {
        work = rank == 0 ? group.PrepareSend(tensor, GroupRank(1)).Start()
                         : group.PrepareReceive(tensor, GroupRank(0)).Start();
      } else if (rank == 0) {
        ASSERT_OK(group.Send(tensor, GroupRank(1)));
      } else if (rank == 1) {
        ASSERT_OK_AND_ASSIGN(tensor, group.Receive(GroupRank(0)));
      }
      ExpectWorks(group);
      ASSERT_OK(work.Wait());
      EXPECT_TRUE(BitwiseEqual(tensor, Iota({length}, rank == 2 ? 2 : 0)));
      EXPECT_EQ(group.counters().failed_calls, 0);
    }
  });
}

// The pair's first started send, which must reach a peer in a blocking Receive.
TEST(PairTest, ACollectivesCallbackMayWaitForOne) {
  enum Way { kWait, kWaitFor, kSendBehindIt, kStartedEarlier };
  OnRanks(2, [](const ProcessGroup& world) {
    for (const Way way : {kWait, kWaitFor, kSendBehindIt, kStartedEarlier}) {
      const ProcessGroup group = FreshCopyOf(world);
      const Tensor tensor = Iota({3}, group.rank().value());
      if (group.rank() == GroupRank(1)) {
        ASSERT_OK(world.Barrier());
        ASSERT_OK(group.Barrier());
        ASSERT_OK(group.ReceiveInto(tensor, GroupRank(0)));
        ASSERT_OK(group.ReceiveInto(tensor, GroupRank(0)));
        EXPECT_EQ(IntsOf(tensor), Ints({0, 1, 2}));
        continue;
      }
      const PreparedCall send = group.PrepareSend(tensor, GroupRank(1));
      Work sent;
      const Work barrier = group.PrepareBarrier().Start();
      if (way == kStartedEarlier) sent = send.Start();
      barrier.OnDone([&](const absl::Status&) {
        if (way != kStartedEarlier) sent = send.Start();
        if (way == kWaitFor) {
          EXPECT_TRUE(sent.WaitFor(absl::Seconds(20)));
        } else if (way != kSendBehindIt) {
          EXPECT_OK(sent.Wait());
        }
        EXPECT_OK(send.Run());
      });
      ASSERT_OK(world.Barrier());  // So the callback is in time.
      ASSERT_OK(barrier.Wait());
      ASSERT_OK(sent.Wait());
    }
  });
}

TEST(PairTest, AnyMixtureOfFormsKeepsTheOrder) {
  OnRanks(4, [](const ProcessGroup& world) {
    std::mt19937 common(1);
    std::mt19937 own(world.rank().value());
    for (int round = 0; round < 4; ++round) {
      const ProcessGroup group = FreshCopyOf(world);
      std::vector<std::pair<Tensor, Tensor>> got_and_expected;
      std::vector<Work> works;
      for (int i = 0; i < 100; ++i) {
        const GroupRank from(static_cast<int>(common() % 4));
        const GroupRank to(static_cast<int>(common() % 4));
        const Tensor value = Iota({1 + (i % 5 == 0 ? 5000 : i)}, i);
        const bool sends = group.rank() == from;
        if (from != to && !sends && group.rank() != to) continue;
        const Tensor tensor =
            sends || from == to ? value : Iota(value.shape(), -1);
        got_and_expected.emplace_back(tensor, value);
        const PreparedCall call = from == to ? group.PrepareBarrier()
                                  : sends ? group.PrepareSend(tensor, to)
                                          : group.PrepareReceive(tensor, from);
        if (own() % 3 == 0) {
          works.push_back(call.Start());
        } else {
          ASSERT_OK(call.Run()) << i;
        }
      }
      for (const Work& work : works) ASSERT_OK(work.Wait());
      for (const auto& [got, expected] : got_and_expected) {
        EXPECT_TRUE(BitwiseEqual(got, expected));
      }
    }
  });
}

TEST(PairTest, AWrongOutputIsAnErrorAtBothEnds) {
  OnRanks(2, [](const ProcessGroup& group) {
    const Tensor tensor = Iota({3 + group.rank().value()});
    const Work work = group.rank() == GroupRank(0)
                          ? group.PrepareSend(tensor, GroupRank(1)).Start()
                          : group.PrepareReceive(tensor, GroupRank(0)).Start();
    EXPECT_THAT(work.Wait(), IsInvalid("the output for rank 0's piece"));
    EXPECT_THAT(group.PrepareSend(tensor, group.rank()).Start().Wait(),
                IsInvalid("this rank itself"));
    EXPECT_THAT(group.PrepareReceive(tensor, GroupRank(2)).Start().Wait(),
                IsInvalid("expected 0 to 1"));
    PassRound(group, 3);
  });
}

TEST(PairTest, BlockingOnesKeepTheirErrorsAfterStartedOnes) {
  OnRanks(
      2,
      [](const ProcessGroup& group) {
        const GroupRank peer = Neighbour(group, 1);
        PassRound(group, 3);
        EXPECT_THAT(group.Send(Iota({2}), peer), IsInvalid("on the sender"));
        EXPECT_THAT(group.Receive(peer), IsInvalid("on the sender"));
        PassRound(group, 3);
        // A peer that is only late is no mistake, even behind a started call.
        if (group.rank() == GroupRank(0)) {
          ASSERT_OK(group.Send(Iota({2}), peer));
          ASSERT_OK(group.Barrier());
        } else {
          const Tensor out = Iota({2});
          const Work barrier = group.PrepareBarrier().Start();
          absl::SleepFor(absl::Milliseconds(200));
          ASSERT_OK(group.PrepareReceive(out, peer).Start().Wait());
        }
        EXPECT_THAT(group.rank() == GroupRank(0) ? group.Send(Iota({2}), peer)
                                                 : group.Barrier(),
                    StatusIs(absl::StatusCode::kAborted,
                             HasSubstr("rank 0 is in Send or Receive")));
      },
      PatientOptions());
}

TEST(PairTest, AThousandInFlightNeedNoMoreThreadsThanOne) {
  OnRanks(2, [](const ProcessGroup& group) {
    const auto threads = [] {
      return std::distance(
          std::filesystem::directory_iterator("/proc/self/task"), {});
    };
    PassRound(group, 3);
    const auto before = threads();
    const Tensor sent = Iota({1000}, group.rank().value());
    const Tensor got = Iota({1000}, -1);
    std::vector<Work> works;
    const std::vector<Tensor> each_sent = sent.Chunk(0, 1000).value();
    const std::vector<Tensor> each_got = got.Chunk(0, 1000).value();
    works.reserve(each_sent.size() + each_got.size());
    for (const Tensor& one : each_sent) {
      works.push_back(group.PrepareSend(one, Neighbour(group, 1)).Start());
    }
    for (const Tensor& one : each_got) {
      works.push_back(group.PrepareReceive(one, Neighbour(group, 1)).Start());
    }
    EXPECT_EQ(threads(), before);
    for (const Work& work : works) ASSERT_OK(work.Wait());
    EXPECT_TRUE(BitwiseEqual(got, Iota({1000}, Neighbour(group, 1).value())));
  });
}

TEST(PairTest, APeerMayLeaveStraightAfterwards) {
  Job job;
  job.Run(3, [&](int rank) {
    ASSERT_OK_AND_ASSIGN(const ProcessGroup group, job.Form(rank, 3));
    PassRound(group, 3);
  });
}

TEST(PairTest, OneThatCannotStartEndsTheGroupOnEveryRank) {
  Counter failures;
  for (int index = -1; !HasFailure(); ++index) {
    OnRanks(
        2,
        [&](const ProcessGroup& group) {
          const Tensor tensor = Iota({3});
          Work work;
          if (group.rank() == GroupRank(0)) {
            work = Work(group.ReceiveInto(tensor, GroupRank(1)));
          } else {
            const PreparedCall send = group.PrepareSend(tensor, GroupRank(0));
            std::optional<NoNewThreads> none;
            if (index < 0) none.emplace();
            // The first few, and then a sample.
            const int allocation = index < 6 ? index : (index - 4) * 4;
            if (FailAllocation(allocation, [&] { work = send.Start(); })) {
              failures.Add();
            }
          }
          if (index >= 0 && work.Wait().ok()) return;
          EXPECT_THAT(work.Wait(),
                      StatusIs(absl::StatusCode::kAborted,
                               HasSubstr(index < 0 ? "cannot start a thread"
                                                   : "out of memory")));
        },
        PatientOptions());
    if (index >= 0 && failures.value() == index) break;
  }
  EXPECT_GT(failures.value(), 5);
}

}  // namespace
}  // namespace shardkit
