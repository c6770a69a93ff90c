#include "shardkit/shard/checkpoint/checkpoint.h"

#include <sys/stat.h>

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "shardkit/shard/checkpoint/convert.h"
#include "shardkit/shard/checkpoint/format/checksum.h"
#include "shardkit/shard/checkpoint/safetensors.h"
#include "shardkit/tensor/copy.h"
#include "shardkit/tests/shard/checkpoint/files.h"
#include "shardkit/tests/support/sanitizers.h"
#include "shardkit/tests/support/specs.h"

namespace shardkit {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::Pair;

constexpr auto kDataLoss = absl::StatusCode::kDataLoss;
constexpr auto kBadArgument = absl::StatusCode::kInvalidArgument;
constexpr char kIndex[] = "model.safetensors.index.json";
constexpr char kManifest[] = "shardkit-manifest.json";
constexpr char kSecond[] = "model-00002-of-00003.safetensors";

TensorDict Reference() {
  return ReadSafetensors(Fixture("single/model.safetensors"))->tensors;
}

class Reading : public InScratch {
 protected:
  absl::Status Open() const { return Checkpoint::Open(path_).status(); }

  void Edit(const std::string& file, const std::string& from,
            const std::string& to) const {
    const std::string bytes = Contents(path_ + file);
    ASSERT_NE(bytes.find(from), std::string::npos) << from;
    Put(path_ + file, absl::StrReplaceAll(bytes, {{from, to}}));
  }

  // Writes `tensors` as one file, and from it a checkpoint at the path.
  void Split(const TensorDict& tensors, const MeshShardingSpec& spec) const {
    ASSERT_OK(WriteSafetensors(Single(), tensors));
    ConvertOptions options;
    options.replace = true;
    options.ranks = spec.mesh().size();
    options.layout = [&](const std::string&, const TensorType& type) {
      return spec.BuildLayout(type.shape);
    };
    ASSERT_OK(
        ConvertCheckpoint(Checkpoint::Open(Single()).value(), path_, options));
  }
  std::string Single() const { return scratch_ + "single.safetensors"; }

