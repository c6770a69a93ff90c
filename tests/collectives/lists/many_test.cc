// Lists of tensors in one call, and reductions that land in F32.

#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/tensor/copy.h"
#include "shardkit/tests/cuda/gpus.h"
#include "shardkit/tests/support/ranks.h"
#include "shardkit/tests/support/reference_casts.h"
#include "shardkit/tests/support/status_matchers.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit {
namespace {

// Arbitrary bits, of mixed dtypes and shapes, of which some are strided.
std::vector<Tensor> MixedList(int64_t longest, int seed) {
  return {Noise(DType::kF32, {3}, seed),
          Noise(DType::kBF16, {longest}, seed + 100),
          Noise(DType::kI64, {}, seed + 200),
          Scattered(Noise(DType::kF32, {7, longest / 7}, seed + 300)),
          Noise(DType::kF32, {0, 4}, seed),
          Noise(DType::kU8, {5}, seed + 400),
          Scattered(Noise(DType::kBF16, {3, 11}, seed + 500))};
}

std::vector<Tensor> BlanksLike(std::vector<Tensor> tensors) {
  for (Tensor& tensor : tensors) {
    tensor = Noise(tensor.dtype(), tensor.shape(), 9);
  }
  return tensors;
}

TEST(ManyTest, AllReduceGivesTheBitsOfSeparateCalls) {
  OnGroupsOf({1, 3}, [](const ProcessGroup& group) {
    const int rank = group.rank().value();
    for (const int64_t longest : {7, 6999}) {
      const std::vector<Tensor> expected = MixedList(longest, rank);
      for (const Tensor& tensor : expected) ASSERT_OK(group.AllReduce(tensor));
      const std::vector<Tensor> list = MixedList(longest, rank);
      std::vector<Tensor> out = BlanksLike(list);
      out[0] = list[0];
      const int64_t calls = group.counters().calls;
      ASSERT_OK(group.AllReduceManyInto(list, out));
      EXPECT_TRUE(SameBits(list[1], MixedList(longest, rank)[1]));
      const std::vector<Tensor> in_place = MixedList(longest, rank);
      ASSERT_OK(group.PrepareAllReduceMany(in_place).Start().Wait());
      EXPECT_EQ(group.counters().calls, calls + 2);
      for (size_t i = 0; i < list.size(); ++i) {
        EXPECT_TRUE(SameBits(out[i], expected[i])) << i;
        EXPECT_TRUE(SameBits(in_place[i], expected[i])) << i;
      }
    }
    EXPECT_OK(group.AllReduceMany({}));
  });
}

TEST(ManyTest, AllGatherAndReduceScatterDoToo) {
  OnGroupsOf({1, 3}, [](const ProcessGroup& group) {
    const int rank = group.rank().value();
    const auto list = [](int from, int to) {
      return MixedList(7 + 999 * to, 10 * from + to);
    };
    const std::vector<Tensor> own = list(rank, rank);
    std::vector<std::vector<Tensor>> kept;
    std::vector<ConstTensorViews> pieces(own.size());
    std::vector<TensorViews> gathered(own.size());
    for (int peer = 0; peer < group.size(); ++peer) {
      const auto sent = kept.emplace_back(list(rank, peer));
      const auto blanks = kept.emplace_back(BlanksLike(list(peer, peer)));
      for (size_t i = 0; i < own.size(); ++i) {
        pieces[i].push_back(sent[i]);
        gathered[i].push_back(peer == rank && i == 1 ? own[i] : blanks[i]);
      }
    }
    const std::vector<Tensor> reduced = BlanksLike(own);
    ASSERT_OK(group.AllGatherManyInto(own, gathered));
    ASSERT_OK(group.ReduceScatterManyInto(pieces, reduced, ReduceOp::kMax));
    for (size_t i = 0; i < own.size(); ++i) {
      for (int peer = 0; peer < group.size(); ++peer) {
        EXPECT_TRUE(SameBits(gathered[i][peer], list(peer, peer)[i])) << i;
      }
      EXPECT_TRUE(SameBits(
          reduced[i], group.ReduceScatter(pieces[i], ReduceOp::kMax).value()));
    }
  });
}

TEST(ManyTest, ThousandsOfTensorsMoveNoMoreThanOneOfTheirSize) {
  OnRanks(4, [](const ProcessGroup& group) {
    constexpr int kCount = 20'000;
    const Tensor flat = Iota({3 * kCount});
    ASSERT_OK(group.AllReduceMany(flat.Chunk(0, kCount).value()));
    EXPECT_EQ(flat.At<int64_t>({3 * kCount - 1}).value(), 4 * (3 * kCount - 1));
    EXPECT_LT(group.counters().bytes_sent, 2 * flat.num_bytes());
  });
}

TEST(ManyTest, ABadListIsAnErrorOnEveryRankAndWritesNothing) {
  OnRanks(2, [](const ProcessGroup& group) {
    const bool odd = group.rank() == GroupRank(1);
    const Tensor a = Iota({4});
    const Tensor b = Iota({4});
    const Tensor c = Iota({odd ? 5 : 4});
    const Tensor f32 = Noise(DType::kF32, {4}, 1);
    EXPECT_THAT(group.AllReduceMany({a, c}), IsInvalid("entry 1"));
    EXPECT_THAT(group.AllReduceMany(odd ? TensorViews{a} : TensorViews{a, b}),
                IsInvalid("the number of tensors"));
    EXPECT_THAT(group.AllReduceMany({a, odd ? a : b}),
                IsInvalid("shares memory"));
    EXPECT_THAT(group.AllReduceManyInto({a, b}, {b, a}),
                IsInvalid("shares memory"));
    EXPECT_THAT(group.AllReduceManyInto({a, b}, {a}), IsInvalid("expected 2"));
    EXPECT_THAT(group.AllReduceMany({f32, a}, ReduceOp::kAvg),
                IsInvalid("I64"));
    EXPECT_THAT(group.AllReduceInto(a, odd ? f32 : b),
                IsInvalid("the output is F32"));
    EXPECT_THAT(group.AllGatherManyInto({a}, {{b}}), IsInvalid("expected 2"));
    EXPECT_THAT(group.ReduceScatterManyInto({{a, f32}}, {b}),
                IsInvalid("the pieces mix"));
    EXPECT_TRUE(SameBits(a, Iota({4})));
    EXPECT_TRUE(SameBits(b, Iota({4})));
    EXPECT_TRUE(SameBits(f32, Noise(DType::kF32, {4}, 1)));
  });
}

TEST(WideTest, HalvesLandInF32AsIfTheyHadBeenCastFirst) {
  OnGroupsOf({1, 3}, [](const ProcessGroup& group) {
    const int rank = group.rank().value();
    int round = 0;
    for (const DType dtype : {DType::kBF16, DType::kF16}) {
      for (const int64_t length : {6, 9003}) {
        std::vector<float> values(length);
        for (int64_t i = 0; i < length; ++i) {
          values[i] = rank == 1 ? 4096.0F : static_cast<float>(i % 7) / 4;
        }
        const Tensor half =
            ReferenceCast(*Tensor::FromValues({length}, values), dtype);
        const Tensor expected = ReferenceCast(half, DType::kF32);
        ASSERT_OK(group.AllReduce(expected, ReduceOp::kAvg));

        const Device device = AnyDevice(++round + rank);
        const Tensor in = Placed(half, device);
        const Tensor out = Placed(Blank({DType::kF32, half.shape()}), device);
        ASSERT_OK(group.AllReduceInto(in, out, ReduceOp::kAvg));
        EXPECT_TRUE(Holds(out, device, expected));

        const Tensor part = expected.Chunk(0, group.size()).value()[rank];
        const std::vector<Tensor> pieces = in.Chunk(0, group.size()).value();
        const std::vector<Tensor> outs = BlanksLike({part, part, pieces[rank]});
        ASSERT_OK(group.ReduceScatterInto(pieces, outs[0], ReduceOp::kAvg));
        ASSERT_OK(group.ReduceScatterManyInto(
            {pieces, pieces}, {outs[1], outs[2]}, ReduceOp::kAvg));
        EXPECT_TRUE(SameBits(outs[0], part));
        EXPECT_TRUE(SameBits(outs[1], part));
        EXPECT_TRUE(SameBits(outs[2], ReferenceCast(part, dtype)));
      }
    }
  });
}

}  // namespace
}  // namespace shardkit
