// Ranks of one host read a tensor once between them.

#include <cstdint>
#include <string>
#include <vector>

#include "shardkit/shard/mapping.h"
#include "shardkit/tests/cuda/gpus.h"
#include "shardkit/tests/shard/checkpoint/mapped/stored.h"
#include "shardkit/tests/support/ranks.h"
#include "shardkit/tests/support/reference_casts.h"

namespace shardkit {
namespace {

class Sharing : public InScratch {
 protected:
  // Loads `expected`, and returns how many times over this host has read the
  // stored `bytes`, or 0 if the ranks are not all on one host.
  double TimesRead(const ProcessGroup& group, const MeshRule& rule,
                   const TensorDict& expected, int64_t bytes,
                   LoadOptions options = {}) const {
    LoadReport report;
    options.report = &report;
    const int64_t before = BytesRead();
    const DTensorDict loaded =
        LoadDTensors(group, file(), rule, options).value();
    if (before >= 0) {
      // The rest is headers and samples.
      EXPECT_NEAR(BytesRead() - before, report.bytes_read, 80 << 10);
    }
    ExpectTensors(AllGather(group, loaded), expected);
    std::vector<int64_t> sums = {report.bytes_read,
                                 group.transports().tcp_peers};
    EXPECT_OK(group.AllReduce(*TensorView::Of(sums)));
    return sums[1] > 0
               ? 0
               : static_cast<double>(sums[0]) / static_cast<double>(bytes);
  }

  std::string file() const { return scratch_ + "in"; }
};

TEST_F(Sharing, ColumnsAndReplicasAreReadOnce) {
  // Several rounds, a row that is longer than a round, and tensors that share
  // one.
  const TensorDict whole = {{"long", Noise(DType::kU8, {2, 1'300'001}, 1)},
                            {"many", Noise(DType::kF32, {1501, 701}, 2)},
                            {"small", Noise(DType::kU8, {301, 233}, 3)},
                            {"smaller", Noise(DType::kI64, {9000, 1}, 4)},
                            {"tiny", Iota({2, 3})}};
  int64_t bytes = 0;
  for (const auto& [name, tensor] : whole) bytes += tensor.num_bytes();
  for (const int writers : {0, 2}) {
    Stored(file(), whole, writers);
    OnRanks(3, [&](const ProcessGroup& group) {
      EXPECT_LT(TimesRead(group, Along(1, 3), whole, bytes), 1.15);
      EXPECT_LT(TimesRead(group, Along(9, 3), whole, bytes), 1.15);
    });
  }
}

TEST_F(Sharing, RowsAreNotPassedOn) {
  const TensorDict whole = {{"w", Noise(DType::kF32, {600, 701}, 1)}};
  Stored(file(), whole, 2);
  OnRanks(2, [&](const ProcessGroup& group) {
    ASSERT_OK(LoadDTensors(group, file(), Along(0, 2)));
    EXPECT_LT(group.counters().bytes_received, 1000);
  });
}

TEST_F(Sharing, SoItIsThroughAMappingAndOntoDevices) {
  const Tensor stored =
      ReferenceCast(Noise(DType::kF16, {900, 700}, 1), DType::kF32);
  Stored(file(), {{"w", stored}}, 2);
  LoadOptions options;
  options.mapping =
      Mapping::Create(
          {Mapping::Rule({"w"}, {"t"}).Permute({1, 0}).Cast(DType::kBF16)})
          .value();
  const TensorDict expected = {
      {"t", ReferenceCast(*stored.Transpose(0, 1), DType::kBF16)}};
  OnRanks(3, [&](const ProcessGroup& group) {
    EXPECT_LT(
        TimesRead(group, Along(0, 3), expected, stored.num_bytes(), options),
        1.15);
    const Mesh mesh = Mesh::Create({3})->On(Gpu(group.rank().value()));
    for (const int dim : {0, 1}) {
      const auto rule = [&](const std::string&, const TensorType&) {
        return MeshShardingSpec::Create(mesh, {Shard(dim)});
      };
      EXPECT_LT(TimesRead(group, rule, expected, stored.num_bytes(), options),
                1.15);
    }
  });
}

TEST_F(Sharing, AddendsAndTiedWeightsAreShared) {
  const Tensor weight = Iota({300, 200});
  Stored(file(), {{"a", weight}, {"b", weight}, {"c", Iota({300, 200}, 1)}}, 2);
  OnRanks(4, [&](const ProcessGroup& group) {
    const auto rule = [](const std::string&, const TensorType&) {
      return OnMesh({2, 2}, {Partial(), Shard(1)});
    };
    const DTensor one = LoadDTensors(group, file(), rule).value().at("c");
    ASSERT_OK(
        LoadCheckpointInto(group, file(), DTensorDict{{"a", one}, {"b", one}}));
    EXPECT_TRUE(BitwiseEqual(AllGather(group, one).value(), weight));
    EXPECT_THAT(
        LoadCheckpointInto(group, file(), DTensorDict{{"a", one}, {"c", one}}),
        Fails(absl::StatusCode::kFailedPrecondition, "one target"));
  });
}

TEST_F(Sharing, DamageThatOneRankFindsReachesAll) {
  const TensorDict whole = {{"w", Noise(DType::kF32, {2000, 701}, 1)}};
  Stored(file(), whole, 1);
  const std::string path = file() + "/" + RankFile(0);
  const std::string good = Contents(path);
  for (const size_t at : {good.size() / 7, good.size() - 1}) {
    std::string bad = good;
    ++bad[at];
    Put(path, bad);
    OnRanks(3, [&](const ProcessGroup& group) {
      EXPECT_THAT(LoadDTensors(group, file(), Along(1, 3)),
                  Fails(absl::StatusCode::kDataLoss, "\"w\"", "checksum"));
      EXPECT_OK(group.Barrier());
    });
  }
}

}  // namespace
}  // namespace shardkit
