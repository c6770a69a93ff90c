#include <filesystem>
#include <string>
#include <vector>

#include "shardkit/shard/checkpoint/checkpoint.h"
#include "shardkit/shard/checkpoint/safetensors.h"
#include "shardkit/tests/shard/checkpoint/formats/made_files.h"

namespace shardkit {
namespace {

// Builds the files of one rank's or of a whole distributed checkpoint.
class Distributed : public InScratch {
 protected:
  struct Chunk {
    Box box;
    std::string archive;
  };

  static Chunk Rows(int64_t first, int64_t count) {
    return {{{first, 0}, {count, 2}}, SavedTensor(Iota({count, 2}, 2 * first))};
  }

  void AddTensor(const std::string& name, const Dims& shape,
                 const std::vector<Chunk>& chunks,
                 const std::string& dtype = "int64") {
    std::vector<Py> list;
    for (const auto& [box, archive] : chunks) {
      list.push_back(Object(
          "ChunkStorageMetadata",
          {{"offsets", Sizes(box.offsets)}, {"sizes", Sizes(box.sizes)}}));
      Store({{"fqn", Str(name)}, {"offset", Sizes(box.offsets)}}, archive);
    }
    const Py properties = Global("some.module", "TensorProperties") + ")\x81" +
                          Tuple({Global("torch", dtype)}) + "b";
    entries_.emplace_back(
        name, Object("TensorStorageMetadata", {{"properties", properties},
                                               {"size", Sizes(shape)},
                                               {"chunks", List(list)}}));
  }

  void AddOther(const std::string& name, const std::string& archive) {
    entries_.emplace_back(name, Object("BytesStorageMetadata", {}));
    Store({{"fqn", Str(name)}}, archive);
  }

  // Writes what has been added, and starts afresh.
  absl::Status Write(const std::string& metadata = ".metadata") {
    std::filesystem::create_directory(path_);
    Put(path_ + file_, std::exchange(data_, ""));
    Put(path_ + metadata,
        Object("Metadata",
               {{"state_dict_metadata", Dict(std::exchange(entries_, {}))},
                {"storage_data", "}(" + std::exchange(places_, "") + "u"},
                {"version", version_}}) +
            ".");
    return Checkpoint::Open(path_).status();
  }

  std::string file_ = "__0_0.distcp";
  Py transforms_ = "N";
  Py version_ = Str("1.0.0");

 private:
  void Store(const Records& index, const std::string& archive) {
    places_ += Object("MetadataIndex", index) +
               Object("_StorageInfo",
                      {{"relative_path", Str(file_)},
                       {"offset", Int(static_cast<int64_t>(data_.size()))},
                       {"length", Int(static_cast<int64_t>(archive.size()))},
                       {"transform_descriptors", transforms_}});
    data_ += archive;
  }

