#include "shardkit/shard/spec/mesh.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numeric>
#include <optional>
#include <random>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/shard/spec/mesh_placement.h"
#include "shardkit/shard/spec/mesh_sharding_spec.h"
#include "shardkit/shard/spec/tiling.h"
#include "shardkit/tests/shard/spec/layout_contents.h"
#include "shardkit/tests/support/status_matchers.h"

namespace shardkit {
namespace {

using Ints = std::vector<int64_t>;
using Placements = std::vector<MeshPlacement>;
using ::testing::ElementsAre;
using ::testing::ElementsAreArray;
using ::testing::IsEmpty;
using ::testing::Optional;
using ::testing::PrintToString;

constexpr int64_t kInt64Max = std::numeric_limits<int64_t>::max();

Shape MakeShape(const Ints& dims) { return Shape::Create(dims).value(); }

absl::StatusOr<Mesh> MeshOf(const Ints& shape,
                            const std::vector<int>& ranks = {},
                            std::vector<std::string> names = {}) {
  return Mesh::Create(shape, std::move(names),
                      std::vector<GlobalRank>(ranks.begin(), ranks.end()));
}

absl::StatusOr<MeshShardingSpec> SpecOf(const Ints& mesh, Placements list) {
  return MeshShardingSpec::Create(MeshOf(mesh).value(), std::move(list));
}

absl::StatusOr<Layout> LayoutOf(const Ints& mesh, Placements list,
                                const Ints& shape) {
  return SpecOf(mesh, std::move(list)).value().BuildLayout(MakeShape(shape));
}

// What each rank holds of the vector 0, 1, 2, ...
std::vector<Ints> Rows(const Ints& mesh, Placements list, int64_t length) {
  const Layout layout = LayoutOf(mesh, std::move(list), {length}).value();
  ExpectWellFormed(layout);
  std::vector<Ints> rows;
  for (const internal::LocalTensor& local : layout.tiling().locals) {
    rows.push_back(LocalContents(layout, local.rank).at(0));
  }
  return rows;
}

TEST(Mesh, FindsCoordinatesInAnyRankOrder) {
  ASSERT_OK_AND_ASSIGN(const Mesh mesh, MeshOf({2, 3}, {9, 4, 7, 0, 5, 2}));
  EXPECT_EQ(mesh.ndim(), 2);
  EXPECT_EQ(mesh.size(), 6);
  EXPECT_THAT(mesh.CoordinateOf(GlobalRank(7)), Optional(ElementsAre(0, 2)));
  EXPECT_THAT(mesh.CoordinateOf(GlobalRank(0)), Optional(ElementsAre(1, 0)));
  EXPECT_EQ(mesh.CoordinateOf(GlobalRank(3)), std::nullopt);
  EXPECT_EQ(mesh.CoordinateOf(GlobalRank(10)), std::nullopt);
  EXPECT_EQ(PrintToString(mesh), "Mesh([2, 3], ranks=[9, 4, 7, 0, 5, 2])");
  EXPECT_EQ(mesh.Line(-2, GlobalRank(5)).value(), MeshOf({2}, {4, 5}).value());
  EXPECT_THAT(mesh.Flatten().value().names(), IsEmpty());
}

TEST(Mesh, SlicesAndFlattens) {
  ASSERT_OK_AND_ASSIGN(const Mesh mesh, MeshOf({2, 2, 2}, {}, {"a", "b", "c"}));
  const GlobalRank five(5);
  EXPECT_EQ(PrintToString(mesh), "Mesh([2, 2, 2], names=[a, b, c])");
  EXPECT_NE(mesh, MeshOf({2, 2, 2}).value());
  EXPECT_EQ(mesh.DimOf("c").value(), 2);
  EXPECT_EQ(mesh.Slice({"b"}, five).value(),
            MeshOf({2}, {5, 7}, {"b"}).value());
  ASSERT_OK_AND_ASSIGN(const Mesh ac, mesh.Slice({"a", "c"}, five));
  EXPECT_EQ(ac, MeshOf({2, 2}, {0, 1, 4, 5}, {"a", "c"}).value());
  EXPECT_EQ(ac.Slice({"a"}, five).value(), mesh.Line(0, five).value());
  ASSERT_OK_AND_ASSIGN(const Mesh ab, mesh.Slice({"a", "b"}, five));
  EXPECT_EQ(ab.Flatten().value(), MeshOf({4}, {1, 3, 5, 7}, {"a_b"}).value());
  EXPECT_THAT(ab.Flatten("dp").value().names(), ElementsAre("dp"));

  EXPECT_THAT(mesh.Slice({}, five), IsInvalid("at least one name"));
  EXPECT_THAT(mesh.Slice({"d"}, five), IsInvalid("the names are [a, b, c]"));
  EXPECT_THAT(mesh.Slice({"a", "a"}, five), IsInvalid("repeated"));
  EXPECT_THAT(mesh.Slice({"c", "a"}, five), IsInvalid("order"));
  EXPECT_THAT(mesh.Slice({"a"}, GlobalRank(8)), IsInvalid("rank 8 is not in"));
  EXPECT_THAT(mesh.Line(3, five), IsInvalid("no dimension 3"));

  ASSERT_OK_AND_ASSIGN(const Mesh thin, MeshOf({1, 6}, {}, {"a", "b"}));
  EXPECT_EQ(thin.Slice({"b", "a"}, five).value(),
            MeshOf({6, 1}, {}, {"b", "a"}).value());
}

TEST(Mesh, RefusesBadArguments) {
  EXPECT_THAT(MeshOf({}), IsInvalid("one or more sizes"));
  EXPECT_THAT(MeshOf({2, 0}), IsInvalid("at least 1"));
  EXPECT_THAT(MeshOf({1 << 20, 1 << 20}), IsInvalid("the limit"));
  EXPECT_THAT(MeshOf({kInt64Max, kInt64Max}), IsInvalid("Mesh"));
  EXPECT_THAT(MeshOf({2}, {0, 1, 2}), IsInvalid("needs 2 ranks"));
  EXPECT_THAT(MeshOf({3}, {1, 0, 1}), IsInvalid("rank 1 is repeated"));
  EXPECT_THAT(MeshOf({2}, {0, -1}), IsInvalid("negative"));
  EXPECT_THAT(MeshOf({2}, {}, {"a", "b"}), IsInvalid("one name per"));
  EXPECT_THAT(MeshOf({2, 2}, {}, {"a", "a"}), IsInvalid("repeated"));
  EXPECT_THAT(MeshOf({2, 2}, {}, {"a", ""}), IsInvalid("empty"));
}

TEST(MeshPlacement, PrintsAndComparesEveryField) {
  const Placements all = {Replicate(),
                          Partial(),
                          Partial(ReduceOp::kMax),
                          StridedShard(0, 1),
                          StridedShard(0, 2),
                          StridedShard(1, 2),
                          Shard(0),
                          Shard(-1),
                          Shard(0, 4),
                          Shard(0, 1, {8}),
                          Shard(0, 1, {9}),
                          Shard(0, 1, {{8, 4}}),
                          Shard(0, 1, {}, true)};
  for (size_t i = 0; i < all.size(); ++i) {
    for (size_t j = 0; j < all.size(); ++j) {
      EXPECT_EQ(all[i] == all[j], i == j) << all[i] << " and " << all[j];
      EXPECT_EQ(all[i] != all[j], i != j);
      EXPECT_EQ(ToString(all[i]) == ToString(all[j]), i == j);
    }
  }
  EXPECT_EQ(PrintToString(Shard(1, 2, {16, {8, 4}}, true)),
            "Shard(1, unit=2, sections=[16, 8 in units of 4], "
            "replicate_units)");
}

TEST(MeshShardingSpec, RefusesBadPlacements) {
  EXPECT_THAT(SpecOf({2, 2}, {Shard(0)}), IsInvalid("one per mesh dimension"));
  EXPECT_THAT(SpecOf({2}, {Shard(0, 0)}), IsInvalid("unit must"));
  EXPECT_THAT(SpecOf({2}, {Shard(0, 1, {{4, 0}})}), IsInvalid("unit must"));
  EXPECT_THAT(SpecOf({2}, {Shard(0, 1, {-4})}), IsInvalid("negative"));
  EXPECT_THAT(SpecOf({2}, {Shard(0, 1, {kInt64Max, 1})}),
              IsInvalid("overflow"));
  EXPECT_THAT(SpecOf({2048}, {Shard(0, 1, std::vector<Section>(513, 1))}),
              IsInvalid("limit"));
  EXPECT_THAT(SpecOf({2}, {StridedShard(0, 0)}), IsInvalid("split factor"));
  EXPECT_THAT(SpecOf({2, 2}, {Partial(), Partial(ReduceOp::kMax)}),
              IsInvalid("mixes"));

  EXPECT_THAT(LayoutOf({2}, {Shard(0)}, {}), IsInvalid("no dimension 0"));
  EXPECT_THAT(LayoutOf({2}, {StridedShard(-2, 2)}, {4}),
              IsInvalid("no dimension -2"));
  EXPECT_THAT(LayoutOf({2}, {Shard(0, 1, {2, 2})}, {5}),
              IsInvalid("add up to 4, but there are 5"));
  EXPECT_THAT(LayoutOf({2, 2}, {Shard(-1), Shard(0, 1, {2, 2})}, {7}),
              IsInvalid("leave a rank 3"));
}

TEST(MeshShardingSpec, NormalizesAndKnowsWhoIsOutside) {
  const Shape shape = MakeShape({4, 6});
  ASSERT_OK_AND_ASSIGN(const MeshShardingSpec spec,
                       SpecOf({2, 2}, {StridedShard(-2, 2), Shard(-1)}));
  ASSERT_OK_AND_ASSIGN(const MeshShardingSpec normal, spec.Normalize(shape));
  EXPECT_NE(normal, spec);
  EXPECT_EQ(PrintToString(normal),
            "[StridedShard(0, split_factor=2), Shard(1)] on Mesh([2, 2])");
  const GlobalRank outside(4);
  EXPECT_EQ(spec.LocalShape(shape, outside).value(), MakeShape({0}));
  EXPECT_THAT(spec.LocalOffsets(shape, outside).value(), IsEmpty());
  EXPECT_THAT(spec.BuildLayout(shape).value().LocalShapes(outside), IsEmpty());
}

TEST(MeshShardingSpec, SplitsAFusedWeightBySection) {
  EXPECT_EQ(Rows({2}, {Shard(0, 1, {16, 8, 8})}, 32).at(0),
            (Ints{0, 1, 2, 3, 4, 5, 6, 7, 16, 17, 18, 19, 24, 25, 26, 27}));
}

TEST(MeshShardingSpec, ReplicatesUnitsWhenThereAreMoreRanks) {
  const Ints first = {0, 1, 2, 3};
  const Ints second = {4, 5, 6, 7};
  EXPECT_THAT(Rows({4}, {Shard(0, 4, {}, true)}, 8),
              ElementsAre(first, first, second, second));
  EXPECT_THAT(Rows({4}, {Shard(0, 4)}, 8),
              ElementsAre(first, second, Ints{}, Ints{}));
  // Grouped-query attention: four query heads, and one key and one value head.
  EXPECT_THAT(Rows({2}, {Shard(0, 2, {8, 2, 2}, true)}, 12),
              ElementsAre(Ints{0, 1, 2, 3, 8, 9, 10, 11},
                          Ints{4, 5, 6, 7, 8, 9, 10, 11}));
}

TEST(MeshShardingSpec, CutsAtMultiplesOfTheUnit) {
  ASSERT_OK_AND_ASSIGN(const Layout layout,
                       LayoutOf({32}, {Shard(0, 128)}, {18432}));
  ExpectWellFormed(layout);
  EXPECT_EQ(layout.tiling().tiles.size(), 29);
  for (const internal::Tile& tile : layout.tiling().tiles) {
    EXPECT_EQ(tile.box.offsets[0] % 128, 0);
  }
}

TEST(MeshShardingSpec, GroupsPartialRanksIntoTeams) {
  const Partial avg(ReduceOp::kAvg);
  const auto text = [](const Ints& mesh, const Placements& list) {
    return LayoutOf(mesh, list, {2}).value().ToString();
  };
  EXPECT_EQ(text({2, 3}, {Partial(ReduceOp::kMax), Replicate()}),
            "Layout([2], max of 2; [2] at [0] on ranks 0+3, 1+4, 2+5)");
  EXPECT_EQ(text({2, 2}, {Partial(), Shard(0)}),
            "Layout([2], sum of 2; [1] at [0] on ranks 0+2; "
            "[1] at [1] on ranks 1+3)");
  EXPECT_EQ(text({2, 3}, {Partial(), avg}),
            "Layout([2], sum of 6 over 3; [2] at [0] on ranks 0+3+1+4+2+5)");
  ASSERT_OK_AND_ASSIGN(const Layout mean, LayoutOf({2, 3}, {avg, avg}, {}));
  EXPECT_EQ(mean.tiling().op, ReduceOp::kAvg);
  EXPECT_EQ(mean.tiling().addends, 6);
  EXPECT_EQ(mean.tiling().divisor, 6);
}

TEST(MeshShardingSpec, HugeArgumentsTakeNoTime) {
  EXPECT_THAT(Rows({2}, {StridedShard(0, kInt64Max)}, 3),
              ElementsAre(Ints{0, 1, 2}, Ints{}));
  EXPECT_EQ(LayoutOf({2}, {StridedShard(0, kInt64Max)}, {kInt64Max})
                .value()
                .ToString(),
            Layout::Whole(MakeShape({kInt64Max}), GlobalRank(0)).ToString());
  EXPECT_OK(
      LayoutOf({3, 2}, {StridedShard(0, 3), Shard(0, kInt64Max)}, {kInt64Max}));

  constexpr int64_t kHuge = int64_t{1} << 40;
  const Shape shape = MakeShape({4 * kHuge});
  ASSERT_OK_AND_ASSIGN(const MeshShardingSpec spec,
                       SpecOf({2, 2}, {StridedShard(0, kHuge), Shard(0)}));
  EXPECT_EQ(spec.LocalShape(shape, GlobalRank(3)).value(), MakeShape({kHuge}));
  EXPECT_THAT(spec.LocalOffsets(shape, GlobalRank(3)).value(),
              ElementsAre(2 * kHuge + 2));
  EXPECT_THAT(spec.BuildLayout(shape), IsInvalid("more than 1048576 pieces"));
  EXPECT_OK(spec.BuildLayout(MakeShape({4 * kHuge, 0})));
  EXPECT_THAT(LayoutOf({2, 2}, {StridedShard(0, 1024), StridedShard(1, 1024)},
                       {2048, 2048}),
              IsInvalid("more than 1048576 pieces"));
}

// The reference deals out one entry at a time.
Ints Deal(const Ints& row, int64_t unit, int64_t ranks, int64_t index,
          bool replicate_units = false) {
  const auto length = static_cast<int64_t>(row.size());
  const int64_t units = (length + unit - 1) / unit;
  Ints kept;
  for (int64_t i = 0; i < length; ++i) {
    if (replicate_units && units < ranks
            ? i / unit == index * units / ranks
            : i / unit / ((units + ranks - 1) / ranks) == index) {
      kept.push_back(row[i]);
    }
  }
  return kept;
}

void Place(const MeshPlacement& placement, int64_t ranks, int64_t index,
           std::vector<Ints>& rows) {
  Ints kept;
  const auto keep = [&](const Ints& more) {
    kept.insert(kept.end(), more.begin(), more.end());
  };
  if (const auto* strided = std::get_if<StridedShard>(&placement)) {
    for (int64_t part = 0; part < strided->split_factor; ++part) {
      keep(Deal(Deal(rows[strided->dim], 1, strided->split_factor, part), 1,
                ranks, index));
    }
    rows[strided->dim] = kept;
  } else if (const auto* shard = std::get_if<Shard>(&placement)) {
    Ints& row = rows[shard->dim];
    std::vector<Section> sections = shard->sections;
    if (sections.empty()) sections.emplace_back(row.size());
    auto start = row.begin();
    for (const Section& section : sections) {
      keep(Deal(Ints(start, start + section.size),
                section.unit > 1 ? section.unit : shard->unit, ranks, index,
                shard->replicate_units));
      start += section.size;
    }
    row = kept;
  }
}

void ExpectRankMatchesReference(const MeshShardingSpec& spec,
                                const Layout& layout, GlobalRank rank) {
  const Shape& shape = layout.shape();
  std::vector<Ints> rows;
  for (const int64_t extent : shape.dims()) {
    Ints& row = rows.emplace_back(extent);
    std::iota(row.begin(), row.end(), 0);
  }
  const Dims coordinate = spec.mesh().CoordinateOf(rank).value_or(Dims{-1});
  for (int m = 0; m < spec.mesh().ndim(); ++m) {
    Place(spec.placements()[m], spec.mesh().shape()[m], coordinate.at(m), rows);
  }
  Ints values = {0};
  Ints sizes;
  Ints offsets;
  for (int dim = 0; dim < shape.ndim(); ++dim) {
    Ints next;
    for (const int64_t outer : values) {
      for (const int64_t i : rows[dim]) next.push_back(outer * shape[dim] + i);
    }
    values = next;
    sizes.push_back(static_cast<int64_t>(rows[dim].size()));
    offsets.push_back(rows[dim].empty() ? shape[dim] : rows[dim].front());
  }
  EXPECT_THAT(LocalContents(layout, rank), ElementsAre(values));
  EXPECT_THAT(layout.LocalShapes(rank), ElementsAre(MakeShape(sizes)));
  EXPECT_EQ(spec.LocalShape(shape, rank).value(), MakeShape(sizes));
  EXPECT_THAT(spec.LocalOffsets(shape, rank).value(),
              ElementsAreArray(offsets));
}

// Holder c of a team is at the c-th Partial coordinate, and otherwise at the
// coordinate of the team's first.
void ExpectTeams(const MeshShardingSpec& spec, const internal::Tiling& tiling) {
  for (const internal::Tile& tile : tiling.tiles) {
    Dims team;
    int position = 0;
    for (const internal::Holder& holder : tiling.HoldersOf(tile)) {
      Dims rest = spec.mesh().CoordinateOf(holder.rank).value_or(Dims{-1});
      int64_t contribution = 0;
      for (int m = 0; m < spec.mesh().ndim(); ++m) {
        if (!std::holds_alternative<Partial>(spec.placements()[m])) continue;
        contribution = contribution * spec.mesh().shape()[m] +
                       std::exchange(rest.at(m), 0);
      }
      EXPECT_EQ(contribution, position++ % tiling.addends);
      if (contribution == 0) {
        EXPECT_LT(team, rest);
        team = rest;
      }
      EXPECT_EQ(rest, team);
    }
  }
}

TEST(MeshShardingSpec, AgreesWithAPlainReference) {
  std::mt19937 random(1);
  const auto below = [&](int64_t n) { return static_cast<int>(random() % n); };
  for (int round = 0; round < 1500 && !HasFailure(); ++round) {
    Ints shape(1 + below(3));
    for (int64_t& extent : shape) extent = below(shape.size() == 1 ? 40 : 9);
    Ints mesh(1 + below(3));
    std::vector<bool> is_split(shape.size());
    Placements placements;
    int size = 1;
    for (int64_t& ranks : mesh) {
      ranks = 1 + below(4);
      size *= static_cast<int>(ranks);
      const int dim = below(static_cast<int64_t>(shape.size()));
      Shard shard(dim, 1 + below(3), {}, below(2) == 0);
      if (!is_split[dim]) {
        const int cut = below(shape[dim] + 1);
        shard.sections = {{cut, 1 + below(3)},
                          {shape[dim] - cut, 1 + below(3)}};
      }
      const Placements choices = {Replicate(), Partial(),
                                  Shard(dim),  shard,
                                  shard,       StridedShard(dim, 1 + below(5))};
      const int choice = below(6);
      placements.push_back(choices[choice]);
      if (choice >= 2) is_split[dim] = true;
    }
    std::vector<int> ranks(size + 2);
    std::iota(ranks.begin(), ranks.end(), 0);
    std::shuffle(ranks.begin(), ranks.end(), random);
    ranks.resize(size);

    ASSERT_OK_AND_ASSIGN(
        const MeshShardingSpec spec,
        MeshShardingSpec::Create(MeshOf(mesh, ranks).value(), placements));
    SCOPED_TRACE(spec.ToString() + " of " + DimsToString(shape));
    ASSERT_OK_AND_ASSIGN(const Layout layout,
                         spec.BuildLayout(MakeShape(shape)));
    ExpectWellFormed(layout);
    ExpectTeams(spec, layout.tiling());
    EXPECT_EQ(layout.tiling().locals.size(), size);
    for (const GlobalRank rank : spec.mesh().ranks()) {
      ExpectRankMatchesReference(spec, layout, rank);
    }
  }
}

TEST(MeshShardingSpec, SectionsSplitWhatEarlierPlacementsLeft) {
  EXPECT_THAT(Rows({2, 2}, {Shard(0), Shard(0, 1, {4, 2})}, 12),
              ElementsAre(Ints{0, 1, 4}, Ints{2, 3, 5}, Ints{6, 7, 10},
                          Ints{8, 9, 11}));
}

}  // namespace
}  // namespace shardkit
