// Random mappings, read, converted and loaded, against the naive reference.

#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "shardkit/shard/checkpoint/compare.h"
#include "shardkit/shard/mapping.h"
#include "shardkit/tests/shard/checkpoint/mapped/stored.h"
#include "shardkit/tests/shard/mapping/reference.h"
#include "shardkit/tests/support/ranks.h"

namespace shardkit {
namespace {

using reference::MappingCase;
using reference::RandomMapping;

class MappedProperty : public InScratch {
 protected:
  // One plain file, or per-rank files by rows or by columns.
  Checkpoint Store(const MappingCase& drawn, int seed) const {
    return Stored(scratch_ + absl::StrCat("in", seed), drawn.sources,
                  seed % 3 == 0 ? 0 : 3, 1 - seed % 3);
  }
};

Box RandomBox(const Shape& shape, std::mt19937& random) {
  Box box = Box::Whole(shape);
  for (int dim = 0; dim < shape.ndim(); ++dim) {
    if (shape[dim] == 0 || random() % 3 == 0) continue;
    box.offsets[dim] = static_cast<int64_t>(random() % shape[dim]);
    box.sizes[dim] =
        1 + static_cast<int64_t>(random() % (shape[dim] - box.offsets[dim]));
  }
  return box;
}

// Gives the same answer on every rank that has the same `random`.
MeshShardingSpec RandomSpec(const Shape& shape, int ranks,
                            std::mt19937& random) {
  const auto placement = [&]() -> MeshPlacement {
    if (shape.ndim() == 0 || random() % 4 == 0) return Replicate();
    return Shard(static_cast<int>(random() % shape.ndim()));
  };
  if (ranks == 4 && random() % 2 == 0)
    return OnMesh({2, 2}, {placement(), placement()});
  if (ranks > 2 && random() % 4 == 0)
    return OnMesh({2}, {placement()}, {ranks - 1, 0});
  return OnMesh({ranks}, {placement()});
}

TEST_F(MappedProperty, ReadsWholeTensorsAndAnyBox) {
  for (int seed = 0; seed < 24; ++seed) {
    const MappingCase drawn = RandomMapping(seed, 6, /*large=*/seed < 3);
    SCOPED_TRACE(drawn.json);
    ASSERT_OK_AND_ASSIGN(
        const Checkpoint mapped,
        Store(drawn, seed).Mapped(Mapping::FromJson(drawn.json).value()));
    ExpectTensors(mapped.ReadAll(), drawn.results);
    std::mt19937 random(seed);
    for (const auto& [name, whole] : drawn.results) {
      const Box box = RandomBox(whole.shape(), random);
      const Tensor out = Blank({whole.dtype(), ShapeOf(box.sizes)});
      ASSERT_OK(mapped.ReadPartInto(name, box.offsets, out));
      EXPECT_TRUE(BitwiseEqual(out, *whole.Slice(box))) << name << box;
    }
  }
}

TEST_F(MappedProperty, ConvertsThereAndBack) {
  for (int seed = 100; seed < 112; ++seed) {
    const MappingCase drawn = RandomMapping(seed, 6, /*large=*/seed < 103);
    SCOPED_TRACE(drawn.json);
    const Mapping mapping = Mapping::FromJson(drawn.json).value();
    const Checkpoint input = Store(drawn, seed);
    ASSERT_OK_AND_ASSIGN(const Checkpoint mapped, input.Mapped(mapping));
    const int form = seed / 2 % 3;
    const std::string out =
        absl::StrCat(scratch_, "out", seed, form == 0 ? ".safetensors" : "");
    ConvertOptions options;
    options.ranks = form == 1 ? 2 : 0;
    options.max_file_bytes = 50'000;
    ASSERT_OK(ConvertCheckpoint(mapped, out, options));
    const Checkpoint written = Checkpoint::Open(out).value();
    ExpectTensors(written.ReadAll(), drawn.results);
    EXPECT_TRUE(CompareCheckpoints(written, mapped).value().empty());

    for (const Checkpoint* like :
         std::vector<const Checkpoint*>{&input, nullptr}) {
      ASSERT_OK_AND_ASSIGN(const Checkpoint back,
                           written.Unmapped(mapping, like));
      ExpectTensors(back.ReadAll(), drawn.restored);
    }
    // Views can be stacked, with no file between them.
    ExpectTensors(mapped.Unmapped(mapping).value().ReadAll(), drawn.restored);
  }
}

TEST_F(MappedProperty, LoadsIntoAnyLayout) {
  std::vector<MappingCase> cases;
  for (int seed = 0; seed < 9; ++seed) {
    cases.push_back(RandomMapping(200 + seed, 6, /*large=*/seed < 6));
    Store(cases.back(), seed);
  }
  for (const int ranks : {2, 3, 4}) {
    OnRanks(ranks, [&](const ProcessGroup& group) {
      std::mt19937 random(ranks);
      for (size_t i = 0; i < cases.size(); ++i) {
        SCOPED_TRACE(cases[i].json);
        const std::string path = absl::StrCat(scratch_, "in", i);
        LoadOptions options;
        options.mapping = Mapping::FromJson(cases[i].json).value();
        const auto rule = [&](const std::string&, const TensorType& type) {
          return RandomSpec(type.shape, ranks, random);
        };
        ASSERT_OK_AND_ASSIGN(const DTensorDict loaded,
                             LoadDTensors(group, path, rule, options));
        ExpectTensors(AllGather(group, loaded), cases[i].results);

        // The caller's own memory, which is strided.
        DTensorDict own;
        for (const auto& [name, tensor] : loaded) {
          const Tensor memory = Blank({tensor.dtype(), tensor.local().shape()});
          own.emplace(name, DTensor::FromLocal(group, memory, tensor.spec(),
                                               tensor.shape())
                                .value());
        }
        ASSERT_OK(LoadTensorsInto(group, path, own, options));
        for (const auto& [name, tensor] : loaded)
          EXPECT_TRUE(BitwiseEqual(own.at(name).local(), tensor.local()))
              << name;
      }
    });
  }
}

}  // namespace
}  // namespace shardkit
