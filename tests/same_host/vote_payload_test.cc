// Payloads that are written and read in the cells of their votes.

#include <cstdint>
#include <vector>

#include "gtest/gtest.h"
#include "shardkit/collectives/call/communicator.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/tensor/copy.h"
#include "shardkit/tests/support/ranks.h"
#include "shardkit/tests/support/status_matchers.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit {
namespace {

// On both sides of the header's cache line, and of the largest payload.
std::vector<int64_t> EdgeSizes(const ProcessGroup& group) {
  const int64_t limit = group.communicator().payload_limit();
  return {1, 31, 32, 33, 64, limit - 1, limit, limit + 1};
}

TEST(VotePayloadTest, OfEachEdgeSizeArrivesWithItsNote) {
  OnRanks(2, [](const ProcessGroup& group) {
    for (const int64_t size : EdgeSizes(group)) {
      const Tensor sent = Noise(DType::kU8, {1, size, 1}, size);
      if (group.rank() == GroupRank(0)) {
        ASSERT_OK(group.Send(sent, GroupRank(1)));
        continue;
      }
      // This form learns the type from the note.
      ASSERT_OK_AND_ASSIGN(const Tensor received, group.Receive(GroupRank(0)));
      EXPECT_TRUE(BitwiseEqual(received, sent)) << size;
    }
  });
}

TEST(VotePayloadTest, OfEachEdgeSizeReachesEveryPeer) {
  for (const int ranks : {3, 8}) {
    OnRanks(ranks, [](const ProcessGroup& group) {
      for (const int64_t size : EdgeSizes(group)) {
        ASSERT_OK_AND_ASSIGN(
            const std::vector<Tensor> all,
            group.AllGather(Noise(DType::kU8, {size}, group.rank().value())));
        for (int rank = 0; rank < group.size(); ++rank) {
          EXPECT_TRUE(BitwiseEqual(all[rank], Noise(DType::kU8, {size}, rank)));
        }
      }
    });
  }
}

// Ranks 0 and 1 pass an extra vote each time, so their cells alternate out of
// step with those of the other pairs.
TEST(VotePayloadTest, IsNotOverwrittenByARankThatRunsAhead) {
  OnRanks(3, [](const ProcessGroup& group) {
    constexpr int64_t kCount = 500;
    const int rank = group.rank().value();
    const Tensor tensor = Iota({kCount});
    const auto values = tensor.Values<int64_t>().value();
    for (int64_t step = 0; step < 1000; ++step) {
      values.front() = values.back() = step + rank;
      if (rank == 0) {
        ASSERT_OK(group.Send(tensor, GroupRank(1)));
      } else if (rank == 1) {
        ASSERT_OK(group.ReceiveInto(tensor, GroupRank(0)));
      }
      ASSERT_OK(group.AllReduce(tensor, ReduceOp::kBitXor));
      ASSERT_EQ(values.front(), step + 2);
      ASSERT_EQ(values.back(), step + 2);
    }
  });
}

}  // namespace
}  // namespace shardkit
