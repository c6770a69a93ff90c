// The ways to form a group, and the faults that can come between.

#include <pthread.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/collectives/rendezvous/file_store.h"
#include "shardkit/collectives/rendezvous/socket.h"
#include "shardkit/collectives/rendezvous/tcp_store.h"
#include "shardkit/collectives/transport/gloo/gloo_version.h"
#include "shardkit/tests/faults/job.h"
#include "shardkit/tests/faults/no_new_threads.h"
#include "shardkit/tests/support/status_matchers.h"

namespace shardkit {
namespace {

using ::absl::StatusCode;
using internal::Descriptor;
using internal::SocketAddress;
using ::testing::HasSubstr;

GroupOptions Hurried() {
  GroupOptions options = PatientOptions();
  options.setup_timeout = absl::Seconds(3);
  return options;
}

// Also expects that no timeout of PatientOptions was needed.
absl::Status Promptly(absl::FunctionRef<absl::StatusOr<ProcessGroup>()> form) {
  const absl::Time start = absl::Now();
  absl::Status status = form().status();
  EXPECT_LT(absl::Now() - start, kPromptly);
  return status;
}

// A loopback port that a server can take, but that the system gives nobody.
class ReservedPort {
 public:
  ReservedPort() {
    const int on = 1;
    setsockopt(socket_.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    const SocketAddress any = internal::ResolveHost("127.0.0.1", 0)->front();
    EXPECT_EQ(bind(socket_.get(), any.get(), any.size), 0);
  }

  int number() const { return internal::BoundAddress(socket_).Port(); }
  void Occupy() const { EXPECT_EQ(listen(socket_.get(), 8), 0); }

  void Export(int rank, int size) const {
    setenv("RANK", absl::StrCat(rank).c_str(), 1);
    setenv("WORLD_SIZE", absl::StrCat(size).c_str(), 1);
    setenv("MASTER_ADDR", "127.0.0.1", 1);
    setenv("MASTER_PORT", absl::StrCat(number()).c_str(), 1);
  }

 private:
  Descriptor socket_ = internal::NewSocket(AF_INET);
};

// Calls `hook` when this rank listens for its peers and is about to say where.
// The hook may call its argument to have that said first.
class InterruptedStore final : public Store {
 public:
  using Hook = std::function<void(absl::FunctionRef<void()> publish)>;

  InterruptedStore(Store& store, Hook hook)
      : store_(store), hook_(std::move(hook)) {}

  absl::Status Set(absl::string_view key, absl::string_view value,
                   absl::Time deadline) override {
    if (absl::StrContains(key, "/gloo/")) {
      hook_([&] { EXPECT_OK(store_.Set(key, value, deadline)); });
    }
    return store_.Set(key, value, deadline);
  }
  absl::StatusOr<std::string> SetIfAbsent(absl::string_view key,
                                          absl::string_view value,
                                          absl::Time deadline) override {
    return store_.SetIfAbsent(key, value, deadline);
  }
  absl::StatusOr<std::optional<std::string>> Get(absl::string_view key,
                                                 absl::Time deadline) override {
    return store_.Get(key, deadline);
  }