  // A rank's file as PyTorch writes it.
  void PutShard(int rank, const Tensor& shard,
                const std::string& offsets) const {
    fs::create_directory(path_);
    ASSERT_OK(
        WriteSafetensors(path_ + RankFile(rank), {{"w", shard}},
                         {{"DCP_SHARDING_INFO",
                           R"({"w": {"saved_offsets": )" + offsets + "}}"}}));
  }
};

TEST_F(Reading, EveryKindGivesTheSameTensors) {
  for (const char* name :
       {"single", "single/model.safetensors", "indexed",
        "indexed/model.safetensors.index.json", "fsdp3", "mesh2x2/", "version1",
        "version1/shardkit-manifest.json"}) {
    EXPECT_TRUE(Holds(Fixture(name), Reference())) << name;
  }
  EXPECT_THAT(Checkpoint::Open(Fixture("version1"))->metadata(),
              ElementsAre(Pair("format", "pt")));
}

TEST_F(Reading, ChecksumIsXxh3) {
  EXPECT_EQ(internal::Checksum(""), "2d06800538d394c2");
  EXPECT_EQ(internal::Checksum("abc"), "78af5f94892f3950");
}

TEST_F(Reading, DirectoriesAsPeopleHaveThem) {
  CopyFixture("indexed");
  Put(path_ + kIndex,
      "\xEF\xBB\xBF" +
          absl::StrReplaceAll(Contents(path_ + kIndex), {{"\n", "\r\n\t"}}));
  Put(path_ + "consolidated.safetensors",
      Contents(Fixture("single/model.safetensors")));
  fs::rename(path_ + kSecond, scratch_ + "blob");
  fs::create_symlink("../blob", path_ + kSecond);
  EXPECT_TRUE(Holds(path_, Reference()));
  fs::remove(path_ + kIndex);
  Put(path_ + "._model-00001-of-00003.safetensors", "resource fork");
  EXPECT_TRUE(Holds(path_, Reference()));
  fs::remove(scratch_ + "blob");
  EXPECT_THAT(Open(), Fails(kDataLoss, kSecond, "broken link"));
  fs::remove(path_ + kSecond);
  EXPECT_THAT(Open(), Fails(kDataLoss, kSecond, "missing"));
}

TEST_F(Reading, EscapedNamesAndUnalignedHeaders) {
  fs::create_directory(path_);
  const std::string json =
      R"({"é😀":{"dtype":"I64","shape":[],"data_offsets":[0,8]}} )";
  ASSERT_NE(json.size() % 8, 0);
  std::string bytes(8, '\0');
  bytes[0] = static_cast<char>(json.size());
  Put(path_ + "a.safetensors", bytes + json + BytesOf(Iota({}, 7)));
  Put(path_ + kIndex,
      R"({"weight_map": {"\u00e9\ud83d\ude00": "a.safetensors"}})");
  EXPECT_TRUE(Holds(path_, {{"é😀", Iota({}, 7)}}));
}

TEST_F(Reading, AnyBoxOfAnySplitMatchesItsSlice) {
  std::mt19937 random(1);
  const auto below = [&](int64_t n) {
    return static_cast<int64_t>(random() % n);
  };
  const std::vector<Dims> shapes = {{5, 7, 3}, {700, 3, 211}, {3, 2, 250'001}};
  for (const Dims& shape : shapes) {
    const Tensor whole = Noise(DType::kF32, shape, 2);
    for (int dim = 0; dim < 3; ++dim) {
      Split({{"w", whole}},
            OnMesh({2, 2}, {StridedShard(dim, 2), Shard((dim + 2) % 3)}));
      for (int trial = 0; trial < 12; ++trial) {
        Box box = Box::Whole(whole.shape());
        for (int d = 0; d < 3; ++d) {
          if (below(2) == 0) continue;
          box.offsets[d] = below(shape[d]);
          box.sizes[d] = 1 + below(shape[d] - box.offsets[d]);
        }
        Tensor out = Noise(DType::kF32, box.sizes, 3);
        if (trial % 3 == 0) out = Scattered(out);
        ASSERT_OK(Checkpoint::Open(trial % 2 == 0 ? path_ : Single())
                      ->ReadPartInto("w", box.offsets, out));
        ASSERT_TRUE(BitwiseEqual(out, *whole.Slice(box))) << box;
      }
    }
  }
}

TEST_F(Reading, PackedElementsAreCutOnlyBetweenBytes) {
  const TensorDict tensors = {
      {"f4", Noise(DType::kF4, {3, 8}, 1)},
      {"f6", Noise(DType::kF6E2M3, {2, 8}, 2)},
      {"long", Noise(DType::kF6E3M2, {1, 12'000'008}, 3)}};
  Split(tensors, OnMesh({2}, {Shard(1)}));
  EXPECT_TRUE(Holds(path_, tensors));
  EXPECT_THAT(
      Checkpoint::Open(path_)->ReadPartInto("f4", {0, 1},
                                            Noise(DType::kF4, {1, 2}, 0)),
      Fails(absl::StatusCode::kFailedPrecondition, "\"f4\"", "inside a byte"));
}

TEST_F(Reading, ReadsOnlyWhatItNeeds) {
  if (BytesRead() < 0) GTEST_SKIP() << "the kernel does not count I/O";
  const Tensor big = Noise(DType::kU8, {4096, 1000}, 1);
  Split({{"a", big}, {"b", big}}, OnMesh({3}, {Shard(0)}));
  const Layout layout = *OnMesh({8}, {Shard(0)}).BuildLayout(big.shape());
  for (const auto& [path, slack] :
       {std::pair(Single(), 0), std::pair(path_, 2 * 65536)}) {
    int64_t before = BytesRead();
    ASSERT_OK_AND_ASSIGN(const Checkpoint checkpoint, Checkpoint::Open(path));
    EXPECT_EQ(checkpoint.tensors().at("b").ToString(), "U8[4096, 1000]");
    EXPECT_LT(BytesRead() - before, 8192);
    before = BytesRead();
    ASSERT_OK_AND_ASSIGN(const auto locals,
                         checkpoint.ReadLocal("b", layout, GlobalRank(2)));
    EXPECT_LT(BytesRead() - before, 512'000 + slack + 1024);
    EXPECT_TRUE(SameBits(locals.at(0), *big.Narrow(0, 1024, 512)));
  }
}

TEST_F(Reading, ListsEveryMismatch) {
  Split({{"a", Iota({2})}, {"b", Iota({3})}, {"c", Iota({4})}},
        OnMesh({2}, {Shard(0)}));
  ASSERT_OK_AND_ASSIGN(const Checkpoint checkpoint, Checkpoint::Open(path_));
  EXPECT_EQ(checkpoint.Read({"c"})->size(), 1);
  EXPECT_THAT(checkpoint.Read({"x", "a", "y"}),
              Fails(kBadArgument, "\"x\" is missing", "\"y\" is missing"));
  const TensorDict wrong = {{"a", Iota({3})},
                            {"b", Noise(DType::kF64, {3}, 0)},
                            {"c", Iota({4}, 9)},
                            {"d", Iota({})}};
  EXPECT_THAT(checkpoint.ReadInto(wrong),
              Fails(kBadArgument, "\"a\" is I64[2], not I64[3]",
                    "\"b\" is I64[3], not F64[3]", "\"d\" is missing"));
  EXPECT_THAT(IntsOf(wrong.at("c")), ElementsAre(9, 10, 11, 12));
  for (const Dims& offsets : {Dims{3}, Dims{-1}, Dims{}, Dims{0, 0}}) {
    EXPECT_THAT(checkpoint.ReadPartInto("c", offsets, Iota({2})),
                Fails(kBadArgument, "no part"));
  }
  EXPECT_THAT(checkpoint.ReadLocal(
                  "c", *OnMesh({2}, {Partial()}).BuildLayout(ShapeOf({4})),
                  GlobalRank(0)),
              Fails(kBadArgument, "Partial"));
}

TEST_F(Reading, TiedTargetsMustAgree) {
  Split({{"a", Iota({4})}, {"b", Iota({4})}, {"c", Iota({4}, 1)}},
        OnMesh({2}, {Shard(0)}));
  ASSERT_OK_AND_ASSIGN(const Checkpoint checkpoint, Checkpoint::Open(path_));
  const Tensor memory = Iota({5}, 100);
  const Tensor tied = *memory.Narrow(0, 0, 4);
  EXPECT_OK(checkpoint.ReadInto({{"a", tied}, {"b", tied}}));
  EXPECT_THAT(IntsOf(memory), ElementsAre(0, 1, 2, 3, 104));
  EXPECT_THAT(checkpoint.ReadInto({{"a", tied}, {"c", tied}}),
              Fails(absl::StatusCode::kFailedPrecondition, "\"c\"", "differ"));
  EXPECT_THAT(
      checkpoint.ReadInto({{"a", tied}, {"b", *memory.Narrow(0, 1, 4)}}),
      Fails(kBadArgument, "overlap"));
}

TEST_F(Reading, ShardsMustTile) {
  PutShard(0, Iota({2, 3}), "[0, 0]");
  const std::pair<const char*, const char*> cases[] = {
      {"[3, 0]", "gap"},
      {"[1, 0]", "overlaps"},
      {"[0, 0]", "duplicate"},
      {"[2]", "do not fit"},
      {"[9223372036854775807, 0]", "do not fit"},
      {"[-2, 0]", "integers"},
      {"[2.0, 0]", "integers"}};
  for (const auto& [offsets, problem] : cases) {
    PutShard(1, Iota({2, 3}), offsets);
    EXPECT_THAT(Open(), Fails(kDataLoss, "\"w\"", RankFile(1), problem));
  }
  PutShard(1, Noise(DType::kF64, {2, 3}, 0), "[2, 0]");
  EXPECT_THAT(Open(),
              Fails(kDataLoss, "\"w\"", RankFile(0), RankFile(1), "F64"));
  PutShard(1, Iota({2, 3}, 6), "[2, 0]");
  EXPECT_TRUE(Holds(path_, {{"w", Iota({4, 3})}}));
  EXPECT_THAT(Checkpoint::Open(path_ + RankFile(0)),
              Fails(kBadArgument, "pass its directory"));
}

TEST_F(Reading, AGapIsListedByWhatIsMissing) {
  PutShard(0, Iota({2, 6}), "[0, 0]");
  PutShard(2, Iota({2, 6}), "[5, 0]");
  PutShard(3, Iota({2, 4}), "[7, 0]");
  EXPECT_THAT(Open(), Fails(kDataLoss, "22 of the 54 elements",
                            "not stored: [3, 6] at [2, 0], [2, 2] at [7, 4];",
                            RankFile(0), RankFile(2)));
}

TEST_F(Reading, AnInterruptedFirstSaveIsNamed) {
  fs::create_directories(path_ + ".shardkit-save-1-2-3/new");
  Put(path_ + "optimizer.pt", "");
  EXPECT_THAT(Open(),
              Fails(kBadArgument, "interrupted", ".shardkit-save-1-2-3"));
}

// If the name were looked up for each field, this would run for many minutes.
TEST_F(Reading, AManifestMayHaveALongNameWithManyFields) {
  CopyFixture("version1");
  const std::string good = Contents(path_ + kManifest);
  std::string entry =
      absl::StrCat("\"", std::string(AtScale(16 << 20), 'n'), "\": {");
  for (int i = 0; i < AtScale(400'000); ++i)
    absl::StrAppend(&entry, "\"", i, "\":0,");
  entry += "\"last\": 0},";
  for (const std::string list : {"\"files\": {", "\"tensors\": {"}) {
    Put(path_ + kManifest, absl::StrReplaceAll(good, {{list, list + entry}}));
    EXPECT_THAT(Open(), Fails(kDataLoss, kManifest, "nnn..."));
  }
}

TEST_F(Reading, WhiteSpaceCountsInNamesAndInPositions) {
  const TensorDict tensors = {
      {"a  b", Iota({1})}, {"\"  \\", Iota({2})}, {"c \t d", Iota({3})}};
  Split(tensors, OnMesh({2}, {Shard(0)}));
  EXPECT_TRUE(Holds(path_, tensors));
  Put(path_ + kManifest, "{\n\n\"a  b\":\t\t x}");
  EXPECT_THAT(Open(), Fails(kDataLoss, "at its byte 14:"));
}

TEST_F(Reading, IndexMustMatchItsFiles) {
  const std::pair<std::string, const char*> cases[] = {
      {"../single.safetensors", "outside its directory"},
      {scratch_ + "single.safetensors", "outside its directory"},
      {"absent.safetensors", "missing"},
      {"model-00001-of-00003.safetensors", "lacks it"}};
  for (const auto& [file, problem] : cases) {
    CopyFixture("indexed");
    Edit(kIndex, kSecond, file);
    EXPECT_THAT(Open(), Fails(kDataLoss, file, "tensor \"model.", problem));
  }
  Put(path_ + kIndex, R"({"weight_map": {"a": "x", "a": "y"}})");
  EXPECT_THAT(Open(), Fails(kDataLoss, kIndex, "\"a\" appears twice"));
  Put(path_ + kIndex, "{\"a\":" + std::string(1'000'000, '['));
  EXPECT_THAT(Open(), Fails(kDataLoss, kIndex, "more than 64 levels"));
  fs::resize_file(path_ + kIndex, 100'000'001);
  EXPECT_THAT(Open(), Fails(kDataLoss, kIndex, "over the limit"));
}

TEST_F(Reading, AnIndexDoesNotHideNewerWeights) {
  for (const std::string& name :
       {std::string("model.safetensors"), RankFile(0)}) {
    CopyFixture("indexed");
    ASSERT_OK(WriteSafetensors(path_ + name, {{"w", Iota({2})}}));
    EXPECT_THAT(Open(), Fails(kDataLoss, name, "stale"));
    EXPECT_OK(Checkpoint::Open(path_ + kIndex));
    fs::remove(path_ + name);
  }
}

TEST_F(Reading, ConvertingDoesNotSpoilACheckpoint) {
  Split({{"w", Iota({4})}}, OnMesh({2}, {Shard(0)}));
  const Checkpoint input = Checkpoint::Open(path_).value();
  EXPECT_THAT(ConvertCheckpoint(input, path_ + "model.safetensors", {true}),
              Fails(absl::StatusCode::kAlreadyExists, "elsewhere"));
  EXPECT_OK(Open());
  Edit(kManifest, "\"version\": 1", "\"version\": 2");
  const std::set<std::string> before = NamesIn(path_);
  EXPECT_THAT(
      ConvertCheckpoint(Checkpoint::Open(Single()).value(), path_, {true}),
      Fails(absl::StatusCode::kUnimplemented, "version 2"));
  EXPECT_EQ(NamesIn(path_), before);
}

TEST_F(Reading, ManifestCatchesWhatPyTorchMisses) {
  const MeshShardingSpec spec = OnMesh({2}, {Shard(0)});
  const auto save = [&] {
    fs::remove_all(path_);
    Split({{"w", Iota({4})}}, spec);
  };
  Split({{"w", Iota({4}, 50)}}, spec);
  const std::string stale = Contents(path_ + RankFile(1));

  save();
  fs::remove(path_ + RankFile(1));
  EXPECT_THAT(Open(), Fails(kDataLoss, RankFile(1), "missing", "\"w\""));
  Put(path_ + RankFile(1), stale);
  EXPECT_THAT(Open(), Fails(kDataLoss, RankFile(1), "stale", "\"w\""));
  save();
  Put(path_ + RankFile(2), stale);
  EXPECT_THAT(Open(), Fails(kDataLoss, RankFile(2), "stale"));
  save();
  fs::resize_file(path_ + RankFile(1), stale.size() - 1);
  EXPECT_THAT(Open(), Fails(kDataLoss, RankFile(1), "truncated", "\"w\""));
  save();
  Edit(kManifest, "\"version\": 1", "\"version\": 2");
  EXPECT_THAT(Open(), Fails(absl::StatusCode::kUnimplemented, "version 2"));
  save();
  Edit(kManifest, RankFile(0), "../" + RankFile(0));
  EXPECT_THAT(Open(), Fails(kDataLoss, "same directory"));
  fs::remove(path_ + kManifest);
  EXPECT_THAT(Open(), Fails(kDataLoss, kManifest, "missing"));

  save();
  ASSERT_OK_AND_ASSIGN(const Checkpoint opened, Checkpoint::Open(path_));
  Split({{"w", Iota({4}, 50)}}, spec);
  EXPECT_THAT(opened.ReadAll(), Fails(kDataLoss, "\"w\"", "changed since"));
}

TEST_F(Reading, NoFlippedBitGoesUnnoticed) {
  Split({{"w", Iota({4})}, {"none", Iota({0, 3})}}, OnMesh({2}, {Shard(0)}));
  for (const std::string& file : NamesIn(path_)) {
    const std::string good = Contents(path_ + file);
    for (size_t at = 0; at < good.size(); ++at) {
      std::string bad = good;
      bad[at] = static_cast<char>(bad[at] ^ 1);
      Put(path_ + file, bad);
      // The size of a block means nothing to shards that are all smaller.
      if (ReadWhole(path_).ok()) {
        EXPECT_EQ(file, kManifest) << at;
        EXPECT_LT(at - good.find("65536"), 5) << at;
      }
    }
    Put(path_ + file, good);
  }
}

TEST_F(Reading, ABadBlockFailsOnlyItsReaders) {
  Split({{"w", Iota({100'000})}}, OnMesh({1}, {Shard(0)}));
  std::string bytes = Contents(path_ + RankFile(0));
  ++bytes.back();
  Put(path_ + RankFile(0), bytes);
  ASSERT_OK_AND_ASSIGN(const Checkpoint checkpoint, Checkpoint::Open(path_));
  EXPECT_OK(checkpoint.ReadPartInto("w", {0}, Iota({90'000})));
  EXPECT_THAT(checkpoint.ReadPartInto("w", {99'990}, Iota({1})),
              Fails(kDataLoss, RankFile(0), "\"w\"", "checksum"));
}

TEST_F(Reading, NamesTheWrongFilesThatPeopleBring) {
  EXPECT_THAT(Open(), Fails(absl::StatusCode::kNotFound, path_));
  EXPECT_THAT(Checkpoint::Open(scratch_), Fails(kBadArgument, "empty"));
  const std::string cases[][3] = {
      {"model.safetensors", "version https://git-lfs.github.com/spec/v1\n",
       "Git LFS"},
      {kIndex, "version https://git-lfs.github.com/spec/v1\n", "Git LFS"},
      {"model.pt", "\x80\x02 and so on", "pickle"},
      {"model.gguf", "GGUF\x03 and so on", "GGUF"}};
  for (const auto& [name, bytes, what] : cases) {
    fs::create_directory(path_);
    Put(path_ + name, bytes);
    EXPECT_THAT(Open(), Fails(kBadArgument, name, what));
    EXPECT_THAT(Checkpoint::Open(path_ + name),
                Fails(kBadArgument, name, what));
    fs::remove_all(path_);
  }
  ASSERT_EQ(mkfifo(Single().c_str(), 0600), 0);
  EXPECT_THAT(Checkpoint::Open(scratch_), Fails(kBadArgument, "pipe"));
}

}  // namespace
}  // namespace shardkit
