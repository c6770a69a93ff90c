// What each collective delivers, and how subgroups behave.

#include <atomic>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <limits>
#include <optional>
#include <thread>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/tensor/copy.h"
#include "shardkit/tests/support/mixed_transports.h"
#include "shardkit/tests/support/ranks.h"
#include "shardkit/tests/support/status_matchers.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

TensorType TypeOf(const Tensor& tensor) {
  return {tensor.dtype(), tensor.shape()};
}

// What one rank sends to another. The types cycle through empty, 0-d, and both
// sides of the 16 KiB that travel with a vote. Every other one is strided.
Tensor PieceFor(int from, int to) {
  const TensorType types[] = {
      {DType::kF32, ShapeOf({3, 5})},     {DType::kI16, ShapeOf({4, 0})},
      {DType::kU8, ShapeOf({5, 3277})},   {DType::kC128, ShapeOf({})},
      {DType::kBF16, ShapeOf({64, 128})}, {DType::kI64, ShapeOf({7, 2, 9})},
      {DType::kF8E4M3, ShapeOf({65})}};
  // Large pieces between all pairs of a large group would take too long.
  const int turn = (from + 3 * to) % 7;
  const bool shrink = from + to > 6 && (turn == 2 || turn == 4);
  const TensorType& type = types[shrink ? 6 : turn];
  const Tensor piece = Noise(type.dtype, type.shape.dims(), from * 100 + to);
  return (from + to) % 2 == 0 ? piece : Scattered(piece);
}

std::vector<Tensor> PiecesFrom(int from, int size) {
  std::vector<Tensor> pieces(size);
  for (int to = 0; to < size; ++to) pieces[to] = PieceFor(from, to);
  return pieces;
}

std::vector<Tensor> PiecesTo(int to, int size) {
  std::vector<Tensor> pieces(size);
  for (int from = 0; from < size; ++from) pieces[from] = PieceFor(from, to);
  return pieces;
}

std::vector<Tensor> BlanksLike(std::vector<Tensor> tensors) {
  for (Tensor& tensor : tensors) tensor = Blank(TypeOf(tensor));
  return tensors;
}

void ExpectSame(const std::vector<Tensor>& actual,
                const std::vector<Tensor>& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    EXPECT_TRUE(SameBits(actual[i], expected[i])) << "piece " << i;
  }
}

void CheckScatterAndGather(const ProcessGroup& group, int root) {
  const int rank = group.rank().value();
  const int count = rank == root ? group.size() : 0;
  const std::vector<Tensor> pieces = PiecesFrom(root, count);
  const Tensor own = PieceFor(root, rank);
  EXPECT_TRUE(SameBits(group.Scatter(pieces, GroupRank(root)).value(), own));
  const Tensor out = Blank(TypeOf(own));
  ASSERT_OK(group.ScatterInto(pieces, out, GroupRank(root)));
  EXPECT_TRUE(SameBits(out, own));

  const std::vector<Tensor> expected = PiecesTo(root, count);
  ExpectSame(group.Gather(PieceFor(rank, root), GroupRank(root)).value(),
             expected);
  const std::vector<Tensor> outs = BlanksLike(expected);
  ASSERT_OK(group.GatherInto(PieceFor(rank, root), outs, GroupRank(root)));
  ExpectSame(outs, expected);
}

void CheckAllGatherAndAllToAll(const ProcessGroup& group) {
  const int rank = group.rank().value();
  std::vector<Tensor> expected = PiecesTo(0, group.size());
  ExpectSame(group.AllGather(expected[rank]).value(), expected);
  std::vector<Tensor> outs = BlanksLike(expected);
  ASSERT_OK(group.AllGatherInto(expected[rank], outs));
  ExpectSame(outs, expected);

  const std::vector<Tensor> pieces = PiecesFrom(rank, group.size());
  expected = PiecesTo(rank, group.size());
  ExpectSame(group.AllToAll(pieces).value(), expected);
  outs = BlanksLike(expected);
  ASSERT_OK(group.AllToAllInto(pieces, outs));
  ExpectSame(outs, expected);
}

