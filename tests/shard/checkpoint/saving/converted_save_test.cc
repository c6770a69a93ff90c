// Saves that change what they are given: to whole tensors for Hugging Face, to
// another dtype, or backwards through a mapping.

#include <cstdint>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "shardkit/shard/checkpoint/convert.h"
#include "shardkit/shard/checkpoint/safetensors.h"
#include "shardkit/shard/checkpoint/save.h"
#include "shardkit/shard/distribute.h"
#include "shardkit/shard/mapping.h"
#include "shardkit/shard/sharding.h"
#include "shardkit/tests/shard/checkpoint/files.h"
#include "shardkit/tests/shard/mapping/reference.h"
#include "shardkit/tests/support/ranks.h"
#include "shardkit/tests/support/reference_casts.h"
#include "shardkit/tests/support/sanitizers.h"
#include "shardkit/tests/support/specs.h"

namespace shardkit {
namespace converted_save_test {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr SaveFormat kFormats[] = {SaveFormat::kPerRank,
                                   SaveFormat::kHuggingFace};

TensorType TypeOf(const Tensor& tensor) {
  return {tensor.dtype(), tensor.shape()};
}

SaveOptions In(SaveFormat format) {
  SaveOptions options;
  options.format = format;
  return options;
}

// Each tensor gets a random placement on a random part of the group.
DTensorDict Spread(const ProcessGroup& group, const TensorDict& tensors,
                   uint64_t seed = 0) {
  std::mt19937_64 random(seed);
  const auto below = [&](int n) { return static_cast<int>(random() % n); };
  const auto rule = [&](const std::string&, const TensorType& type) {
    std::vector<int> ranks = FirstRanks(group.size());
    if (group.size() > 1 && below(3) == 0)
      ranks.erase(ranks.begin() + below(group.size()));
    MeshPlacement placement = Replicate();
    if (type.shape.ndim() > 0 && below(6) > 0) {
      const int dim = below(type.shape.ndim());
      placement = below(4) == 0 ? MeshPlacement(StridedShard(dim, 1 + below(9)))
                                : MeshPlacement(Shard(dim));
    }
    return OnMesh({static_cast<int64_t>(ranks.size())}, {placement}, ranks);
  };
  return DistributeTensors(group, tensors, rule).value();
}

DTensorDict SpreadAlong(const ProcessGroup& group, const TensorDict& tensors,
                        const MeshPlacement& placement) {
  const auto rule = [&](const std::string&, const TensorType&) {
    return OnMesh({group.size()}, {placement});
  };
  return DistributeTensors(group, tensors, rule).value();
}

TensorDict Mixed() {
  return {{"half", Noise(DType::kF16, {9, 7}, 1)},
          {"single", Noise(DType::kF32, {5, 3, 8}, 2)},
          {"scalar", Noise(DType::kF64, {}, 3)},
          {"empty", Noise(DType::kF32, {0, 4}, 4)},
          {"eight", Noise(DType::kF8E4M3, {6, 6}, 5)},
          {"steps", Iota({11})}};
}

// An embedding that an engine keeps twice, padded, and a buffer that it drops.
Mapping Tying() {
  return *Mapping::Create({Mapping::Rule({"embed"}, {"in", "out"}).Pad(0, 8),
                           Mapping::Rule({"inv_freq"}, {})});
}

class ConvertedSave : public InScratch {
 protected:
  // Collective. The first rank checks, and the others wait for it.
  void ExpectHolds(const ProcessGroup& group, const TensorDict& tensors) const {
    if (group.rank() == GroupRank(0)) {
      EXPECT_TRUE(Holds(path_, tensors));
    }
    ASSERT_OK(group.Barrier());
  }
};

TEST_F(ConvertedSave, AModelHasTheFilesThatConvertWouldWrite) {
  const std::string input = scratch_ + "in.safetensors";
  const std::string converted = scratch_ + "converted/";
  ASSERT_OK(WriteSafetensors(input, Mixed()));
  for (const int64_t limit : {1, 1'000'000}) {
    OnGroupsOf({1, 3}, [&](const ProcessGroup& group) {
      SaveOptions options = In(SaveFormat::kHuggingFace);
      options.max_file_bytes = limit;
      options.metadata["step"] = "7";
      ASSERT_OK(SaveCheckpoint(group, path_, Spread(group, Mixed()), options));
    });
    EXPECT_TRUE(Holds(path_, Mixed()));
    EXPECT_THAT(Checkpoint::Open(path_)->metadata(),
                ElementsAre(std::pair("format", "pt"), std::pair("step", "7")));
    ConvertOptions options;
    options.max_file_bytes = limit;
    options.replace = true;
    ASSERT_OK(ConvertCheckpoint(*Checkpoint::Open(input), converted, options));
    EXPECT_EQ(NamesIn(path_), NamesIn(converted));
  }
}

TEST_F(ConvertedSave, ReplacesItsOwnModelButNoOther) {
  const std::string theirs = scratch_ + "theirs/";
  ConvertOptions parts;
  parts.max_file_bytes = 1;
  ASSERT_OK(WriteSafetensors(scratch_ + "model.safetensors", Mixed()));
  ASSERT_OK(ConvertCheckpoint(*Checkpoint::Open(scratch_), theirs, parts));
  OnRanks(2, [&](const ProcessGroup& group) {
    int64_t first = 0;
    for (const int format : {1, 1, 0, 1}) {
      const TensorDict model = {{"a", Iota({4}, ++first)}, {"b", Iota({3})}};
      const DTensorDict spread = Spread(group, model);
      SaveOptions options = In(kFormats[format]);
      options.max_file_bytes = first == 2 ? 1 : 1000;
      ASSERT_OK(SaveCheckpoint(group, path_, spread, options));
      ExpectHolds(group, model);
      for (const std::string& other : {scratch_, theirs}) {
        EXPECT_THAT(SaveCheckpoint(group, other, spread, options),
                    Fails(absl::StatusCode::kAlreadyExists, "did not save"));
      }
    }
  });
  EXPECT_THAT(NamesIn(path_), ElementsAre("model.safetensors"));
  EXPECT_TRUE(Holds(theirs, Mixed()));
}

TEST_F(ConvertedSave, CastsWideFloatsAndCarriesTheConfigOver) {
  const std::string base = scratch_ + "base/";
  std::filesystem::create_directory(base);
  Put(base + "config.json", R"({"torch_dtype": "float32"})");
  Put(base + "tokenizer.json", "{}");
  Put(base + "pytorch_model.bin", "weights");
  TensorDict given = Mixed();
  given["large"] = Noise(DType::kF32, {1200, 701}, 6);
  TensorDict expected = given;
  for (const char* name : {"half", "single", "scalar", "empty", "large"})
    expected[name] = ReferenceCast(given[name], DType::kBF16);
  OnRanks(3, [&](const ProcessGroup& group) {
    for (const SaveFormat format : kFormats) {
      SaveOptions options = In(format);
      SaveReport report;
      options.dtype = DType::kBF16;
      options.copy_files_from = base;
      options.report = &report;
      ASSERT_OK(SaveCheckpoint(group, path_, Spread(group, given), options));
      ExpectHolds(group, expected);
      if (format == SaveFormat::kPerRank || group.rank() != GroupRank(0)) {
        EXPECT_THAT(report.warnings, ElementsAre());
      } else {
        EXPECT_THAT(report.warnings, ::testing::Contains(HasSubstr("kept")));
      }
    }
  });
  EXPECT_THAT(NamesIn(path_), ElementsAre("config.json", "model.safetensors",
                                          "tokenizer.json"));
  EXPECT_EQ(Contents(path_ + "config.json"), R"({"torch_dtype": "bfloat16"})");
}

TEST_F(ConvertedSave, RandomMappingsRunBackwardsFromRandomLayouts) {
  OnGroupsOf({1, 2, 4}, [&](const ProcessGroup& group) {
    for (int i = 0; i < 12; ++i) {
      const uint64_t seed = 100 * group.size() + i;
      const auto drawn = reference::RandomMapping(seed, 4, /*large=*/i == 0);
      SCOPED_TRACE(absl::StrCat("seed ", seed, ": ", drawn.json));
      TensorDict buffers = drawn.results;
      if (i % 3 == 2) {
        for (const std::string& copy : drawn.copies) buffers.erase(copy);
      }
      const DTensorDict spread = Spread(group, buffers, seed);
      for (const SaveFormat format : kFormats) {
        SaveOptions options = In(format);
        SaveReport report;
        ASSERT_OK_AND_ASSIGN(options.mapping, Mapping::FromJson(drawn.json));
        options.originals = reference::TypesOf(drawn.sources);
        options.max_file_bytes = int64_t{200} << i;
        options.report = &report;
        ASSERT_OK(SaveCheckpoint(group, path_, spread, options));
        EXPECT_EQ(report.dropped, drawn.dropped);
        ExpectHolds(group, drawn.restored);
      }
    }
  });
}

TEST_F(ConvertedSave, TakesTheOriginalsAndTheNumbersFromACheckpoint) {
  const std::string base = scratch_ + "base/";
  std::filesystem::create_directory(base);
  Put(base + "config.json", R"({"multiple": 8})");
  ASSERT_OK(WriteSafetensors(base + "model.safetensors", {{"w", Iota({3})}}));
  OnRanks(2, [&](const ProcessGroup& group) {
    const DTensorDict padded = Spread(group, {{"p", Iota({8})}});
    SaveOptions options;
    options.mapping =
        *Mapping::Create({Mapping::Rule({"w"}, {"p"}).Pad(0, "multiple")});
    options.like = base;
    ASSERT_OK(SaveCheckpoint(group, path_, padded, options));
    if (group.rank() == GroupRank(1)) options.like = scratch_ + "nowhere";
    EXPECT_THAT(SaveCheckpoint(group, path_, padded, options),
                Fails(absl::StatusCode::kNotFound, "`like`", "nowhere"));
  });
  EXPECT_TRUE(Holds(path_, {{"w", Iota({3})}}));
}

TEST_F(ConvertedSave, CopiesThatDifferAreAnErrorAndTheOldCheckpointStays) {
  // It takes several rounds, and only the last finds the difference.
  const Tensor embed = Iota({1001, 600});
  const Tensor padded = Iota({1008, 600});
  const auto changed = [&](int64_t row) {
    Tensor tensor = Iota({1008, 600});
    reinterpret_cast<int64_t*>(tensor.data())[row * 600 + 599] = -1;
    return tensor;
  };
  OnRanks(3, [&](const ProcessGroup& group) {
    for (const SaveFormat format : kFormats) {
      SaveOptions options = In(format);
      options.mapping = Tying();
      options.originals = {{"embed", TypeOf(embed)}};
      SaveReport report;
      options.report = &report;
      const auto save = [&](const Tensor& out) {
        const TensorDict buffers = {{"in", padded}, {"out", out}};
        return SaveCheckpoint(group, path_,
                              SpreadAlong(group, buffers, Shard(1)), options);
      };
      ASSERT_OK(save(changed(1001)));  // Padding is not saved.
      EXPECT_THAT(save(changed(1000)),
                  Fails(absl::StatusCode::kFailedPrecondition, "\"in\"",
                        "\"out\"", "\"embed\"", "differ"));
      ExpectHolds(group, {{"embed", embed}});
    }
  });
}

TEST_F(ConvertedSave, TheFirstRankWarnsOfDroppedTensorsIfNobodyAsks) {
  OnRanks(2, [&](const ProcessGroup& group) {
    SaveOptions options;
    options.mapping = Tying();
    options.originals = {{"embed", TypeOf(Iota({3}))},
                         {"inv_freq", TypeOf(Iota({2}))}};
    const DTensorDict buffers = Spread(group, {{"in", Iota({8})}});
    ::testing::internal::CaptureStderr();
    EXPECT_OK(SaveCheckpoint(group, path_, buffers, options));
    const std::string printed = ::testing::internal::GetCapturedStderr();
    EXPECT_EQ(printed.find("\"inv_freq\"") != std::string::npos,
              group.rank() == GroupRank(0))
        << printed;
  });
  EXPECT_TRUE(Holds(path_, {{"embed", Iota({3})}}));
}

TEST_F(ConvertedSave, BadArgumentsReachEveryRankBeforeAnythingIsWritten) {
  OnRanks(2, [&](const ProcessGroup& group) {
    const DTensorDict good = Spread(group, {{"in", Iota({8})}});
    const bool first = group.rank() == GroupRank(0);
    SaveOptions options = In(SaveFormat::kHuggingFace);
    const auto expect = [&](const DTensorDict& tensors, const auto&... parts) {
      EXPECT_THAT(SaveCheckpoint(group, path_, tensors, options),
                  Fails(absl::StatusCode::kInvalidArgument, parts...));
      options = In(SaveFormat::kHuggingFace);
    };
    options.mapping = Tying();
    expect(good, "`originals`");
    options.mapping = Tying();
    options.originals = {{"embed", TypeOf(Iota({9}))},
                         {"b", TypeOf(Iota({1}))}};
    expect(Spread(group, {{"in", Iota({8})}, {"extra", Iota({1})}}), "\"in\"",
           "\"extra\"", "\"b\"");
    options.mapping = Tying();
    options.originals = {{"embed", TypeOf(Iota({first ? 3 : 4}))}};
    expect(good, "`originals`");
    options.dtype = DType::kI32;
    expect(good, "I32");
    options.max_file_bytes = 0;
    expect(good, "max_file_bytes");
    options.max_file_bytes = first ? 1 : 2;
    expect(good, "max_file_bytes");
    if (first) options.format = SaveFormat::kPerRank;
    expect(good, "the format");
    options.metadata["SHARDKIT_X"] = "";
    expect(good, "reserved");
    options.dtype = DType::kF16;
    expect(SpreadAlong(group, {{"p", Iota({2})}}, Partial()), "Partial");
    options.copy_files_from = scratch_ + "nowhere";
    EXPECT_THAT(SaveCheckpoint(group, path_, good, options),
                Fails(absl::StatusCode::kNotFound, "nowhere"));
  });
  EXPECT_FALSE(std::filesystem::exists(path_));
}

// The most memory that this process has had, in MiB.
int64_t PeakMiB() {
  std::ifstream status("/proc/self/status");
  int64_t kib = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:") status >> kib;
  }
  return kib >> 10;
}

TEST_F(ConvertedSave, NoTensorIsBuiltWhole) {
  if (!kMayForkWhileAllocating)
    GTEST_SKIP() << "a sanitiser's allocator keeps memory of its own";
  OnRanks(2, [&](const ProcessGroup& group) {
    const Shape shape = ShapeOf({4096, 8192});
    const Tensor local = *Tensor::Empty(DType::kBF16, {4096, 4096});
    std::memset(local.data(), 1, local.num_bytes());
    const DTensor half =
        *DTensor::FromLocal(group, local, OnMesh({2}, {Shard(1)}));
    const int64_t before = PeakMiB();
    ASSERT_GT(before, 32);
    for (const SaveFormat format : kFormats) {
      SaveOptions options = In(format);
      options.mapping = *Mapping::Create({Mapping::Rule({"w"}, {"a", "b"})});
      options.originals = {{"w", {DType::kF32, shape}}};  // 128 MiB.
      ASSERT_OK(SaveCheckpoint(group, path_,
                               DTensorDict{{"a", half}, {"b", half}}, options));
    }
    EXPECT_LE(PeakMiB() - before, 32);
  });
}

}  // namespace converted_save_test
}  // namespace shardkit
