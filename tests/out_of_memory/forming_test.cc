// The stores, and every way of forming a group.

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/collectives/launch/local_ranks.h"
#include "shardkit/collectives/rendezvous/file_store.h"
#include "shardkit/collectives/rendezvous/job_environment.h"
#include "shardkit/collectives/rendezvous/tcp_store.h"
#include "shardkit/tests/faults/job.h"
#include "shardkit/tests/out_of_memory/each_allocation.h"
#include "shardkit/tests/support/status_matchers.h"

namespace shardkit {
namespace {

using ::absl::StatusCode;
using ::testing::AnyOf;

void ExpectStoreSurvives(Store& store) {
  const std::string key(40, 'k');
  const std::string value(40, 'v');
  const absl::Time deadline = absl::Now() + kPromptly;
  EXPECT_SURVIVES(store.SetIfAbsent(key, value, deadline));
  // A reply that was left half read would pass for the next one.
  FailEachAllocationOf(
      "Get", StatusCode::kOk, [&] { return store.Get(key, deadline).status(); },
      [&] { EXPECT_EQ(store.Get(key, deadline).value_or("error"), value); });
  EXPECT_SURVIVES(store.Set(key, value, deadline));
  EXPECT_SURVIVES(store.Delete(key, deadline));
  EXPECT_EQ(store.Get(key, deadline).value(), std::nullopt);
}

TEST(FormingOutOfMemoryTest, FileStore) {
  const std::string directory = ::testing::TempDir() + "/exhausted-store";
  EXPECT_SURVIVES(OpenFileStore(directory));
  ExpectStoreSurvives(*OpenFileStore(directory).value());
}

TEST(FormingOutOfMemoryTest, TcpStore) {
  EXPECT_SURVIVES(TcpStoreServer::Start("127.0.0.1", 0));
  const auto server = TcpStoreServer::Start("127.0.0.1", 0).value();
  const absl::Time deadline = absl::Now() + kPromptly;
  EXPECT_SURVIVES(ConnectTcpStore("127.0.0.1", server->port(), deadline));
  ExpectStoreSurvives(
      *ConnectTcpStore("127.0.0.1", server->port(), deadline).value());
}

TEST(FormingOutOfMemoryTest, FromEnvironment) {
  Job().Run(1, [](int) {
    EXPECT_SURVIVES_WITH(kFailedPrecondition, ProcessGroup::FromEnvironment());
    setenv("RANK", "0", 1);
    EXPECT_SURVIVES_WITH(kInvalidArgument, ReadJobEnvironment());
    const auto server = TcpStoreServer::Start("127.0.0.1", 0).value();
    setenv("WORLD_SIZE", "1", 1);
    setenv("MASTER_ADDR", "127.0.0.1", 1);
    setenv("MASTER_PORT", absl::StrCat(server->port()).c_str(), 1);
    setenv("TORCHELASTIC_USE_AGENT_STORE", "True", 1);
    EXPECT_SURVIVES(ProcessGroup::FromEnvironment());
  });
}

// Each attempt mostly waits, so several pairs of ranks share the allocations.
TEST(FormingOutOfMemoryTest, ThePeerHearsOfItWithoutATimeout) {
  constexpr int kPairsForEachRank = 4;
  constexpr int kPairs = 2 * kPairsForEachRank;
  std::array<Counter, kPairs> returned;
  std::array<Counter, kPairs> last_round;
  Counter told;
  Job job;
  job.Run(2 * kPairs, [&](int process) {
    const int pair = process / 2;
    const int rank = process % 2;
    const bool starved = rank == pair % 2;
    GroupOptions options = PatientOptions();
    options.setup_timeout = kPromptly;
    options.name = absl::StrCat("pair", pair);
    for (int round = 1; last_round[pair].value() != round - 1 || round == 1;
         ++round) {
      const int64_t index = pair / 2 + (round - 1) * kPairsForEachRank;
      absl::StatusOr<ProcessGroup> group;
      const bool failed = FailAllocation(starved ? index : -1, [&] {
        group = ProcessGroup::Create(job.store(), GlobalRank(rank), 2, options);
      });
      if (starved && !failed) last_round[pair].Add(round);
      const StatusCode code = group.status().code();
      // The other rank may only see the starved one hang up.
      if (!group.ok() && (starved || code != StatusCode::kUnavailable)) {
        EXPECT_THAT(group, StatusIs(code, ::testing::HasSubstr("memory")))
            << "rank " << rank << " at " << index;
        EXPECT_THAT(
            code, AnyOf(StatusCode::kResourceExhausted, StatusCode::kAborted));
      }
      told.Add(!starved && code == StatusCode::kResourceExhausted);
      returned[pair].Add();
      returned[pair].AwaitAtLeast(2 * round);
      if (last_round[pair].value() == round) ExpectWorks(group.value());
    }
  });
  EXPECT_GT(told.value(), 0);
}

// A forked rank counts on from its parent's allocations, unseen by the parent.
// So this goes on until failures have long ceased to show.
TEST(FormingOutOfMemoryTest, RunLocalRanks) {
  const pid_t parent = getpid();
  const auto function = [](const ProcessGroup&) {
    return absl::NotFoundError("an error that is too long for a short string");
  };
  int64_t last_exhausted = -1;
  for (int64_t index = 0; index < last_exhausted + 100; ++index) {
    absl::Status status;
    FailAllocation(index, [&] { status = RunLocalRanks(1, function); });
    ASSERT_EQ(getpid(), parent);
    ASSERT_EQ(waitpid(-1, nullptr, WNOHANG), -1) << "a child is left";
    if (absl::IsResourceExhausted(status)) {
      last_exhausted = index;
    } else {
      ASSERT_EQ(status.code(), StatusCode::kNotFound)
          << index << ": " << status;
    }
  }
  EXPECT_GT(last_exhausted, 100);
}

}  // namespace
}  // namespace shardkit