TEST(Variant, UsesTheTransportsThatItsNameSays) {
  const bool mixed = std::getenv("SHARDKIT_TEST_MIXED") != nullptr;
  const bool tcp = std::getenv("SHARDKIT_TRANSPORT") != nullptr;
  OnRanks(3, [&](const ProcessGroup& group) {
    const Tensor links = Iota({}, group.transports().shared_memory_peers);
    ASSERT_OK(group.AllReduce(links));
    EXPECT_EQ(IntsOf(links), Ints{tcp ? 0 : mixed ? 2 : 6});
    // Between real hosts, TCP needs no excuse.
    EXPECT_EQ(group.transports().note.empty(),
              !tcp && (!mixed || InterfaceBetweenHosts() != nullptr));
  });
}

TEST(Collectives, ScatterAndGatherUnevenPiecesFromAnyRoot) {
  OnGroupsOf({1, 2, 3, 4, 10}, [](const ProcessGroup& group) {
    for (int root = 0; root < group.size(); root += group.size() > 4 ? 9 : 1) {
      CheckScatterAndGather(group, root);
    }
  });
}

TEST(Collectives, AllGatherAndAllToAllUnevenPieces) {
  OnGroupsOf({1, 2, 3, 4, 9}, CheckAllGatherAndAllToAll);
}

void CheckBroadcast(const ProcessGroup& group, int64_t bytes, int root) {
  const Tensor expected = Noise(DType::kU8, {bytes}, bytes);
  Tensor tensor =
      Noise(DType::kU8, {bytes}, group.rank().value() == root ? bytes : 1);
  if (group.rank().value() % 2 == 1) {
    // Every other byte of a larger tensor.
    const Tensor wide = Tensor::Zeros(DType::kU8, {bytes, 2}).value();
    for (int64_t i = 0; i < bytes; ++i) wide.data()[2 * i] = tensor.data()[i];
    tensor = wide.Narrow(1, 0, 1)->Reshape({bytes}).value();
  }
  ASSERT_OK(group.Broadcast(tensor, GroupRank(root)));
  EXPECT_TRUE(SameBits(tensor, expected)) << "from " << root;
}

TEST(Collectives, BroadcastFromAnyRoot) {
  // More than 8 receivers are reached through cliques.
  OnGroupsOf({1, 2, 3, 4, 9, 11}, [](const ProcessGroup& group) {
    for (int root = 0; root < group.size(); ++root) {
      for (const int bytes : {0, 1, 64, 65}) CheckBroadcast(group, bytes, root);
    }
    if (group.size() > 8) return;  // Votes carry no data in these.
    CheckBroadcast(group, 16384, group.size() / 2);
    CheckBroadcast(group, 16385, group.size() - 1);
  });
}

TEST(Collectives, BroadcastRelaysLargeTensorsInParts) {
  const auto check = [](const ProcessGroup& group) {
    const int64_t threshold = (32 << 10) * (group.size() - 1);
    for (const int64_t extra : {-1, 0, 77}) {
      CheckBroadcast(group, threshold + extra, 2);
    }
  };
  OnGroupsOf({4}, check);
  OnRanks(10, check);
  OnRanks(3, [](const ProcessGroup& group) {
    CheckBroadcast(group, (9 << 20) + 3, 1);  // More than a window of messages.
  });
}

TEST(Collectives, EveryDTypeArrivesBitForBit) {
  OnGroupsOf({3}, [](const ProcessGroup& group) {
    for (const DType dtype : AllDTypes()) {
      const auto piece = [&](int i) { return Noise(dtype, {i, 100}, i); };
      ExpectSame(group.AllGather(piece(group.rank().value())).value(),
                 {piece(0), piece(1), piece(2)});
    }
  });
}

TEST(Collectives, SendAndReceive) {
  OnGroupsOf({2, 9}, [](const ProcessGroup& group) {
    const GroupRank last(group.size() - 1);
    for (int i = 0; i < 7; ++i) {
      const Tensor piece = PieceFor(i, 0);
      if (group.rank() == GroupRank(0)) {
        ASSERT_OK(group.Send(piece, last));
        const Tensor out = Blank(TypeOf(piece));
        ASSERT_OK(group.ReceiveInto(out, last));
        EXPECT_TRUE(SameBits(out, piece));
      } else if (group.rank() == last) {
        ASSERT_OK(
            group.Send(group.Receive(GroupRank(0)).value(), GroupRank(0)));
      }
    }
  });
}

