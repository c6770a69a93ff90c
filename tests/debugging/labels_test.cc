#include <string>
#include <vector>

#include "absl/time/time.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/collectives/call_label.h"
#include "shardkit/shard/checkpoint/background_saver.h"
#include "shardkit/shard/dtensor.h"
#include "shardkit/tests/faults/job.h"
#include "shardkit/tests/support/ranks.h"
#include "shardkit/tests/support/status_matchers.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;

auto IsLabelMismatch() {
  return StatusIs(absl::StatusCode::kInvalidArgument, HasSubstr("label"));
}

TEST(LabelTest, EveryFormOfCallCarriesIt) {
  OnGroupsOf({2, 9}, [](const ProcessGroup& group) {
    const bool odd = group.rank() == GroupRank(1);
    const Tensor tensor = Iota({2}, 1);
    const auto labelled = [](const std::string& text, const auto& call) {
      const CallLabel label(text);
      return call();
    };
    const auto sum = [&] { return group.AllReduce(tensor, ReduceOp::kMax); };
    const auto prepare = [&] { return group.PrepareAllReduce(tensor); };
    const std::string tail(100, 'x');
    ASSERT_OK(labelled("a", sum));
    EXPECT_THAT(labelled(odd ? "a" : "b", sum), IsLabelMismatch());
    EXPECT_THAT(labelled(odd ? "a" : "", sum), IsLabelMismatch());
    EXPECT_THAT(labelled((odd ? "a" : "b") + tail, sum), IsLabelMismatch());
    const PreparedCall crossed = labelled(odd ? "a" : "b", prepare);
    EXPECT_THAT(crossed.Run(), IsLabelMismatch());
    EXPECT_THAT(crossed.Start().Wait(), IsLabelMismatch());
    EXPECT_THAT(IntsOf(tensor), ElementsAre(1, 2));

    const PreparedCall alike = labelled("a", prepare);
    ASSERT_OK(labelled(odd ? "c" : "d", [&] { return alike.Start().Wait(); }));
    EXPECT_EQ(IntsOf(tensor)[0], group.size());
    ASSERT_OK(sum());
    if (group.rank().value() > 1) return;
    EXPECT_THAT(labelled(odd ? "a" : "b",
                         [&] {
                           return odd ? group.Send(tensor, GroupRank(0))
                                      : group.ReceiveInto(tensor, GroupRank(1));
                         }),
                IsLabelMismatch());
  });
}

TEST(LabelTest, WaitingUnderOneLeavesBackgroundWorkAlone) {
  OnRanks(2, [](const ProcessGroup& group) {
    ASSERT_OK_AND_ASSIGN(const auto saver, BackgroundSaver::Create(group));
    for (int round = 0; round < 5; ++round) {
      const Work work =
          saver.Start(::testing::TempDir() + "/labelled", DTensorDict());
      const CallLabel label(group.rank() == GroupRank(0) ? "a" : "b");
      ASSERT_OK(work.Wait());
    }
  });
}

TEST(NoticeTest, ACallbackTakesThoseOfFormingAndOfCalls) {
  Counter heard;
  Job job;
  job.Run(2, [&](int rank) {
    std::vector<std::string> notices;
    GroupOptions options = PatientOptions();
    options.notice_after = absl::Milliseconds(700);
    options.on_notice = [&](const std::string& text) {
      notices.push_back(text);
      if (rank == 0) heard.Add();
    };
    if (rank == 1) heard.AwaitAtLeast(1);
    ASSERT_OK_AND_ASSIGN(const auto group, job.Form(rank, 2, options));
    ASSERT_OK_AND_ASSIGN(const auto subgroup, group.Subgroup(group.ranks()));
    EXPECT_EQ(subgroup->name(), "world/1");
    subgroup->SetName("experts");
    if (rank == 1) heard.AwaitAtLeast(heard.value() + 1);
    ASSERT_OK(subgroup->PrepareBarrier().Start().Wait());
    if (rank == 1) return;
    EXPECT_EQ(notices.front(),
              "rank 0 has waited 700ms for rank 1 to join the group \"world\"");
    EXPECT_THAT(notices.back(),
                StartsWith("rank 0 has waited 700ms for rank 1 in Barrier, "
                           "call 1 of the group \"experts\""));
  });
}

}  // namespace
}  // namespace shardkit
