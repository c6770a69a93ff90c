#include "shardkit/shard/spec/attention_split.h"

#include <cmath>
#include <cstdint>
#include <random>
#include <string>
#include <tuple>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/tests/shard/spec/layout_contents.h"
#include "shardkit/tests/support/status_matchers.h"

namespace shardkit {
namespace attention_split_test {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Pointwise;
using Reals = std::vector<double>;

constexpr int64_t kTokens = 3;
constexpr int64_t kHidden = 5;

Reals RandomReals(int64_t count, std::mt19937& random) {
  Reals values(count);
  for (double& value : values) {
    value = std::uniform_real_distribution<double>(-1, 1)(random);
  }
  return values;
}

// As in PyTorch, the weight has one row for each output.
struct Linear {
  Reals weight;
  Reals bias;

  int64_t outputs() const { return static_cast<int64_t>(bias.size()); }

  Reals operator()(const Reals& x) const {
    const size_t inputs = x.size() / kTokens;
    Reals y;
    for (size_t token = 0; token < kTokens; ++token) {
      for (size_t row = 0; row < bias.size(); ++row) {
        y.push_back(bias[row]);
        for (size_t i = 0; i < inputs; ++i) {
          y.back() += weight.at(row * inputs + i) * x[token * inputs + i];
        }
      }
    }
    return y;
  }