TEST(Collectives, OwnPieceMayAlreadyBeInPlace) {
  OnGroupsOf({1, 3}, [](const ProcessGroup& group) {
    const int rank = group.rank().value();
    const int size = group.size();
    const Tensor whole = Iota({40, 5 * size});
    const std::vector<Tensor> parts = whole.Chunk(1, size).value();
    // Blocks of columns, of which only this rank's is right so far.
    const auto fresh = [&] {
      const Tensor tensor = Clone(whole).value();
      const absl::Span<int64_t> values = tensor.Values<int64_t>().value();
      for (size_t i = 0; i < values.size(); ++i) {
        if (static_cast<int>(i / 5 % size) != rank) values[i] = -1;
      }
      return tensor.Chunk(1, size).value();
    };
    std::vector<Tensor> out = fresh();
    ASSERT_OK(group.AllGatherInto(out[rank], out));
    ExpectSame(out, parts);

    out = fresh();
    const std::vector<Tensor> none;
    ASSERT_OK(
        group.GatherInto(out[rank], rank == 0 ? out : none, GroupRank(0)));
    if (rank == 0) ExpectSame(out, parts);
    ASSERT_OK(
        group.ScatterInto(rank == 0 ? out : none, out[rank], GroupRank(0)));
    EXPECT_TRUE(SameBits(out[rank], parts[rank]));

    out = fresh();
    std::vector<Tensor> pieces(size, parts[rank]);
    pieces[rank] = out[rank];
    ASSERT_OK(group.AllToAllInto(pieces, out));
    ExpectSame(out, parts);
  });
}

int64_t Combine(ReduceOp op, int64_t a, int64_t b) {
  switch (op) {
    case ReduceOp::kProduct:
      return a * b;
    case ReduceOp::kMin:
      return std::min(a, b);
    case ReduceOp::kMax:
      return std::max(a, b);
    case ReduceOp::kBitAnd:
      return a & b;
    case ReduceOp::kBitOr:
      return a | b;
    case ReduceOp::kBitXor:
      return a ^ b;
    default:
      return a + b;
  }
}

int64_t Addend(int rank, int64_t i) { return (i * (rank + 3) + rank) % 23 - 9; }

// The reduction over the ranks [first, end), as a tensor of [2, count].
Tensor Reduced(ReduceOp op, int first, int end, int64_t count) {
  Ints values(2 * count);
  for (int64_t i = 0; i < 2 * count; ++i) {
    values[i] = Addend(first, i);
    for (int rank = first + 1; rank < end; ++rank) {
      values[i] = Combine(op, values[i], Addend(rank, i));
    }
  }
  return Tensor::FromValues({2, count}, values).value();
}

void CheckReductions(const ProcessGroup& group, ReduceOp op, int64_t count) {
  SCOPED_TRACE(::testing::Message() << op << " of " << count);
  const int rank = group.rank().value();
  const auto own = [&](int64_t columns) {
    const Tensor tensor = Reduced(op, rank, rank + 1, columns);
    return rank % 2 == 0 ? tensor : Scattered(tensor);
  };
  const Tensor tensor = own(count);
  ASSERT_OK(group.AllReduce(tensor, op));
  EXPECT_TRUE(SameBits(tensor, Reduced(op, 0, group.size(), count)));

  const auto columns = [&](int i) { return i == 1 ? 0 : i < 4 ? count : i; };
  std::vector<Tensor> pieces(group.size());
  for (int i = 0; i < group.size(); ++i) pieces[i] = own(columns(i));
  const Tensor expected = Reduced(op, 0, group.size(), columns(rank));
  EXPECT_TRUE(SameBits(group.ReduceScatter(pieces, op).value(), expected));
  ASSERT_OK(group.ReduceScatterInto(pieces, pieces[rank], op));
  EXPECT_TRUE(SameBits(pieces[rank], expected)) << "in place";
}

