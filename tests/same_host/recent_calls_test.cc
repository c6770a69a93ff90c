// Plain calls that a rank recognises, and so does not prepare again.

#include "shardkit/collectives/call/recent_calls.h"

#include <cstdint>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/collectives/call/communicator.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/shard/plan.h"
#include "shardkit/tensor/copy.h"
#include "shardkit/tests/support/ranks.h"
#include "shardkit/tests/support/status_matchers.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit {
namespace {

// Makes `copies` local copies, and counts how often it is built.
class CountedOperation final : public internal::Operation {
 public:
  CountedOperation(int argument, int& builds, int copies = 0)
      : Operation("Counted"),
        argument_(argument),
        builds_(builds),
        copies_(copies) {}

  absl::Status Build(internal::Exchange& exchange) override {
    static const auto& pair = *new std::vector<Tensor>{Iota({1}), Iota({1})};
    ++builds_;
    internal::Stage& stage = exchange.AddStage();
    for (int i = 0; i < copies_; ++i) stage.Copy(pair[0], pair[1]);
    return absl::OkStatus();
  }
  bool ListArguments(internal::ArgumentList& list) const override {
    list.Add(argument_);
    return true;
  }
  void Describe(internal::Signature&) const override {}

 private:
  int argument_;
  int& builds_;
  int copies_;
};

TEST(RecentCallsTest, KeepsTheLatestWithinABudget) {
  OnRanks(1, [](const ProcessGroup& group) {
    const auto builds_of = [&](int argument, int copies = 0) {
      int builds = 0;
      EXPECT_OK(
          group.communicator().Run(CountedOperation(argument, builds, copies)));
      return builds;
    };
    constexpr int kCount = internal::RecentCalls::kCount;
    for (int i = 0; i < kCount; ++i) EXPECT_EQ(builds_of(i), 1);
    for (int i = 0; i < kCount; ++i) EXPECT_EQ(builds_of(i), 0);
    EXPECT_EQ(builds_of(kCount), 1);
    EXPECT_EQ(builds_of(1), 0);
    EXPECT_EQ(builds_of(0), 1);

    EXPECT_EQ(builds_of(20, 20'000), 1);
    EXPECT_EQ(builds_of(20, 20'000), 0);
    EXPECT_EQ(builds_of(21, 20'000), 1);
    EXPECT_EQ(builds_of(20, 20'000), 1);
    for (int run = 0; run < 2; ++run) EXPECT_EQ(builds_of(22, 40'000), 1);
  });
}

TEST(RecentCallsTest, TellApartViewsOfTheSameMemory) {
  OnRanks(2, [](const ProcessGroup& group) {
    const bool root = group.rank() == GroupRank(0);
    const Tensor tensor = Iota({2, 2});
    const auto after_broadcast = [&](const TensorView& view) {
      EXPECT_OK(Copy(Iota({2, 2}, root ? 10 : 0), tensor));
      EXPECT_OK(group.Broadcast(view, GroupRank(0)));
      return IntsOf(tensor);
    };
    for (int round = 0; round < 2; ++round) {
      const std::vector<Ints> results = {
          after_broadcast(tensor),
          after_broadcast(root ? tensor : tensor.Transpose(0, 1).value()),
          after_broadcast(tensor.Narrow(0, 0, 1).value()),
          after_broadcast(tensor.Narrow(0, 1, 1).value())};
      if (root) continue;
      EXPECT_THAT(results, ::testing::ElementsAre(
                               Ints{10, 11, 12, 13}, Ints{10, 12, 11, 13},
                               Ints{10, 11, 2, 3}, Ints{0, 1, 12, 13}));
    }
  });
}

TEST(RecentCallsTest, TellApartReductionsRootsAndPeers) {
  OnRanks(3, [](const ProcessGroup& group) {
    const int rank = group.rank().value();
    const Tensor tensor = Iota({1});
    int64_t& value = tensor.Values<int64_t>().value()[0];
    for (int other : {1, 2, 1, 2}) {
      value = rank;
      ASSERT_OK(group.AllReduce(tensor,
                                other == 1 ? ReduceOp::kSum : ReduceOp::kMax));
      EXPECT_EQ(value, other == 1 ? 3 : 2);
      value = rank;
      ASSERT_OK(group.Broadcast(tensor, GroupRank(other)));
      EXPECT_EQ(value, other);
      value = rank;
      if (rank == 0) {
        ASSERT_OK(group.Send(tensor, GroupRank(other)));
      } else if (rank == other) {
        ASSERT_OK(group.ReceiveInto(tensor, GroupRank(0)));
        EXPECT_EQ(value, 0);
      }
    }
  });
}

TEST(RecentCallsTest, StillCatchAMismatch) {
  OnRanks(2, [](const ProcessGroup& group) {
    const Tensor tensor = Iota({4});
    const Tensor shorter = tensor.Narrow(0, 0, 3).value();
    ASSERT_OK(group.AllReduce(tensor));
    ASSERT_OK(group.AllReduce(shorter));
    EXPECT_THAT(
        group.AllReduce(group.rank() == GroupRank(0) ? tensor : shorter),
        IsInvalid("rank 0 has [4]"));
    ASSERT_OK(group.AllReduce(tensor));
    EXPECT_EQ(IntsOf(tensor), Ints({0, 8, 16, 12}));
  });
}

// The second plan may well get the address of the first.
TEST(RecentCallsTest, TellApartPlansOnTheSameTensors) {
  OnRanks(2, [](const ProcessGroup& group) {
    const Tensor source = Iota({1}, group.rank().value());
    const Tensor target = Iota({1}, -1);
    const Layout first = Layout::Whole(source.shape(), GlobalRank(0));
    const Layout second = Layout::Whole(source.shape(), GlobalRank(1));
    for (const bool swaps : {false, true}) {
      const Plan plan =
          Plan::Create(group,
                       {{"a", DType::kI64, first, swaps ? second : first},
                        {"b", DType::kI64, second, swaps ? first : second}})
              .value();
      ASSERT_OK(plan.Run({source}, {target}));
      EXPECT_EQ(IntsOf(target)[0], group.rank().value() ^ (swaps ? 1 : 0));
    }
  });
}

}  // namespace
}  // namespace shardkit
