// Groups that span hosts: the bytes that cross, and the bits of reductions.

#include <cstdint>
#include <vector>

#include "gtest/gtest.h"
#include "shardkit/shard/distribute.h"
#include "shardkit/tensor/copy.h"
#include "shardkit/tests/simulation/simulated_ranks.h"
#include "shardkit/tests/support/status_matchers.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit {
namespace {

constexpr int64_t kHostTestBytes = 1 << 20;

// In units of kHostTestBytes.
double BytesBetweenHosts(const std::vector<int>& hosts,
                         absl::FunctionRef<void(const ProcessGroup&)> body) {
  int64_t crossed = 0;
  const auto count = [&](int from, int to, int64_t bytes) {
    if (hosts[from] != hosts[to]) crossed += bytes;
  };
  EXPECT_OK(SimulateOn(static_cast<int>(hosts.size()), {hosts, count}, body));
  return static_cast<double>(crossed) / kHostTestBytes;
}

Tensor Mebibyte(uint64_t seed) {
  return Noise(DType::kF32, {kHostTestBytes / 4}, seed);
}

TEST(SimulatedHosts, AByteCrossesToEachHostOnce) {
  for (const std::vector<int>& hosts : {std::vector{0, 0, 1, 1, 2, 2},
                                        {0, 1, 1, 1, 2, 2, 3, 3, 3},
                                        {0, 1, 2, 3, 0, 1, 2, 3}}) {
    const int others = hosts.back();
    const auto size = static_cast<int>(hosts.size());
    const auto broadcast = [](const ProcessGroup& group) {
      const Tensor tensor = Mebibyte(group.rank().value());
      ASSERT_OK(group.Broadcast(tensor, GroupRank(1)));
      EXPECT_TRUE(BitwiseEqual(tensor, Mebibyte(1)));
    };
    EXPECT_NEAR(BytesBetweenHosts(hosts, broadcast), others, 0.05);

    const auto all_gather = [](const ProcessGroup& group) {
      const auto all = group.AllGather(Mebibyte(group.rank().value())).value();
      EXPECT_TRUE(BitwiseEqual(all.at(4), Mebibyte(4)));
    };
    EXPECT_NEAR(BytesBetweenHosts(hosts, all_gather), size * others, 0.05);

    const auto replicate = [&](const ProcessGroup& group) {
      const auto everywhere =
          MeshShardingSpec::Create(*Mesh::Create({size}), {Replicate()});
      EXPECT_TRUE(BitwiseEqual(
          DistributeTensor(group, Mebibyte(0), *everywhere)->local(),
          Mebibyte(0)));
    };
    EXPECT_NEAR(BytesBetweenHosts(hosts, replicate), others, 0.05);
  }
}

TEST(SimulatedHosts, AnAllReduceCrossesEachGapOnceEachWay) {
  const auto reduce = [](const ProcessGroup& group) {
    ASSERT_OK(group.AllReduce(Mebibyte(group.rank().value())));
  };
  EXPECT_NEAR(BytesBetweenHosts({0, 0, 0, 1, 1, 1}, reduce), 2, 0.05);
  EXPECT_NEAR(BytesBetweenHosts({0, 1, 1, 2, 2, 2, 3}, reduce), 6, 0.05);
}

std::vector<Tensor> ReducedOn(const std::vector<int>& hosts, int size,
                              DType dtype, DType result, ReduceOp op) {
  std::vector<std::vector<Tensor>> out(size);
  EXPECT_OK(SimulateOn(size, {hosts}, [&](const ProcessGroup& group) {
    const int rank = group.rank().value();
    std::vector<Tensor> in;
    for (const int64_t count : {70001, 0, 3, 150000}) {
      const Tensor addend = Noise(dtype, {count}, rank + count);
      in.push_back(rank % 2 == 0 ? addend : Scattered(addend));
      out[rank].push_back(dtype == result && rank < 3
                              ? in.back()
                              : Blank({result, addend.shape()}));
    }
    ASSERT_OK(group.AllReduceManyInto(in, out[rank], op));
  }));
  for (int rank = 1; rank < size; ++rank) {
    EXPECT_TRUE(BitwiseEqual(out[rank].back(), out[0].back()));
  }
  return out[0];
}

TEST(SimulatedHosts, AnAllReduceHasTheBitsOfOneHost) {
  struct Kind {
    DType dtype;
    DType result;
    ReduceOp op;
  };
  for (const auto& [dtype, result, op] :
       {Kind{DType::kF32, DType::kF32, ReduceOp::kAvg},
        {DType::kBF16, DType::kBF16, ReduceOp::kSum},
        {DType::kF16, DType::kF32, ReduceOp::kAvg},
        {DType::kF16, DType::kF16, ReduceOp::kMin},
        {DType::kBool, DType::kBool, ReduceOp::kBitXor},
        {DType::kC64, DType::kC64, ReduceOp::kProduct}}) {
    const std::vector<Tensor> expected = ReducedOn({}, 6, dtype, result, op);
    for (const std::vector<int>& hosts :
         {std::vector{0, 0, 1, 1, 2, 2}, {0, 1, 1, 1, 1, 2}}) {
      const std::vector<Tensor> actual = ReducedOn(hosts, 6, dtype, result, op);
      for (size_t i = 0; i < expected.size(); ++i) {
        EXPECT_TRUE(BitwiseEqual(actual[i], expected[i]))
            << op << " of " << dtype;
      }
    }
  }
}

}  // namespace
}  // namespace shardkit
