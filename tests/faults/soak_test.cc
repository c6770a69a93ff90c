// Kills a random rank at a random moment, again and again: in one job, and in a
// trainer or an engine that share live weights.
//
//   tools/bazel run //tests/faults:soak_test -- --rounds=500 [--seed=N]
//
// Round i uses the seed N + i, so a failed round can be run alone. A seed fixes
// the ranks, the calls, the victim and the delay, but not the scheduler.

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <iostream>
#include <optional>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/launch/local_ranks.h"
#include "shardkit/shard/sync/publisher.h"
#include "shardkit/shard/sync/subscriber.h"
#include "shardkit/tensor/copy.h"
#include "shardkit/tests/faults/job.h"
#include "shardkit/tests/support/mixed_transports.h"
#include "shardkit/tests/support/status_matchers.h"
#include "shardkit/tests/support/tensors.h"
#include "shardkit/tests/sync/sides.h"

ABSL_FLAG(int, rounds, 25, "How many ranks to kill.");
ABSL_FLAG(int, seed, 1, "The seed of the first round.");

namespace shardkit {
namespace {

// Makes the call that `random` picks, the same on every rank, and checks it.
absl::Status RandomCall(const ProcessGroup& group, std::mt19937& random) {
  const int size = group.size();
  const int rank = group.rank().value();
  const int root = static_cast<int>(random() % size);
  const auto count = static_cast<int64_t>(1 + random() % (8 << random() % 16));
  const auto salt = static_cast<int64_t>(random());
  const auto piece = [&](int from, int to) {
    return Iota({count}, salt + (from * size + to) * count);
  };
  switch (random() % 6) {
    case 0: {
      const Tensor tensor = piece(rank, 0);
      SHARDKIT_RETURN_IF_ERROR(group.Broadcast(tensor, GroupRank(root)));
      EXPECT_TRUE(BitwiseEqual(tensor, piece(root, 0)));
      break;
    }
    case 1: {
      const Tensor tensor = piece(rank, 0);
      SHARDKIT_RETURN_IF_ERROR(group.AllReduce(tensor, ReduceOp::kMax));
      EXPECT_TRUE(BitwiseEqual(tensor, piece(size - 1, 0)));
      break;
    }
    case 2: {
      std::vector<Tensor> pieces(size);
      for (int to = 0; to < size; ++to) pieces[to] = piece(rank, to);
      SHARDKIT_ASSIGN_OR_RETURN(pieces, group.AllToAll(pieces));
      for (int from = 0; from < size; ++from) {
        EXPECT_TRUE(BitwiseEqual(pieces[from], piece(from, rank)));
      }
      break;
    }
    case 3:
    case 4: {
      // Both ways round a ring, with two collectives, all in flight at once.
      const Tensor sum = piece(rank, 0);
      const Tensor sent = piece(rank, 1);
      const Tensor copy = piece(rank, 2);
      const std::array<Tensor, 2> got = {piece(rank, 3), piece(rank, 3)};
      const auto peer = [&](int way) { return (rank + way + size) % size; };
      std::atomic<int> callbacks{0};
      std::vector<Work> works;
      works.push_back(group.PrepareAllReduce(sum, ReduceOp::kMax).Start());
      for (const int way : {1, -1}) {
        works.push_back(group.PrepareSend(sent, GroupRank(peer(way))).Start());
        works.push_back(
            group.PrepareReceive(got[way > 0], GroupRank(peer(-way))).Start());
      }
      works.push_back(group.PrepareBroadcast(copy, GroupRank(root)).Start());
      for (const Work& work : works) {
        work.OnDone([&](const absl::Status&) { ++callbacks; });
      }
      if (salt % 2 == 0) SHARDKIT_RETURN_IF_ERROR(group.Barrier());
      for (const Work& work : works) SHARDKIT_RETURN_IF_ERROR(work.Wait());
      EXPECT_EQ(callbacks, 6);
      EXPECT_TRUE(BitwiseEqual(sum, piece(size - 1, 0)));
      EXPECT_TRUE(BitwiseEqual(copy, piece(root, 2)));
      EXPECT_TRUE(BitwiseEqual(got[0], piece(peer(1), 1)));
      EXPECT_TRUE(BitwiseEqual(got[1], piece(peer(-1), 1)));
      break;
    }
    default: {
      const int next = (root + 1) % size;
      if (rank == root) return group.Send(piece(root, next), GroupRank(next));
      if (rank != next) break;
      SHARDKIT_ASSIGN_OR_RETURN(const Tensor tensor,
                                group.Receive(GroupRank(root)));
      EXPECT_TRUE(BitwiseEqual(tensor, piece(root, next)));
    }
  }
  return absl::OkStatus();
}

// Returns the milliseconds from the kill until the last survivor knew.
double RunRound(int seed) {
  std::mt19937 random(seed);
  const int ranks = random() % 8 == 0 ? 10 : static_cast<int>(2 + random() % 4);
  const int victim = static_cast<int>(random() % ranks);
  const absl::Duration delay = absl::Microseconds(random() % 100'000);
  GroupOptions options = PatientOptions();
  options.chunk_bytes = int64_t{4096} << random() % 11;
  options.window = static_cast<int>(1 + random() % 4);

  const absl::Time start = absl::Now();
  const auto stamp = [&](Counter& when) {
    when.Add(static_cast<int>(absl::ToInt64Microseconds(absl::Now() - start)));
  };
  Counter formed;
  Counter killed_at;
  std::vector<Counter> knew_at(ranks);
  Job job;
  const auto body = [&](int rank) {
    if (rank == ranks) {
      formed.AwaitAtLeast(ranks);
      absl::SleepFor(delay);
      stamp(killed_at);
      return job.Signal(victim, SIGKILL);
    }
    ASSERT_OK_AND_ASSIGN(const auto group, job.Form(rank, ranks, options));
    formed.Add();
    absl::Status status;
    while (status.ok()) status = RandomCall(group, random);
    stamp(knew_at[rank]);
    EXPECT_THAT(status, StatusIs(absl::StatusCode::kUnavailable,
                                 ::testing::HasSubstr(absl::StrCat(
                                     "rank ", victim, " has died"))));
    job.ExpectNewGroupWorks(rank > victim ? rank - 1 : rank, ranks - 1);
  };
  job.Run(ranks + 1, body, victim);
  int last = 0;
  for (const Counter& when : knew_at) last = std::max(last, when.value());
  const double milliseconds = (last - killed_at.value()) / 1e3;
  std::printf("seed %d: rank %d of %d killed; all knew after %.1f ms\n", seed,
              victim, ranks, milliseconds);
  return milliseconds;
}

TEST(SoakTest, SurvivorsAlwaysLearnWhoDied) {
  std::vector<double> times;
  for (int round = 0; round < absl::GetFlag(FLAGS_rounds); ++round) {
    const int seed = absl::GetFlag(FLAGS_seed) + round;
    times.push_back(RunRound(seed));
    ASSERT_FALSE(HasFailure()) << "with --seed=" << seed;
  }
  ASSERT_FALSE(times.empty());
  std::sort(times.begin(), times.end());
  const auto percentile = [&](double share) {
    const double position = share * static_cast<double>(times.size());
    return times[static_cast<size_t>(std::ceil(position)) - 1];
  };
  std::printf("%zu rounds: median %.1f ms, 99%% %.1f ms, worst %.1f ms\n",
              times.size(), percentile(0.5), percentile(0.99), times.back());
  EXPECT_LT(absl::Milliseconds(times.back()), kPromptly);
}

// A job with a launcher of its own, which runs until one of its ranks is
// killed.
class EndlessJob {
 public:
  using Body = std::function<absl::Status(const ProcessGroup&)>;

  EndlessJob(int ranks, bool serves, Body body)
      : pids_(ranks), serves_(serves), body_(std::move(body)) {
    Start();
  }
  ~EndlessJob() { Stop(launcher_); }

  bool is_running() const { return waitpid(launcher_, nullptr, WNOHANG) == 0; }

  void KillARankAndRestart(std::mt19937& random) {
    const Counter& pid = pids_[random() % pids_.size()];
    pid.AwaitAtLeast(1);
    Stop(pid.value());
    Start();
  }

 private:
  void Start() {
    for (Counter& pid : pids_) pid.Add(-pid.value());
    launcher_ = fork();
    if (launcher_ != 0) return;
    if (serves_) EnterFirstHost();
    const auto run = [&](const ProcessGroup& group) {
      pids_[group.rank().value()].Add(getpid());
      absl::Status status = body_(group);
      if (!absl::IsUnavailable(status)) std::cerr << status << "\n";
      return status;
    };
    RunLocalRanks(static_cast<int>(pids_.size()), run,
                  {PatientOptions(), absl::Hours(1), absl::ZeroDuration()})
        .IgnoreError();
    _exit(0);
  }

  void Stop(pid_t victim) const {
    if (victim > 0 && is_running()) kill(victim, SIGKILL);
    waitpid(launcher_, nullptr, 0);
  }

  std::vector<Counter> pids_;
  const bool serves_;
  const Body body_;
  pid_t launcher_ = 0;
};

TEST(SoakTest, TrainerAndEngineOutliveEachOther) {
  constexpr int64_t kRows = 30'000;
  const std::string address = FreeAddress();
  Counter versions;  // No two trainers publish the same one.
  Counter whole;
  Counter torn;
  Counter wrong;
  EndlessJob trainer(
      3, /*serves=*/true, [&](const ProcessGroup& group) -> absl::Status {
        const DTensorDict tensors = TrainerTensors(group, kRows);
        SHARDKIT_ASSIGN_OR_RETURN(const auto publisher,
                                  Publisher::Create(group, address, tensors));
        for (PublishReport report;;) {
          if (group.rank() == GroupRank(0)) versions.Add();
          SHARDKIT_RETURN_IF_ERROR(group.Barrier());
          const int version = versions.value();
          Train(tensors, version);
          SHARDKIT_RETURN_IF_ERROR(
              publisher.Publish(version, {std::nullopt, &report}));
          if (report.delivered == 0) absl::SleepFor(absl::Milliseconds(5));
        }
      });
  EndlessJob engine(
      2, /*serves=*/false, [&](const ProcessGroup& group) -> absl::Status {
        const DTensorDict tensors = EngineTensors(group, kRows);
        SHARDKIT_ASSIGN_OR_RETURN(
            const auto subscriber,
            Subscriber::Create(group, address, tensors, EngineMapping()));
        for (bool was_torn = false;;) {
          const absl::StatusOr<bool> received =
              subscriber.Receive(absl::Milliseconds(5));
          const bool is_torn = absl::IsDataLoss(received.status());
          if (!is_torn) SHARDKIT_RETURN_IF_ERROR(received.status());
          const std::optional<int64_t> version = subscriber.version();
          if (version ? is_torn || !Holds(tensors, *version)
                      : received.value_or(false))
            wrong.Add();
          if (group.rank() != GroupRank(0)) continue;
          if (received.value_or(false)) whole.Add();
          if (!std::exchange(was_torn, is_torn) && is_torn) torn.Add();
        }
      });
  for (int round = 0; round < absl::GetFlag(FLAGS_rounds); ++round) {
    const int seed = absl::GetFlag(FLAGS_seed) + round;
    std::mt19937 random(seed);
    // Two kills close together catch the sides as they join.
    for (int kills = random() % 3 == 0 ? 2 : 1; kills > 0; --kills) {
      absl::SleepFor(absl::Microseconds(random() % 150'000));
      (random() % 2 == 0 ? trainer : engine).KillARankAndRestart(random);
    }
    whole.AwaitAtLeast(whole.value() + 2);
    EXPECT_TRUE(trainer.is_running());
    EXPECT_TRUE(engine.is_running());
    EXPECT_EQ(wrong.value(), 0);
    ASSERT_FALSE(HasFailure()) << "with --seed=" << seed;
  }
  std::printf("%d versions arrived whole, and %d broke off\n", whole.value(),
              torn.value());
}

}  // namespace
}  // namespace shardkit
