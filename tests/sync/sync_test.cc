#include <sys/mman.h>

#include <algorithm>
#include <csignal>
#include <cstdint>
#include <string>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/shard/sync/bridge/lobby.h"
#include "shardkit/shard/sync/publisher.h"
#include "shardkit/shard/sync/subscriber.h"
#include "shardkit/tests/faults/job.h"
#include "shardkit/tests/support/mixed_transports.h"
#include "shardkit/tests/support/specs.h"
#include "shardkit/tests/support/status_matchers.h"
#include "shardkit/tests/support/tensors.h"
#include "shardkit/tests/sync/sides.h"

namespace shardkit {
namespace {

using absl::StatusCode;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class SyncTest : public ::testing::Test {
 protected:
  struct SideOfJob {
    int ranks;
    absl::FunctionRef<void(const ProcessGroup&)> body;
  };

  // Each side is a group of its own, which must still work afterwards.
  void RunSides(const std::vector<SideOfJob>& sides, int victim = -1) {
    int total = 0;
    for (const SideOfJob& side : sides) total += side.ranks;
    const auto body = [&](int rank) {
      if (rank == 0) EnterFirstHost();
      size_t side = 0;
      while (rank >= sides[side].ranks) rank -= sides[side++].ranks;
      GroupOptions options = PatientOptions();
      options.name = absl::StrCat("side ", side);
      options.chunk_bytes = 4096 << side;
      ASSERT_OK_AND_ASSIGN(const auto group,
                           job_.Form(rank, sides[side].ranks, options));
      sides[side].body(group);
      ExpectWorks(group);
    };
    job_.Run(total, body, victim);
  }

  absl::StatusOr<Subscriber> Subscribe(const ProcessGroup& group,
                                       const DTensorDict& tensors) const {
    return Subscriber::Create(group, address_, tensors, EngineMapping());
  }

  static void ExpectReceives(const Subscriber& subscriber,
                             const DTensorDict& tensors, int64_t version,
                             const Ages& ages) {
    ASSERT_OK_AND_ASSIGN(const bool received, subscriber.Receive(kPromptly));
    EXPECT_TRUE(received) << subscriber.last_obstacle();
    EXPECT_EQ(subscriber.version(), version);
    EXPECT_TRUE(Holds(tensors, ages));
  }

  // Returns the warnings.
  static std::vector<std::string> ExpectDelivers(const Publisher& publisher,
                                                 int64_t version, int engines,
                                                 PublishOptions options = {}) {
    PublishReport report;
    options.report = &report;
    EXPECT_OK(version % 2 == 0 ? publisher.Start(version, options).Wait()
                               : publisher.Publish(version, options));
    EXPECT_EQ(report.delivered, engines)
        << ::testing::PrintToString(report.warnings);
    return report.warnings;
  }

  Job job_;
  const std::string address_ = FreeAddress();
};

TEST_F(SyncTest, VersionsArriveWhicheverSideStartsFirst) {
  for (const bool engine_first : {true, false}) {
    Counter started;
    const auto trainer = [&](const ProcessGroup& group) {
      if (engine_first) started.AwaitAtLeast(2);
      const DTensorDict tensors = TrainerTensors(group, 3001);
      ASSERT_OK_AND_ASSIGN(const auto publisher,
                           Publisher::Create(group, address_, tensors));
      if (!engine_first) ExpectDelivers(publisher, 0, /*engines=*/0);
      started.Add();
      EXPECT_EQ(publisher.AwaitSubscribers(1, kPromptly).value(), 1);
      for (int version = 1; version <= 3; ++version) {
        Train(tensors, version);
        ExpectDelivers(publisher, version, 1);
      }
    };
    const auto engine = [&](const ProcessGroup& group) {
      if (!engine_first) started.AwaitAtLeast(3);
      const DTensorDict tensors = EngineTensors(group, 3001);
      ASSERT_OK_AND_ASSIGN(const auto subscriber, Subscribe(group, tensors));
      if (engine_first) {
        EXPECT_FALSE(subscriber.Receive(absl::Milliseconds(1500)).value());
        EXPECT_THAT(subscriber.last_obstacle().message(), HasSubstr(address_));
      }
      EXPECT_EQ(subscriber.version(), std::nullopt);
      started.Add();
      for (int version = 1; version <= 3; ++version)
        ExpectReceives(subscriber, tensors, version, version);
      EXPECT_FALSE(subscriber.Receive(absl::Milliseconds(50)).value());
      EXPECT_EQ(subscriber.version(), 3);
    };
    RunSides({{3, trainer}, {2, engine}});
  }
}

TEST_F(SyncTest, ASubsetMovesAloneExceptToALateEngine) {
  Counter published;
  const auto trainer = [&](const ProcessGroup& group) {
    const DTensorDict tensors = TrainerTensors(group);
    ASSERT_OK_AND_ASSIGN(const auto publisher,
                         Publisher::Create(group, address_, tensors));
    ASSERT_OK(publisher.AwaitSubscribers(1, kPromptly));
    Train(tensors, 1);
    ExpectDelivers(publisher, 1, 1);
    published.Add();
    ASSERT_OK(publisher.AwaitSubscribers(2, kPromptly));
    Train(tensors, 2);
    ExpectDelivers(publisher, 2, 2, {{{"k"}}});
    Train(tensors, 3);
    ExpectDelivers(publisher, 3, 2,
                   {{{group.rank() == GroupRank(0) ? "norm" : "q"}}});
    Train(tensors, 4);
    EXPECT_THAT(publisher.Publish(4, {{{"kk"}}}),
                StatusIs(StatusCode::kInvalidArgument, HasSubstr("\"kk\"")));
    EXPECT_THAT(
        publisher.Publish(group.rank().value()),
        StatusIs(StatusCode::kInvalidArgument, HasSubstr("the version")));
    ExpectDelivers(publisher, 4, 2, {{{"q"}}});  // All goes after a failure.
  };
  const auto early = [&](const ProcessGroup& group) {
    const DTensorDict tensors = EngineTensors(group);
    ASSERT_OK_AND_ASSIGN(const auto subscriber, Subscribe(group, tensors));
    ExpectReceives(subscriber, tensors, 1, 1);
    ExpectReceives(subscriber, tensors, 2, {1, 2, 1});
    ExpectReceives(subscriber, tensors, 3, {3, 2, 3});
    ExpectReceives(subscriber, tensors, 4, 4);
  };
  const auto late = [&](const ProcessGroup& group) {
    published.AwaitAtLeast(2);
    const DTensorDict tensors = EngineTensors(group);
    ASSERT_OK_AND_ASSIGN(const auto subscriber, Subscribe(group, tensors));
    ExpectReceives(subscriber, tensors, 2, 2);
    ExpectReceives(subscriber, tensors, 3, {3, 2, 3});
    ExpectReceives(subscriber, tensors, 4, 4);
  };
  RunSides({{2, trainer}, {1, early}, {3, late}});
}

TEST_F(SyncTest, ASlowEngineIsDroppedKeepsItsVersionAndComesBack) {
  for (const bool stopped : {false, true}) {
    Counter asleep;
    Counter dropped;
    const auto trainer = [&](const ProcessGroup& group) {
      const DTensorDict tensors = TrainerTensors(group);
      ASSERT_OK_AND_ASSIGN(
          const auto publisher,
          Publisher::Create(group, address_, tensors, absl::Seconds(3)));
      ASSERT_OK(publisher.AwaitSubscribers(2, kPromptly));
      Train(tensors, 1);
      ExpectDelivers(publisher, 1, 2);
      asleep.AwaitAtLeast(1);
      if (stopped) job_.Signal(2, SIGSTOP);
      Train(tensors, 2);
      EXPECT_THAT(ExpectDelivers(publisher, 2, 1),
                  ElementsAre(HasSubstr("timeout of 3s")));
      job_.Signal(2, SIGCONT);
      dropped.Add();
      ASSERT_OK(publisher.AwaitSubscribers(2, kPromptly));
      ExpectDelivers(publisher, 3, 2, {std::vector<std::string>()});
    };
    const auto slow = [&](const ProcessGroup& group) {
      const DTensorDict tensors = EngineTensors(group);
      ASSERT_OK_AND_ASSIGN(const auto subscriber, Subscribe(group, tensors));
      ExpectReceives(subscriber, tensors, 1, 1);
      asleep.Add();
      dropped.AwaitAtLeast(1);
      absl::SleepFor(absl::Milliseconds(200));
      EXPECT_FALSE(subscriber.Receive(absl::ZeroDuration()).value());
      EXPECT_EQ(subscriber.version(), 1);
      EXPECT_TRUE(Holds(tensors, 1));
      ExpectReceives(subscriber, tensors, 3, 2);
    };
    const auto quick = [&](const ProcessGroup& group) {
      const DTensorDict tensors = EngineTensors(group);
      ASSERT_OK_AND_ASSIGN(const auto subscriber, Subscribe(group, tensors));
      for (const int version : {1, 2, 3})
        ExpectReceives(subscriber, tensors, version, std::min(version, 2));
    };
    RunSides({{1, trainer}, {1, quick}, {1, slow}});
  }
}

TEST_F(SyncTest, ATransferThatBreaksOffIsNeverTakenForAVersion) {
  constexpr int64_t kRows = 100'000;
  Counter torn;
  const auto doomed = [&](const ProcessGroup& group) {
    const DTensorDict tensors = TrainerTensors(group, kRows);
    ASSERT_OK_AND_ASSIGN(const auto publisher,
                         Publisher::Create(group, address_, tensors));
    ASSERT_OK(publisher.AwaitSubscribers(1, kPromptly));
    Train(tensors, 1);
    ExpectDelivers(publisher, 1, 1);
    Train(tensors, 2);
    std::thread([&] {
      torn.AwaitAtLeast(1);
      raise(SIGKILL);
    }).detach();
    publisher.Publish(2).IgnoreError();
    absl::SleepFor(kPromptly);
  };
  const auto successor = [&](const ProcessGroup& group) {
    torn.AwaitAtLeast(2);
    EnterFirstHost();
    const DTensorDict tensors = TrainerTensors(group, kRows);
    ASSERT_OK_AND_ASSIGN(const auto publisher,
                         Publisher::Create(group, address_, tensors));
    ASSERT_OK(publisher.AwaitSubscribers(1, kPromptly));
    Train(tensors, 7);
    ExpectDelivers(publisher, 7, 1, {{{"k"}}});
  };
  const auto engine = [&](const ProcessGroup& group) {
    const DTensorDict tensors = EngineTensors(group, kRows);
    ASSERT_OK_AND_ASSIGN(const auto subscriber, Subscribe(group, tensors));
    ExpectReceives(subscriber, tensors, 1, 1);
    // The first write to "qk" has the trainer killed, and waits for that.
    static Counter* trap = &torn;
    static void* page;
    page = tensors.at("qk").local().data() + 65536;
    page = static_cast<char*>(page) - reinterpret_cast<uintptr_t>(page) % 4096;
    signal(SIGSEGV, [](int) {
      trap->Add();
      absl::SleepFor(absl::Milliseconds(500));
      mprotect(page, 4096, PROT_READ | PROT_WRITE);
    });
    ASSERT_EQ(mprotect(page, 4096, PROT_READ), 0);
    for (const int seconds : {3, 0}) {
      EXPECT_THAT(subscriber.Receive(absl::Seconds(seconds)),
                  StatusIs(StatusCode::kDataLoss, HasSubstr("mixture")));
      EXPECT_EQ(subscriber.version(), std::nullopt);
    }
    torn.Add();
    ExpectReceives(subscriber, tensors, 7, 7);
  };
  RunSides({{1, doomed}, {1, successor}, {1, engine}}, /*victim=*/0);
}

TEST_F(SyncTest, ATrainerThatDiesWaitingLeavesTheLastVersion) {
  Counter dying;
  const auto trainer = [&](const ProcessGroup& group) {
    // The engine finds it without a call of Receive.
    absl::SleepFor(absl::Milliseconds(1500));
    const DTensorDict tensors = TrainerTensors(group, 3001);
    ASSERT_OK_AND_ASSIGN(const auto publisher,
                         Publisher::Create(group, address_, tensors));
    EXPECT_EQ(publisher.AwaitSubscribers(1, kPromptly).value(), 1);
    dying.Add();
    Train(tensors, 1);
    ExpectDelivers(publisher, 1, 1);
    const Work work = publisher.Start(2);
    absl::SleepFor(absl::Milliseconds(300));
    dying.Add();
    raise(SIGKILL);
  };
  const auto engine = [&](const ProcessGroup& group) {
    const DTensorDict tensors = EngineTensors(group, 3001);
    ASSERT_OK_AND_ASSIGN(const auto subscriber, Subscribe(group, tensors));
    dying.AwaitAtLeast(1);
    EXPECT_OK(subscriber.last_obstacle());
    ExpectReceives(subscriber, tensors, 1, 1);
    dying.AwaitAtLeast(2);
    absl::SleepFor(absl::Milliseconds(100));
    ASSERT_OK_AND_ASSIGN(const bool received,
                         subscriber.Receive(absl::ZeroDuration()));
    EXPECT_FALSE(received);
    EXPECT_EQ(subscriber.version(), 1);
  };
  RunSides({{1, trainer}, {1, engine}}, /*victim=*/0);
}

TEST_F(SyncTest, AnEngineThatDiedInTheQueueIsPassedOver) {
  Counter listening;
  const auto trainer = [&](const ProcessGroup& group) {
    const DTensorDict tensors = TrainerTensors(group);
    ASSERT_OK_AND_ASSIGN(
        const auto publisher,
        Publisher::Create(group, address_, tensors, absl::InfiniteDuration()));
    listening.Add();
    listening.AwaitAtLeast(2);
    absl::SleepFor(absl::Milliseconds(100));
    ExpectDelivers(publisher, 1, 0);
  };
  const auto engine = [&](const ProcessGroup& group) {
    listening.AwaitAtLeast(1);
    ASSERT_OK_AND_ASSIGN(const auto subscriber,
                         Subscribe(group, EngineTensors(group)));
    EXPECT_FALSE(subscriber.Receive(absl::Milliseconds(300)).value());
    listening.Add();
    raise(SIGKILL);
  };
  RunSides({{1, trainer}, {1, engine}}, /*victim=*/1);
}

TEST_F(SyncTest, AMismatchIsTheEnginesErrorAndTheTrainerGoesOn) {
  Counter refused;
  const auto trainer = [&](const ProcessGroup& group) {
    const DTensorDict tensors = TrainerTensors(group);
    Train(tensors, 1);
    ASSERT_OK_AND_ASSIGN(const auto publisher,
                         Publisher::Create(group, address_, tensors));
    ASSERT_OK(publisher.AwaitSubscribers(1, kPromptly));
    EXPECT_EQ(refused.value(), 2);
    ExpectDelivers(publisher, 1, 1);
  };
  const auto engine = [&](const ProcessGroup& group) {
    const auto error_of = [&](const DTensorDict& tensors,
                              const Mapping& mapping) {
      return Subscriber::Create(group, address_, tensors, mapping)
          ->Receive(kPromptly)
          .status();
    };
    const DTensorDict tensors = EngineTensors(group);
    EXPECT_THAT(
        error_of(EngineTensors(group, 36), EngineMapping()),
        StatusIs(
            StatusCode::kInvalidArgument,
            HasSubstr(
                "is BF16[24, 41], but the mapping makes it BF16[24, 42]")));
    const Mapping swapped =
        Mapping::Create(
            {Mapping::Rule({"k", "q"}, {"qk"}).Concat(0).Permute({1, 0})})
            ->WithDType(DType::kBF16);
    EXPECT_THAT(
        error_of(tensors,
                 group.rank() == GroupRank(0) ? swapped : EngineMapping()),
        StatusIs(StatusCode::kInvalidArgument, HasSubstr("its mapping")));
    refused.Add();
    ExpectReceives(Subscribe(group, tensors).value(), tensors, 1, 1);
  };
  RunSides({{2, trainer}, {2, engine}});
}

TEST_F(SyncTest, TiedWeightsMustBeTiedInTheTrainerToo) {
  const auto whole = [](const ProcessGroup& group, const Tensor& local) {
    return DTensor::FromLocal(group, local,
                              OnMesh({group.size()}, {Replicate()}))
        .value();
  };
  const auto trainer = [&](const ProcessGroup& group) {
    const DTensor tied = whole(group, Iota({4}, 10));
    const DTensorDict tensors = {{"embed", tied},
                                 {"head", tied},
                                 {"other", whole(group, Iota({4}, 10))}};
    ASSERT_OK_AND_ASSIGN(const auto publisher,
                         Publisher::Create(group, address_, tensors));
    ASSERT_OK(publisher.AwaitSubscribers(1, kPromptly));
    ExpectDelivers(publisher, 1, 1);
    reinterpret_cast<int64_t*>(tied.local().data())[0] = 7;
    ExpectDelivers(publisher, 2, 1, {{{"head"}}});
  };
  const auto engine = [&](const ProcessGroup& group) {
    const DTensor tied = whole(group, Iota({4}));
    EXPECT_THAT(
        Subscriber::Create(group, address_,
                           DTensorDict{{"embed", tied}, {"other", tied}})
            ->Receive(kPromptly),
        StatusIs(StatusCode::kInvalidArgument,
                 HasSubstr("not in the trainer")));
    ASSERT_OK_AND_ASSIGN(
        const auto subscriber,
        Subscriber::Create(group, address_,
                           DTensorDict{{"embed", tied}, {"head", tied}}));
    for (const int64_t first : {10, 7}) {
      EXPECT_TRUE(subscriber.Receive(kPromptly).value());
      EXPECT_THAT(IntsOf(tied.local()), ElementsAre(first, 11, 12, 13));
    }
  };
  RunSides({{2, trainer}, {2, engine}});
}

TEST_F(SyncTest, BadArgumentsReachEveryRank) {
  const auto job = [&](const ProcessGroup& group) {
    const DTensorDict tensors = TrainerTensors(group);
    const bool odd = group.rank() == GroupRank(1);
    EXPECT_THAT(Publisher::Create(group, odd ? "node7" : "node7:1", tensors),
                StatusIs(StatusCode::kInvalidArgument, HasSubstr("HOST:PORT")));
    EXPECT_THAT(
        Publisher::Create(group, address_, odd ? DTensorDict() : tensors),
        StatusIs(StatusCode::kInvalidArgument, HasSubstr("disagree")));
    EXPECT_THAT(
        Publisher::Create(group, address_, tensors, absl::ZeroDuration()),
        StatusIs(StatusCode::kInvalidArgument, HasSubstr("positive")));
    EXPECT_THAT(Subscriber::Create(group, "localhost:0", tensors),
                StatusIs(StatusCode::kInvalidArgument, HasSubstr("port is 0")));
    ASSERT_OK_AND_ASSIGN(const auto first,
                         Publisher::Create(group, "localhost:0", tensors));
    EXPECT_THAT(Publisher::Create(group, first.address(), tensors),
                StatusIs(StatusCode::kAlreadyExists, HasSubstr("port")));
    EXPECT_THAT(first.AwaitSubscribers(257),
                StatusIs(StatusCode::kInvalidArgument, HasSubstr("0 to 256")));
    EXPECT_EQ(first.AwaitSubscribers(1, absl::Milliseconds(odd ? 30 : 90'000))
                  .value(),
              0);
  };
  RunSides({{2, job}});
}

TEST(SyncLobbyTest, ReadsAddressesAsTheyAreTyped) {
  for (const std::string text : {"node7:80", "10.0.0.7:0", "[::1]:65535"}) {
    EXPECT_EQ(internal::Endpoint::Parse(" " + text + "\n")->ToString(), text);
  }
  for (const char* text : {"", "80", ":80", "a:", "a:65536", "a:-1", "::1:80",
                           "[::1:80", "tcp://a:80", "[]:1"}) {
    EXPECT_THAT(internal::Endpoint::Parse(text),
                StatusIs(StatusCode::kInvalidArgument, HasSubstr("HOST:PORT")))
        << text;
  }
}

}  // namespace
}  // namespace shardkit