TEST(Reductions, EveryOperation) {
  OnGroupsOf({1, 2, 3, 4, 9}, [](const ProcessGroup& group) {
    for (const ReduceOp op :
         {ReduceOp::kSum, ReduceOp::kProduct, ReduceOp::kMin, ReduceOp::kMax,
          ReduceOp::kBitAnd, ReduceOp::kBitOr, ReduceOp::kBitXor}) {
      CheckReductions(group, op, 11);
    }
    const Tensor mean =
        Tensor::FromValues<double>({}, {1.0 * group.rank().value()}).value();
    ASSERT_OK(group.AllReduce(mean, ReduceOp::kAvg));
    EXPECT_EQ(mean.At<double>({}).value(), (group.size() - 1) / 2.0);
  });
}

TEST(Reductions, SizesAroundEachThreshold) {
  // A column is 16 bytes. Parts are of 4 KiB at least, and a vote holds 16 KiB.
  const auto check = [](const ProcessGroup& group) {
    for (const int count : {0, 4, 5, 511, 512, 1024, 1025}) {
      CheckReductions(group, ReduceOp::kSum, count);
    }
  };
  OnGroupsOf({2, 3}, check);
  OnRanks(9, check);
  OnRanks(3, [](const ProcessGroup& group) {
    CheckReductions(group, ReduceOp::kSum, 250001);
  });
  OnRanks(9, [](const ProcessGroup& group) {
    CheckReductions(group, ReduceOp::kSum, 2309);
  });
}

// Reduces `count` copies of `value`, and returns the last result.
template <typename T>
T AllReduceCopies(const ProcessGroup& group, T value, int64_t count,
                  ReduceOp op = ReduceOp::kSum) {
  const Tensor tensor =
      Tensor::FromValues({count}, std::vector<T>(count, value)).value();
  EXPECT_OK(group.AllReduce(tensor, op));
  const T last = tensor.At<T>({count - 1}).value();
  EXPECT_TRUE(SameBits(
      tensor,
      Tensor::FromValues({count}, std::vector<T>(count, last)).value()));
  return last;
}

TEST(Reductions, FloatsCombineInRankOrderAndHalvesInF32) {
  const auto check = [](const ProcessGroup& group, int64_t large) {
    const int rank = group.rank().value();
    for (const int64_t count : {int64_t{3}, large}) {
      // Each 1 is lost if it is added in the narrow type.
      EXPECT_EQ(static_cast<float>(AllReduceCopies(
                    group, Float16(rank == 0 ? 2048.0F : 1.0F), count)),
                2052.0F);
      EXPECT_EQ(static_cast<float>(AllReduceCopies(
                    group, BFloat16(rank == 0 ? 256.0F : 1.0F), count)),
                260.0F);
      EXPECT_EQ(static_cast<float>(AllReduceCopies(group, Float16(60000.0F),
                                                   count, ReduceOp::kAvg)),
                60000.0F);
      const float addends[] = {1, 1e8F, 2, -1e8F, 0.5F};
      EXPECT_EQ(AllReduceCopies(group, addends[rank], count), 0.5F);
    }
  };
  OnRanks(5, [&](const ProcessGroup& group) { check(group, 9001); });
  OnRanks(5, [&](const ProcessGroup& group) { check(group, 101); }, Cramped());
}

TEST(Reductions, NanSpreadsAndBoolsStayBools) {
  OnGroupsOf({3}, [](const ProcessGroup& group) {
    const int rank = group.rank().value();
    for (int holder = 0; holder < 3; ++holder) {
      const float value =
          rank == holder ? std::numeric_limits<float>::quiet_NaN() : 1.0F;
      for (const ReduceOp op : {ReduceOp::kMin, ReduceOp::kMax}) {
        EXPECT_TRUE(std::isnan(AllReduceCopies(group, value, 37, op)));
      }
    }
    const Tensor flags =
        Tensor::FromValues<bool>({3}, {true, rank == 1, false}).value();
    ASSERT_OK(group.AllReduce(flags));
    EXPECT_THAT(BytesOf(flags), ElementsAre(1, 1, 0));
  });
}