  Linear Rows(int64_t first, int64_t count) const {
    const auto from = weight.begin() + first * kHidden;
    return {{from, from + count * kHidden},
            {bias.begin() + first, bias.begin() + first + count}};
  }
};

// Causal grouped-query attention, with no bias on its output. It knows nothing
// of ranks, and so serves for a whole layer and for one rank's part.
Reals Attend(const Reals& x, const Linear& q_proj, const Linear& k_proj,
             const Linear& v_proj, const Reals& o_weight, int64_t head_size) {
  const Reals q = q_proj(x);
  const Reals k = k_proj(x);
  const Reals v = v_proj(x);
  const int64_t heads = q_proj.outputs() / head_size;
  const int64_t kv_heads = k_proj.outputs() / head_size;
  Reals mixed(q.size());
  for (int64_t token = 0; token < kTokens; ++token) {
    for (int64_t head = 0; head < heads; ++head) {
      const int64_t at = (token * heads + head) * head_size;
      double total = 0;
      for (int64_t seen = 0; seen <= token; ++seen) {
        const int64_t kv_at =
            (seen * kv_heads + head / (heads / kv_heads)) * head_size;
        double score = 0;
        for (int i = 0; i < head_size; ++i)
          score += q[at + i] * k.at(kv_at + i);
        const double share = std::exp(score / std::sqrt(head_size));
        total += share;
        for (int i = 0; i < head_size; ++i)
          mixed[at + i] += share * v[kv_at + i];
      }
      for (int i = 0; i < head_size; ++i) mixed[at + i] /= total;
    }
  }
  return Linear{o_weight, Reals(kHidden)}(mixed);
}

// The global indices of the elements that a rank has, in its own order.
std::vector<int64_t> IndicesOn(int rank,
                               const absl::StatusOr<MeshShardingSpec>& spec,
                               absl::Span<const int64_t> shape) {
  const Layout layout =
      spec.value().BuildLayout(Shape::Create(shape).value()).value();
  ExpectWellFormed(layout);
  return LocalContents(layout, GlobalRank(rank)).at(0);
}

Reals PartOn(int rank, const absl::StatusOr<MeshShardingSpec>& spec,
             absl::Span<const int64_t> shape, const Reals& whole) {
  Reals part;
  for (const int64_t i : IndicesOn(rank, spec, shape)) part.push_back(whole[i]);
  return part;
}

Linear PartOn(int rank, const absl::StatusOr<MeshShardingSpec>& spec,
              const Linear& whole) {
  return {PartOn(rank, spec, {whole.outputs(), kHidden}, whole.weight),
          PartOn(rank, spec, {whole.outputs()}, whole.bias)};
}

void ExpectShardedEqualsWhole(int64_t heads, int64_t kv_heads,
                              int64_t head_size, int ranks) {
  SCOPED_TRACE(absl::StrCat(heads, " heads, ", kv_heads, " KV heads of size ",
                            head_size, ", ", ranks, " ranks"));
  std::mt19937 random(ranks);
  const int64_t queries = heads * head_size;
  const int64_t keys = kv_heads * head_size;
  const Reals x = RandomReals(kTokens * kHidden, random);
  const Linear qkv = {RandomReals((queries + 2 * keys) * kHidden, random),
                      RandomReals(queries + 2 * keys, random)};
  const Linear q = qkv.Rows(0, queries);
  const Linear k = qkv.Rows(queries, keys);
  const Linear v = qkv.Rows(queries + keys, keys);
  const Reals o = RandomReals(kHidden * queries, random);

  ASSERT_OK_AND_ASSIGN(const auto split,
                       AttentionSplit::Create(*Mesh::Create({ranks}), heads,
                                              kv_heads, head_size));
  Reals separate(kTokens * kHidden);
  Reals fused(kTokens * kHidden);
  const auto add = [](Reals& sum, const Reals& addend) {
    for (size_t i = 0; i < sum.size(); ++i) sum[i] += addend[i];
  };
  for (int rank = 0; rank < ranks; ++rank) {
    const AttentionSplit::Heads own = split.HeadsOf(GlobalRank(rank));
    ASSERT_GT(own.heads, 0);
    const int64_t own_q = own.heads * head_size;
    const int64_t own_k = own.kv_heads * head_size;
    const Linear q_part = PartOn(rank, split.Query(), q);
    const Linear k_part = PartOn(rank, split.KeyValue(), k);
    ASSERT_EQ(q_part.bias, q.Rows(own.first_head * head_size, own_q).bias);
    ASSERT_EQ(k_part.bias, k.Rows(own.first_kv_head * head_size, own_k).bias);

    const Reals o_part = PartOn(rank, split.Output(), {kHidden, queries}, o);
    add(separate, Attend(x, q_part, k_part, PartOn(rank, split.KeyValue(), v),
                         o_part, head_size));
    const Linear part = PartOn(rank, split.Fused(), qkv);
    ASSERT_EQ(part.outputs(), own_q + 2 * own_k);
    add(fused, Attend(x, part.Rows(0, own_q), part.Rows(own_q, own_k),
                      part.Rows(own_q + own_k, own_k), o_part, head_size));
  }
  const Reals whole = Attend(x, q, k, v, o, head_size);
  EXPECT_THAT(separate, Pointwise(DoubleNear(1e-9), whole));
  EXPECT_THAT(fused, Pointwise(DoubleNear(1e-9), whole));
}

TEST(AttentionSplit, ShardedAttentionEqualsWholeOnAnyNumberOfRanks) {
  for (const auto& [heads, kv_heads, head_size] :
       {std::tuple(9, 3, 2), std::tuple(8, 2, 3), std::tuple(7, 1, 2),
        std::tuple(10, 10, 1), std::tuple(15, 5, 1), std::tuple(1, 1, 4)}) {
    for (int ranks = 1; ranks <= heads; ++ranks) {
      ExpectShardedEqualsWhole(heads, kv_heads, head_size, ranks);
    }
  }
}

// For each rank, "first head+count/first KV head+count".
std::vector<std::string> HeadsOn(const Mesh& mesh, int64_t heads,
                                 int64_t kv_heads, int mesh_dim = -1) {
  const auto split =
      AttentionSplit::Create(mesh, heads, kv_heads, 64, mesh_dim).value();
  std::vector<std::string> all;
  for (int rank = 0; rank < mesh.size(); ++rank) {
    const AttentionSplit::Heads own = split.HeadsOf(GlobalRank(rank));
    all.push_back(absl::StrCat(own.first_head, "+", own.heads, "/",
                               own.first_kv_head, "+", own.kv_heads));
  }
  return all;
}

TEST(AttentionSplit, DealsHeadsAsTheManualSays) {
  EXPECT_THAT(HeadsOn(*Mesh::Create({2}), 9, 3),
              ElementsAre("0+6/0+2", "6+3/2+1"));
  EXPECT_THAT(HeadsOn(*Mesh::Create({3}), 9, 3),
              ElementsAre("0+3/0+1", "3+3/1+1", "6+3/2+1"));
  EXPECT_THAT(HeadsOn(*Mesh::Create({4}), 9, 3),
              ElementsAre("0+2/0+1", "2+1/0+1", "3+3/1+1", "6+3/2+1"));
  EXPECT_THAT(HeadsOn(*Mesh::Create({4}), 10, 10),
              ElementsAre("0+3/0+3", "3+3/3+3", "6+2/6+2", "8+2/8+2"));
}

TEST(AttentionSplit, SplitsOneMeshDimensionAndReplicatesOverTheRest) {
  const std::vector<GlobalRank> ranks = {GlobalRank(3), GlobalRank(2),
                                         GlobalRank(1), GlobalRank(9)};
  const Mesh mesh = Mesh::Create({2, 2}, {}, ranks).value();
  EXPECT_THAT(HeadsOn(mesh, 4, 2),
              ElementsAre("0+0/0+0", "0+2/0+1", "2+2/1+1", "0+2/0+1"));
  EXPECT_THAT(HeadsOn(mesh, 4, 2, /*mesh_dim=*/0),
              ElementsAre("0+0/0+0", "2+2/1+1", "0+2/0+1", "0+2/0+1"));

  ASSERT_OK_AND_ASSIGN(const auto split, AttentionSplit::Create(mesh, 4, 2, 1));
  for (const int rank : {2, 9}) {
    EXPECT_THAT(IndicesOn(rank, split.Fused(1), {1, 8}),
                ElementsAre(2, 3, 5, 7));
    EXPECT_THAT(IndicesOn(rank, split.Output(0), {4, 1}), ElementsAre(2, 3));
  }
}

TEST(AttentionSplit, RefusesWhatCannotWork) {
  const Mesh mesh = Mesh::Create({4}).value();
  EXPECT_THAT(AttentionSplit::Create(mesh, 3, 3, 8),
              IsInvalid("some of the 4 ranks would have no head"));
  EXPECT_THAT(AttentionSplit::Create(mesh, 9, 2, 8), IsInvalid("multiple"));
  EXPECT_THAT(AttentionSplit::Create(mesh, 4, 8, 8), IsInvalid("multiple"));
  EXPECT_THAT(AttentionSplit::Create(mesh, 0, 1, 8), IsInvalid("at least 1"));
  EXPECT_THAT(AttentionSplit::Create(mesh, 4, 0, 8), IsInvalid("at least 1"));
  EXPECT_THAT(AttentionSplit::Create(mesh, 4, 4, -1), IsInvalid("at least 1"));
  EXPECT_THAT(AttentionSplit::Create(mesh, 4, 4, int64_t{1} << 60),
              IsInvalid("overflow"));
  for (const int mesh_dim : {-2, 1}) {
    EXPECT_THAT(AttentionSplit::Create(mesh, 4, 4, 8, mesh_dim),
                IsInvalid("has no dimension"));
  }
  ASSERT_OK_AND_ASSIGN(const auto split, AttentionSplit::Create(mesh, 9, 3, 8));
  EXPECT_THAT(split.KeyValue()->BuildLayout(*Shape::Create({72, 72})),
              IsInvalid("add up to 24, but there are 72"));
}

absl::StatusOr<MeshShardingSpec> OnLine(int ranks, const Shard& shard) {
  return MeshShardingSpec::Create(*Mesh::Create({ranks}), {shard});
}

TEST(BalancedShard, GivesExtraUnitsToTheFirstRanks) {
  const Shard pairs(0, 2, {}, false, /*balanced=*/true);
  EXPECT_THAT(IndicesOn(0, OnLine(4, pairs), {9}), ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(IndicesOn(1, OnLine(4, pairs), {9}), ElementsAre(4, 5));
  EXPECT_THAT(IndicesOn(3, OnLine(4, pairs), {9}), ElementsAre(8));
  EXPECT_THAT(IndicesOn(1, OnLine(4, pairs), {3}), ElementsAre(2));
  EXPECT_THAT(IndicesOn(2, OnLine(4, pairs), {3}), IsEmpty());
  EXPECT_NE(pairs, Shard(0, 2));
  EXPECT_EQ(pairs.ToString(), "Shard(0, unit=2, balanced)");
}

TEST(Subunits, CoverASectionOnceWhateverItsSize) {
  for (int size = 0; size <= 13; ++size) {
    for (int ranks = 1; ranks <= 7; ++ranks) {
      std::vector<int64_t> all;
      for (int rank = 0; rank < ranks; ++rank) {
        const auto spec = OnLine(ranks, Shard(0, 1, {{size, 5, 2}}));
        for (const int64_t i : IndicesOn(rank, spec, {size})) {
          ASSERT_EQ(i, all.size()) << size << " on " << ranks;
          all.push_back(i);
        }
      }
      ASSERT_EQ(all.size(), size) << ranks;
    }
  }
  EXPECT_NE(Section(8, 4, 2), Section(8, 4));
  EXPECT_THAT(
      OnLine(2, Shard(0, 1, {{8, 4, -1}})),
      IsInvalid("with subunits of -1]): a section's subunit is negative"));
}

}  // namespace attention_split_test
}  // namespace shardkit