 private:
  Store& store_;
  Hook hook_;
};

// Where this process listens.
std::vector<SocketAddress> OwnListeners() {
  std::vector<SocketAddress> addresses;
  for (int fd = 0; fd < 256; ++fd) {
    int listening = 0;
    socklen_t size = sizeof(listening);
    getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listening, &size);
    if (listening != 0) {
      addresses.push_back(internal::BoundAddress(Descriptor(dup(fd))));
    }
  }
  return addresses;
}

TEST(FormTest, ThroughAFileStoreAgainAndAgain) {
  Job job;
  job.Run(3, [&](int rank) {
    for (int i = 0; i < 5; ++i) job.ExpectNewGroupWorks(rank, 3);
  });
}

TEST(FormTest, ThroughATcpStoreTwiceAtOnce) {
  const ReservedPort port;
  Job().Run(3, [&](int rank) {
    std::unique_ptr<TcpStoreServer> server;
    if (rank == 2) {
      ASSERT_OK_AND_ASSIGN(server,
                           TcpStoreServer::Start("127.0.0.1", port.number()));
    }
    ASSERT_OK_AND_ASSIGN(
        const auto store,
        ConnectTcpStore("127.0.0.1", port.number(), absl::Now() + kPromptly));
    ASSERT_OK_AND_ASSIGN(const auto first,
                         ProcessGroup::Create(*store, GlobalRank(rank), 3));
    ASSERT_OK_AND_ASSIGN(const auto second,
                         ProcessGroup::Create(*store, GlobalRank(2 - rank), 3));
    ExpectWorks(first);
    ExpectWorks(second);
  });
}

TEST(FormTest, FromTheEnvironmentAgainAndAgain) {
  const ReservedPort port;
  Job().Run(3, [&](int rank) {
    port.Export(rank, 3);
    for (int i = 0; i < 3; ++i) {
      ASSERT_OK_AND_ASSIGN(const auto group, ProcessGroup::FromEnvironment());
      EXPECT_EQ(group.global_rank(), GlobalRank(rank));
      ExpectWorks(group);
    }
  });
}

TEST(FormTest, NeverFallsBackToOneRank) {
  Job().Run(1, [](int) {
    EXPECT_THAT(ProcessGroup::FromEnvironment(),
                StatusIs(StatusCode::kFailedPrecondition, HasSubstr("RANK")));
    setenv("RANK", "0", 1);
    EXPECT_THAT(ProcessGroup::FromEnvironment(),
                IsInvalid("WORLD_SIZE is not set"));
  });
}

TEST(FormTest, IgnoresTheKeysOfARunThatCrashed) {
  Job job;
  // One run dies with its addresses published, the next during the roll call.
  const auto die_connecting = [&](int rank) {
    InterruptedStore store(job.store(), [](auto publish) {
      publish();
      _exit(0);
    });
    FAIL() << ProcessGroup::Create(store, GlobalRank(rank), 3, PatientOptions())
                  .status();
  };
  const auto die_waiting = [&](int rank) {
    std::signal(SIGALRM, [](int) { _exit(0); });
    alarm(1);
    FAIL() << job.Form(rank, 3).status();
  };
  const auto start_with_rank_0_late = [&](int rank) {
    if (rank == 0) absl::SleepFor(absl::Milliseconds(300));
    job.ExpectNewGroupWorks(rank, 3);
  };
  job.Run(3, die_connecting);
  job.Run(3, start_with_rank_0_late);
  job.Run(2, die_waiting);
  job.Run(3, start_with_rank_0_late);
}

TEST(FormTest, LeavesNoKeysOnceAGroupHasFormed) {
  const std::string directory = ::testing::TempDir() + "/tidy-store";
  const auto count_keys = [&] {
    return std::distance(std::filesystem::directory_iterator(directory), {});
  };
  const auto form = [&](int size, int times, const std::string& name,
                        bool fail) {
    Job().Run(size, [&](int rank) {
      const auto store = OpenFileStore(directory).value();
      GroupOptions options = PatientOptions();
      options.name = name;
      if (fail && rank == 1) options.window = 0;
      for (int i = 0; i < times; ++i) {
        EXPECT_EQ(
            ProcessGroup::Create(*store, GlobalRank(rank), size, options).ok(),
            !fail);
      }
    });
  };
  form(3, 3, "one", /*fail=*/false);
  form(1, 1, "other", /*fail=*/false);
  EXPECT_EQ(count_keys(), 0);

  // Only the last two attempts that failed are kept, and only until one works.
  form(3, 3, "one", /*fail=*/true);
  const auto kept = count_keys();
  EXPECT_GT(kept, 0);
  form(3, 5, "one", /*fail=*/true);
  EXPECT_EQ(count_keys(), kept);
  form(2, 1, "one", /*fail=*/false);
  EXPECT_EQ(count_keys(), 0);

  // Rank 0 of 2 crashes with its session open, and a larger job comes across
  // it.
  Job().Run(1, [&](int) {
    std::signal(SIGALRM, [](int) { _exit(0); });
    alarm(1);
    FAIL() << ProcessGroup::Create(*OpenFileStore(directory).value(),
                                   GlobalRank(0), 2)
                  .status();
  });
  Job().Run(4, [&](int rank) {
    if (rank == 0) absl::SleepFor(absl::Milliseconds(200));
    EXPECT_OK(ProcessGroup::Create(*OpenFileStore(directory).value(),
                                   GlobalRank(rank), 4, PatientOptions()));
  });
  EXPECT_EQ(count_keys(), 0);
}

// Each of torchrun's agents counts restarts for itself.
TEST(FormTest, RanksMayDifferInTheirRestartCount) {
  const ReservedPort port;
  Job().Run(2, [&](int rank) {
    port.Export(rank, 2);
    setenv("TORCHELASTIC_RESTART_COUNT", rank == 0 ? "0" : "1", 1);
    EXPECT_OK(Promptly(
        [] { return ProcessGroup::FromEnvironment(PatientOptions()); }));
  });
}

TEST(GlooVersionTest, OnlyThoseBetweenTwoChangesAreRefused) {
  struct Of2022 {};
  struct Of2023 {
    bool isInitiator() const {
      return true;
    }  // NOLINT(readability-identifier-naming)
  };
  struct Of2025 : Of2023 {
    void shutdown() {}  // NOLINT(readability-identifier-naming)
  };
  EXPECT_FALSE(internal::kGlooAbortsOnStrayConnections<Of2022>);
  EXPECT_TRUE(internal::kGlooAbortsOnStrayConnections<Of2023>);
  EXPECT_FALSE(internal::kGlooAbortsOnStrayConnections<Of2025>);
}

class SetupFaultTest : public ::testing::Test {
 protected:
  // Runs `body`, after which the processes must be able to form a group.
  void Run(int count, absl::FunctionRef<void(int)> body,
           bool last_is_victim = false) {
    const int survivors = last_is_victim ? count - 1 : count;
    Counter done;
    const auto run = [&](int index) {
      body(index);
      done.Add();
      done.AwaitAtLeast(survivors);
      job_.ExpectNewGroupWorks(index, survivors);
    };
    job_.Run(count, run, last_is_victim ? survivors : -1);
  }