  Records entries_;
  Py places_;
  std::string data_;
};

TEST_F(Distributed, ChunksMustTileTheStoredShape) {
  const std::pair<std::vector<Chunk>, const char*> cases[] = {
      {{Rows(0, 3)}, "[1, 2] at [3, 0]"},
      {{}, "8 of the 8 elements"},
      {{Rows(0, 3), Rows(2, 2)}, "overlaps"},
      {{Rows(0, 4), Rows(0, 4)}, "overlaps"},
      {{Rows(0, 2), Rows(2, 3)}, "exceeds"},
      {{{{{INT64_MAX, 0}, {2, 2}}, "x"}}, "exceeds"},
      {{{{{0}, {8}}, "x"}}, "2 offsets"}};
  for (const auto& [chunks, cause] : cases) {
    AddTensor("w", {4, 2}, chunks);
    EXPECT_THAT(Write(), Fails(kDataLoss, "\"w\"", cause));
  }
  AddTensor("w", {4, 2}, {Rows(3, 1), Rows(9, 0), Rows(0, 3)});
  AddTensor("none", {0, 2}, {});
  ASSERT_OK(Write());
  EXPECT_TRUE(Holds(path_, {{"w", Iota({4, 2})}, {"none", Iota({0, 2})}}));
}

TEST_F(Distributed, AChunkMustAgreeWithItsArchive) {
  const Box box = Rows(2, 2).box;
  const std::pair<std::string, const char*> cases[] = {
      {SavedTensor(Iota({4})), "I64[4], but the metadata has I64[2, 2]"},
      {Saved(View(Storage(4, "DoubleStorage"), 0, {2, 2}, {2, 1}),
             std::string(32, 'x')),
       "F64"},
      {Saved("N"), "not a tensor"},
      {std::string(500, 'x'), "zip"}};
  for (const auto& [archive, cause] : cases) {
    AddTensor("w", {4, 2}, {Rows(0, 2), {box, archive}});
    ASSERT_OK(Write());
    EXPECT_THAT(ReadWhole(path_), Fails(kDataLoss, "\"w\"", file_, cause));
    EXPECT_OK(Checkpoint::Open(path_)->ReadPartInto("w", {0, 0}, Iota({2, 2})));
  }
}

TEST_F(Distributed, OpeningReadsNoChunkAndAReadOnlyItsOwn) {
  if (BytesRead() < 0) GTEST_SKIP() << "the kernel does not count I/O";
  std::vector<Chunk> chunks;
  chunks.reserve(20);
  for (int64_t i = 0; i < 20; ++i) chunks.push_back(Rows(500 * i, 500));
  AddTensor("w", {10'000, 2}, chunks);
  ASSERT_OK(Write());
  int64_t before = BytesRead();
  ASSERT_OK_AND_ASSIGN(const auto checkpoint, Checkpoint::Open(path_));
  EXPECT_LT(BytesRead() - before,
            std::filesystem::file_size(path_ + ".metadata") + 1024);
  before = BytesRead();
  const Tensor out = Iota({100, 2});
  ASSERT_OK(checkpoint.ReadPartInto("w", {700, 0}, out));
  EXPECT_LT(BytesRead() - before, 1600 + 3 * 1024);
  EXPECT_TRUE(SameBits(out, Iota({100, 2}, 1400)));
}

TEST_F(Distributed, OtherEntriesMayHoldTensors) {
  const std::string pair =
      Saved(Tuple({View(Storage(2), 0, {2}, {1}), Int(5)}), BytesOf(Iota({2})));
  AddOther("pair", pair);
  AddOther("config", Saved(Object("Config", {})));
  AddTensor("bits", {4}, {}, "bits8");
  AddTensor("conj", {1},
            {{{{0}, {1}},
              Saved(View(Storage(1, "ComplexFloatStorage"), 0, {1}, {1},
                         Dict({{"conj", "\x88"}})),
                    "12345678")}},
            "complex64");
  ASSERT_OK(Write());
  EXPECT_TRUE(Holds(path_, {{"pair.0", Iota({2})}}));
  EXPECT_EQ(Checkpoint::Open(path_)->values().at("pair.1"), 5);
  EXPECT_THAT(WarningsOf(path_),
              ::testing::UnorderedElementsAre(Says("\"bits\"", "torch.bits8"),
                                              Says("\"conj\"", "conjugated")));
  AddOther("pair", pair);
  AddTensor("pair.0", {1, 2}, {Rows(0, 1)});
  EXPECT_THAT(Write(), Fails(kDataLoss, "\"pair.0\"", "two tensors"));
}

TEST_F(Distributed, SaysWhatItDoesNotRead) {
  AddTensor("w", {1, 2}, {{Rows(0, 1).box, std::string(16, 'x')}});
  EXPECT_THAT(Write(), Fails(kUnimplemented, "SAFETENSORS"));
  transforms_ = List({Str("stream.zstd/1")});
  AddTensor("w", {1, 2}, {Rows(0, 1)});
  EXPECT_THAT(Write(), Fails(kUnimplemented, "\"w\"", "stream.zstd/1"));
  transforms_ = "N";
  file_ = "../__0_0.distcp";
  AddTensor("w", {1, 2}, {Rows(0, 1)});
  EXPECT_THAT(Write(), Fails(kDataLoss, file_, "outside the directory"));
  version_ = Str("2.0.0");
  EXPECT_THAT(Write(), Fails(kUnimplemented, "2.0.0"));
  Put(path_ + ".metadata", "N.");
  EXPECT_THAT(Checkpoint::Open(path_), Fails(kDataLoss, "not the metadata"));
  std::filesystem::remove(path_ + ".metadata");
  EXPECT_THAT(Checkpoint::Open(path_), Fails(kDataLoss, ".metadata", "hidden"));
  EXPECT_THAT(Checkpoint::Open(path_ + "__0_0.distcp"),
              Fails(kBadArgument, "pass its directory"));
}

TEST_F(Distributed, ALostStageShowsInTheNumbersOfTheRanks) {
  for (const std::string rank : {"0", "1", "2"}) {
    file_ = "__" + rank + "_0.distcp";
    AddTensor("stage" + rank, {1, 2}, {Rows(0, 1)});
    ASSERT_OK(Write("__" + rank + ".metadata"));
  }
  for (const std::string name :
       {"__0.metadata", "__1.metadata", "__2.metadata"}) {
    std::filesystem::rename(path_ + name, scratch_ + "aside");
    EXPECT_THAT(Checkpoint::Open(path_), Fails(kDataLoss, name, "missing"));
    std::filesystem::rename(scratch_ + "aside", path_ + name);
  }
  AddTensor("stage0", {2, 2}, {Rows(1, 1)});
  EXPECT_THAT(Write("__2.metadata"),
              Fails(kDataLoss, "\"stage0\"", "another dtype or shape"));
}

TEST_F(Distributed, WhatElseIsInItsDirectoryIsReported) {
  AddTensor("w", {1, 2}, {Rows(0, 1)});
  ASSERT_OK(Write());
  Put(path_ + "__1_0.distcp", "");
  EXPECT_THAT(WarningsOf(path_), ::testing::IsEmpty());
  Put(path_ + "__1_0.distcp", "stale");
  EXPECT_THAT(WarningsOf(path_), ::testing::ElementsAre(Says("__1_0.distcp")));
  ASSERT_OK(WriteSafetensors(path_ + "x.safetensors", {{"x", Iota({1})}}));
  EXPECT_TRUE(Holds(path_, {{"x", Iota({1})}}));
  EXPECT_THAT(WarningsOf(path_), ::testing::ElementsAre(Says(".metadata")));
  EXPECT_TRUE(Holds(path_ + ".metadata", {{"w", Iota({1, 2})}}));
}

}  // namespace
}  // namespace shardkit
