// The all-to-all whose sizes only the senders know.

#include <cstdint>
#include <limits>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/tensor/copy.h"
#include "shardkit/tests/cuda/gpus.h"
#include "shardkit/tests/support/ranks.h"
#include "shardkit/tests/support/status_matchers.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit {
namespace {

Tensor Counts(const Ints& values) {
  return Tensor::FromValues({static_cast<int64_t>(values.size())}, values)
      .value();
}

TEST(RowsTest, OnePreparedCallServesCountsThatChange) {
  OnGroupsOf({1, 4}, [](const ProcessGroup& group) {
    const int rank = group.rank().value();
    const int size = group.size();
    constexpr int64_t kRows = 1300;
    const auto rows_of = [](int from) { return Iota({kRows, 9}, from << 20); };
    const Tensor untouched = Noise(DType::kI64, {kRows, 9}, 1);
    const Device device = AnyDevice(rank);
    const Tensor rows = Placed(Scattered(rows_of(rank)), device);
    const Tensor out = Placed(untouched, device);
    const Tensor counts = Placed(Iota({size}), device);
    const Tensor out_counts = Placed(Scattered(Iota({size})), device);
    const PreparedCall route =
        group.PrepareAllToAllRows(rows, counts, out, out_counts);
    for (const int64_t scale : {1, 0, 100}) {
      const auto count = [&](int from, int to) {
        return scale * ((from * 3 + to * (from + 1) + 1) % 4);
      };
      const Tensor expected = Clone(untouched).value();
      Ints sent, received;
      int64_t at = 0;
      for (int peer = 0; peer < size; ++peer) {
        sent.push_back(count(rank, peer));
        const int64_t length = received.emplace_back(count(peer, rank));
        int64_t first = 0;
        for (int to = 0; to < rank; ++to) first += count(peer, to);
        ASSERT_OK(Copy(*rows_of(peer).Narrow(0, first, length),
                       *expected.Narrow(0, at, length)));
        at += length;
      }
      ASSERT_OK(Copy(Counts(sent), counts));
      ASSERT_OK(Copy(untouched, out));
      ASSERT_OK(scale == 0 ? route.Run() : route.Start().Wait());
      EXPECT_TRUE(Holds(out_counts, device, Counts(received)));
      EXPECT_TRUE(Holds(out, device, expected));
    }
  });
}

TEST(RowsTest, AMistakeIsAnErrorOnEveryRankAndWritesNothing) {
  OnRanks(3, [](const ProcessGroup& group) {
    const bool odd = group.rank() == GroupRank(1);
    const Tensor rows = Iota({4, 2}, 100);
    const Tensor out = Iota({3, 2});
    const Tensor got = Counts({7, 7, 7});
    const Tensor ones = Counts({1, 1, 1});
    const auto with_counts = [&](const Ints& odd_counts) {
      return group.AllToAllRowsInto(rows, odd ? Counts(odd_counts) : ones, out,
                                    got);
    };
    constexpr int64_t kHuge = std::numeric_limits<int64_t>::max();
    EXPECT_THAT(with_counts({1, 1, 2}),
                IsInvalid("send 4 rows here, but `out` has room for only 3"));
    EXPECT_THAT(with_counts({1, 3, 1}), IsInvalid("only 4 rows"));
    EXPECT_THAT(with_counts({1, 1, -1}), IsInvalid("counts[2] is -1"));
    EXPECT_THAT(with_counts({kHuge, kHuge, 3}), IsInvalid(" rows"));
    EXPECT_THAT(with_counts({1, 1}), IsInvalid("`counts` is I64[2]"));
    EXPECT_THAT(group.AllToAllRowsInto(Iota({}), ones, out, got),
                IsInvalid("a first dimension"));
    EXPECT_THAT(group.AllToAllRowsInto(odd ? Iota({4, 3}) : rows, ones,
                                       odd ? Iota({4, 3}) : out, got),
                IsInvalid("the shape of a row"));
    EXPECT_THAT(group.AllToAllRowsInto(out, ones, out, got),
                IsInvalid("shares memory"));
    EXPECT_TRUE(SameBits(out, Iota({3, 2})));
    EXPECT_EQ(IntsOf(got), Ints({7, 7, 7}));

    // An exact fit, with the counts overwritten in place.
    ASSERT_OK(group.AllToAllRowsInto(rows, ones, out, ones));
    const int64_t first = 100 + 2 * group.rank().value();
    EXPECT_EQ(IntsOf(out),
              Ints({first, first + 1, first, first + 1, first, first + 1}));
  });
}

}  // namespace
}  // namespace shardkit
