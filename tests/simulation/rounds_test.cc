// The agreement in groups that need one, two and three rounds.

#include <cstdint>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/tests/simulation/simulated_ranks.h"
#include "shardkit/tests/support/status_matchers.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit {
namespace {

void CheckAgreement(int size, uint64_t seed) {
  const int odd = 1 + static_cast<int>(seed * 37 % (size - 1));
  const GroupRank root(0);
  EXPECT_OK(Simulate(size, seed, [&](const ProcessGroup& group) {
    const bool is_odd = group.rank().value() == odd;
    const Tensor tensor = Iota({2}, 1);
    EXPECT_THAT(group.AllReduce(is_odd ? Iota({3}) : tensor),
                IsInvalid(absl::StrCat("the shape: rank 0 has [2], but rank ",
                                       odd, " has [3]")));
    EXPECT_THAT(group.Broadcast(tensor, GroupRank(is_odd ? -1 : 0)),
                IsInvalid("the root is group rank -1"));

    // Here only the two ends of each transfer know its type.
    const std::vector<Tensor> pieces(group.rank() == root ? size : 0,
                                     Iota({2}, 5));
    EXPECT_THAT(group.ScatterInto(pieces, is_odd ? Iota({1, 2}) : tensor, root),
                IsInvalid("piece is I64[1, 2]; expected I64[2]"));
    EXPECT_EQ(IntsOf(tensor), Ints({1, 2}));
    const int64_t calls = group.counters().calls;
    EXPECT_OK(group.ScatterInto(pieces, tensor, root));
    EXPECT_EQ(group.counters().calls, calls + 1);
    EXPECT_EQ(IntsOf(tensor), Ints({5, 6}));
  }));
}

TEST(SimulatedAgreement, FindsOneOddRankAtEverySizeOfRound) {
  for (int size = 2; size <= 25 && !HasFailure(); ++size)
    CheckAgreement(size, size);
  for (const int size : {63, 64, 65, 72, 73, 128, 137, 300}) {
    CheckAgreement(size, size);
  }
}

TEST(SimulatedAgreement, TwoWrongOutputsDoNotCancel) {
  EXPECT_OK(Simulate(3, 1, [](const ProcessGroup& group) {
    const int rank = group.rank().value();
    std::vector<Tensor> pieces;
    if (rank == 0) pieces = {Iota({0}), Iota({1}), Iota({2})};
    EXPECT_THAT(group.ScatterInto(pieces, Iota({(3 - rank) % 3}), GroupRank(0)),
                IsInvalid("the output for rank 0's piece"));
  }));
}

TEST(Simulation, ReportsADeadlock) {
  const auto deadlock =
      StatusIs(absl::StatusCode::kDeadlineExceeded,
               ::testing::HasSubstr("deadlock: ranks 0, 1, 2 would wait"));
  EXPECT_THAT(Simulate(3, 1,
                       [&](const ProcessGroup& group) {
                         const GroupRank next((group.rank().value() + 1) % 3);
                         EXPECT_THAT(group.Send(Iota({1}), next), deadlock);
                       }),
              deadlock);
}

TEST(Simulation, TheSeedFixesTheOrderOfEvents) {
  const auto order_of = [](uint64_t seed) {
    std::vector<int> order;
    EXPECT_OK(Simulate(12, seed, [&](const ProcessGroup& group) {
      EXPECT_OK(group.AllReduce(Iota({100})));
      order.push_back(group.rank().value());
    }));
    return order;
  };
  EXPECT_EQ(order_of(5), order_of(5));
  EXPECT_NE(order_of(5), order_of(6));
}

}  // namespace
}  // namespace shardkit