  absl::Status Form(int rank, int size,
                    const GroupOptions& options = PatientOptions()) {
    return Promptly([&] { return job_.Form(rank, size, options); });
  }

  absl::Status FormWithHook(int rank, int size, const GroupOptions& options,
                            InterruptedStore::Hook hook) {
    InterruptedStore store(job_.store(), std::move(hook));
    return Promptly([&] {
      return ProcessGroup::Create(store, GlobalRank(rank), size, options);
    });
  }

  Job job_;
};

TEST_F(SetupFaultTest, RanksNeverJoin) {
  Run(3, [&](int index) {
    EXPECT_THAT(Form(2 * index, 5, Hurried()),
                StatusIs(StatusCode::kDeadlineExceeded,
                         HasSubstr("ranks 1, 3 did not join")));
  });
}

TEST_F(SetupFaultTest, RankZeroNeverJoins) {
  Run(2, [&](int index) {
    EXPECT_THAT(Form(index + 1, 3, Hurried()),
                StatusIs(StatusCode::kDeadlineExceeded,
                         HasSubstr("rank 0 did not join")));
  });
}

TEST_F(SetupFaultTest, TwoClaimOneRank) {
  Run(3, [&](int index) {
    EXPECT_THAT(Form(index == 2 ? 1 : index, 3),
                IsInvalid("two processes claim to be rank 1"));
  });
}

TEST_F(SetupFaultTest, TwoClaimRankZero) {
  Run(2, [&](int) {
    EXPECT_THAT(Form(0, 2), IsInvalid("two processes claim to be rank 0"));
  });
}

TEST_F(SetupFaultTest, WorldSizesDiffer) {
  Run(3, [&](int rank) {
    EXPECT_THAT(Form(rank, rank == 1 ? 4 : 3),
                ::testing::AllOf(IsInvalid("rank 0 has world size 3"),
                                 IsInvalid("rank 1 has world size 4")));
  });
}

TEST_F(SetupFaultTest, OneRankHasABadAddress) {
  Run(3, [&](int rank) {
    GroupOptions options = PatientOptions();
    // An empty label makes the resolver refuse without asking any server.
    if (rank == 1) options.address = "no..host";
    EXPECT_THAT(Form(rank, 3, options),
                ::testing::AllOf(IsInvalid("rank 1: "), IsInvalid("no..host")));
  });
}

TEST_F(SetupFaultTest, RanksMixIpv4AndIpv6) {
  if (!TcpStoreServer::Start("::1", 0).ok()) GTEST_SKIP() << "needs IPv6";
  Run(3, [&](int rank) {
    GroupOptions options = PatientOptions();
    if (rank == 1) options.address = "::1";
    EXPECT_THAT(Form(rank, 3, options),
                ::testing::AllOf(IsInvalid("rank 1 has the IPv6 address ::1"),
                                 IsInvalid("has the IPv4 address"),
                                 IsInvalid("GLOO_SOCKET_IFNAME")));
  });
}

TEST_F(SetupFaultTest, OneRankCannotStartAThread) {
  // Gloo starts one before the hook, and we start one after it.
  for (const bool from_the_start : {true, false}) {
    Run(3, [&](int rank) {
      std::optional<NoNewThreads> limit;
      if (rank == 1 && from_the_start) limit.emplace();
      const auto hook = [&](auto) {
        if (rank == 1) limit.emplace();
      };
      EXPECT_THAT(FormWithHook(rank, 3, PatientOptions(), hook),
                  StatusIs(StatusCode::kResourceExhausted,
                           HasSubstr("rank 1 cannot start a thread")));
    });
  }
}

TEST_F(SetupFaultTest, TheStoreCannotStartItsThread) {
  Run(1, [&](int) {
    const ReservedPort port;
    port.Export(0, 1);
    const NoNewThreads limit;
    EXPECT_THAT(
        ProcessGroup::FromEnvironment(),
        StatusIs(StatusCode::kResourceExhausted,
                 ::testing::ContainsRegex("rank 0 .*cannot start a thread")));
  });
}

TEST_F(SetupFaultTest, OneRankHasTooFewDescriptors) {
  Run(4, [&](int rank) {
    rlimit before{};
    getrlimit(RLIMIT_NOFILE, &before);
    const int first_free = internal::NewSocket(AF_INET).get();
    const rlimit few{static_cast<rlim_t>(first_free + 4), before.rlim_max};
    if (rank == 2) setrlimit(RLIMIT_NOFILE, &few);
    EXPECT_THAT(Form(rank, 4),
                StatusIs(StatusCode::kResourceExhausted,
                         ::testing::ContainsRegex("rank 2: .*ulimit -n")));
    setrlimit(RLIMIT_NOFILE, &before);
  });
}

TEST_F(SetupFaultTest, ThePortIsInUse) {
  const ReservedPort port;
  port.Occupy();
  Run(2, [&](int rank) {
    port.Export(rank, 2);
    EXPECT_THAT(
        Promptly([] { return ProcessGroup::FromEnvironment(Hurried()); }),
        rank == 0 ? StatusIs(StatusCode::kAlreadyExists,
                             HasSubstr("the port is in use"))
                  : StatusIs(StatusCode::kDeadlineExceeded,
                             HasSubstr("did not act as a store")));
  });
}

TEST_F(SetupFaultTest, TheMasterHasABadName) {
  Run(2, [&](int rank) {
    ReservedPort().Export(1, 2);
    setenv("MASTER_ADDR", rank == 0 ? "no..host" : "", 1);
    EXPECT_THAT(Promptly([] { return ProcessGroup::FromEnvironment(); }),
                IsInvalid(rank == 0 ? "no..host" : "MASTER_ADDR is empty"));
  });
}

TEST_F(SetupFaultTest, ARankDiesAfterTheRollCall) {
  const auto body = [&](int rank) {
    const auto hook = [&](auto) {
      if (rank == 2) raise(SIGKILL);
    };
    EXPECT_THAT(FormWithHook(rank, 3, Hurried(), hook),
                StatusIs(StatusCode::kDeadlineExceeded,
                         HasSubstr("rank 2 joined, but")));
  };
  Run(3, body, /*last_is_victim=*/true);
}

TEST_F(SetupFaultTest, ARankDiesOrStopsAsItsPeersConnect) {
  for (const int signal : {SIGKILL, SIGSTOP}) {
    const auto body = [&](int rank) {
      const auto hook = [&](auto publish) {
        publish();
        if (rank == 2) raise(signal);
      };
      EXPECT_THAT(FormWithHook(rank, 3, Hurried(), hook).ToString(),
                  HasSubstr("cannot connect to rank 2"));
    };
    Run(3, body, /*last_is_victim=*/true);
  }
}

TEST_F(SetupFaultTest, AStrayClientNeverLeavesHalfAGroup) {
  enum Manner { kSilent, kTalkative, kHangsUp };
  for (const Manner manner : {kSilent, kTalkative, kHangsUp}) {
    Counter formed;
    Counter finished;
    Run(4, [&](int rank) {
      std::vector<Descriptor> strays;
      const auto hook = [&](auto) {
        if (rank % 2 == 0) return;
        const absl::Time deadline = absl::Now() + kPromptly;
        for (const SocketAddress& address : OwnListeners()) {
          ASSERT_OK_AND_ASSIGN(strays.emplace_back(),
                               internal::ConnectSocket(address, deadline));
          if (manner != kTalkative) continue;
          EXPECT_OK(internal::SendAll(
              strays.back(),
              "GET /health HTTP/1.1\r\nHost: localhost\r\nAccept: */*\r\n\r\n",
              deadline));
        }
        EXPECT_FALSE(strays.empty());
        if (manner == kHangsUp) strays.clear();
      };
      const absl::Status status = FormWithHook(rank, 4, PatientOptions(), hook);
      formed.Add(status.ok());
      finished.Add();
      finished.AwaitAtLeast(4);
      EXPECT_EQ(formed.value(), status.ok() ? 4 : 0);
      if (status.ok()) return;
      EXPECT_THAT(status.ToString(), HasSubstr("cannot connect to rank"));
    });
  }
}

}  // namespace
}  // namespace shardkit