TEST(Subgroups, NumberTheirRanksInTheOrderGiven) {
  OnGroupsOf({4}, [](const ProcessGroup& world) {
    const auto group = world.Subgroup(Ranks({3, 0, 2})).value();
    ASSERT_EQ(group.has_value(), world.global_rank() != GlobalRank(1));
    if (!group) return;
    EXPECT_EQ(group->ranks(), Ranks({3, 0, 2}));
    EXPECT_EQ(group->global_rank(), world.global_rank());
    EXPECT_EQ(group->ToGlobalRank(group->rank()).value(), world.global_rank());
    EXPECT_EQ(group->ToGroupRank(GlobalRank(3)).value(), GroupRank(0));
    EXPECT_THAT(group->ToGroupRank(GlobalRank(1)),
                IsInvalid("not in the group"));
    EXPECT_THAT(group->ToGlobalRank(GroupRank(3)),
                IsInvalid("expected 0 to 2"));
    CheckScatterAndGather(*group, 1);
    CheckAllGatherAndAllToAll(*group);
    CheckReductions(*group, ReduceOp::kSum, 1025);

    const auto nested = group->Subgroup(Ranks({2, 3})).value();
    ASSERT_EQ(nested.has_value(), world.global_rank() != GlobalRank(0));
    if (!nested) return;
    const std::vector<Tensor> all =
        nested->AllGather(Iota({}, world.global_rank().value())).value();
    ExpectSame(all, {Iota({}, 2), Iota({}, 3)});
  });
}

TEST(Subgroups, RunOnDifferentThreadsAtOnce) {
  OnGroupsOf({3}, [](const ProcessGroup& world) {
    std::vector<ProcessGroup> groups = {world};
    for (const auto& ranks :
         {Ranks({0, 1, 2}), Ranks({0, 1, 2}), Ranks({2, 0}), Ranks({1, 2})}) {
      if (auto group = world.Subgroup(ranks).value()) groups.push_back(*group);
    }
    std::vector<std::thread> threads;
    threads.reserve(groups.size());
    for (size_t i = 0; i < groups.size(); ++i) {
      // The groups of three have the same members but different data.
      const int64_t count = groups[i].size() == 3 ? 40 + i : 1025;
      threads.emplace_back([&group = groups[i], count] {
        for (int step = 0; step < 4; ++step) {
          CheckReductions(group, ReduceOp::kSum, count);
        }
      });
    }
    for (std::thread& thread : threads) thread.join();
  });
}

TEST(Subgroups, ASecondCallOnOneGroupIsRefused) {
  OnGroupsOf({2}, [](const ProcessGroup& world) {
    const ProcessGroup side = *world.Subgroup(world.ranks()).value();
    if (world.rank() == GroupRank(1)) {
      ASSERT_OK(side.Barrier());  // Until then, rank 0's first call is stuck.
      ASSERT_OK(world.Barrier());
      return;
    }
    std::atomic<int> refusals{0};
    const auto call = [&] {
      const absl::Status status = world.Barrier();
      if (status.ok()) return;
      EXPECT_THAT(status, StatusIs(absl::StatusCode::kFailedPrecondition,
                                   HasSubstr("already in a call")));
      ++refusals;
      EXPECT_OK(side.Barrier());
    };
    std::thread other(call);
    call();
    other.join();
    EXPECT_EQ(refusals, 1);
  });
}

TEST(Subgroups, GatherLeavesTheOtherRanksNothing) {
  OnRanks(3, [](const ProcessGroup& world) {
    const ProcessGroup group = *world.Subgroup(Ranks({1, 2, 0})).value();
    const auto all = group.Gather(Iota({2}), GroupRank(0)).value();
    if (world.global_rank() == GlobalRank(1)) {
      EXPECT_EQ(all.size(), 3U);
    } else {
      EXPECT_THAT(all, IsEmpty());
    }
  });
}

}  // namespace
}  // namespace shardkit
