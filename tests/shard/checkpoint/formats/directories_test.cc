#include <filesystem>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "shardkit/shard/checkpoint/checkpoint.h"
#include "shardkit/shard/checkpoint/safetensors.h"
#include "shardkit/tests/shard/checkpoint/formats/made_files.h"

namespace shardkit {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

constexpr char kUsualIndex[] = "model.safetensors.index.json";

// A model here has the tensors "t0", "t1" and so on, one to a file.
class Directories : public InScratch {
 protected:
  void Clear() const {
    std::filesystem::remove_all(path_);
    std::filesystem::create_directory(path_);
  }
  void SetUp() override {
    InScratch::SetUp();
    Clear();
  }

  // The pattern with its "#" as `count` numbers in turn.
  static std::vector<std::string> Parts(const std::string& pattern, int count,
                                        int first = 1) {
    std::vector<std::string> files;
    files.reserve(count);
    for (int i = 0; i < count; ++i)
      files.push_back(
          absl::StrReplaceAll(pattern, {{"#", absl::StrCat(first + i)}}));
    return files;
  }

  TensorDict PutModel(const std::vector<std::string>& files,
                      int64_t start = 0) const {
    TensorDict model;
    for (const std::string& file : files) {
      const std::string name = absl::StrCat("t", model.size());
      const Tensor tensor = model[name] = Iota({2}, start++);
      if (absl::EndsWith(file, ".safetensors")) {
        EXPECT_OK(WriteSafetensors(path_ + file, {{name, tensor}}));
      } else {
        Put(path_ + file, SavedTensor(tensor, name));
      }
    }
    return model;
  }

  void PutIndex(const std::string& name,
                const std::vector<std::string>& files) const {
    std::vector<std::string> entries;
    entries.reserve(files.size());
    for (const std::string& file : files)
      entries.push_back(
          absl::StrCat("\"t", entries.size(), "\": \"", file, "\""));
    Put(path_ + name, "\xEF\xBB\xBF{\"weight_map\": {\r\n" +
                          absl::StrJoin(entries, ",\r\n") + "}}\r\n");
  }

  void PutRankFile(const std::string& file, const std::string& name,
                   int64_t offset = 0) const {
    EXPECT_OK(WriteSafetensors(
        path_ + file, {{name, Iota({2}, offset)}},
        {{"DCP_SHARDING_INFO",
          absl::StrCat("{\"", name, R"(": {"saved_offsets": [)", offset,
                       "]}}")}}));
  }

  void ExpectQuiet(const TensorDict& model,
                   const std::string& file = "") const {
    EXPECT_TRUE(Holds(path_ + file, model));
    EXPECT_THAT(WarningsOf(path_ + file), IsEmpty());
  }

  void Remove(const std::string& file) const {
    EXPECT_TRUE(std::filesystem::remove(path_ + file));
  }
  absl::Status Open() const { return Checkpoint::Open(path_).status(); }
};

TEST_F(Directories, PartsOfEveryNamingOpenUnlessOneIsLost) {
  for (const std::string pattern :
       {"model-0000#-of-00004.safetensors", "model-0000#-of-000004.safetensors",
        "model-00000#-of-000004.safetensors", "model-#-of-4.safetensors",
        "model.fp16-0000#-of-00004.safetensors",
        "model.safetensors-0000#-of-00004.safetensors",
        "llama-3.1-0000#-of-00004.safetensors",
        "diffusion_pytorch_model-0000#-of-00004.bf16.safetensors",
        "pytorch_model-0000#-of-00004.bin",
        "pytorch_model.fp16-0000#-of-00004.bin"}) {
    for (const auto& [first, count] : {std::pair(1, 4), {0, 4}, {0, 5}}) {
      SCOPED_TRACE(absl::StrCat(pattern, " from ", first));
      Clear();
      const std::vector<std::string> files = Parts(pattern, count, first);
      ExpectQuiet(PutModel(files));
      for (int lost = 0; lost < count; ++lost) {
        // Parts 0 to 4, less the first or the last, look like a whole set.
        if (count == 5 && (lost == 0 || lost == 4)) continue;
        Remove(files[lost]);
        const bool is_named = first == 1 || lost > 0;
        EXPECT_THAT(Open(),
                    Fails(kDataLoss, is_named ? files[lost] : "", "missing"));
        PutModel(files);
      }
    }
  }
  Clear();
  ExpectQuiet(PutModel({"epoch-3-of-10.safetensors"}));
}

TEST_F(Directories, AVariantOpensAloneOrByItsIndex) {
  const std::string cases[][3] = {
      {"model", "model.fp16-0000#-of-00002.safetensors",
       "model.safetensors.index.fp16.json"},
      {"unet", "unet-0000#-of-00002.mine.safetensors",
       "unet.safetensors.index.mine.json"},
      {"unet", "unet.fp16-0000#-of-00002.safetensors",
       "unet.safetensors.fp16.index.json"},
      {"pytorch_model", "pytorch_model.fp16-0000#-of-00002.bin",
       "pytorch_model.bin.index.fp16.json"}};
  for (const auto& [stem, pattern, index] : cases) {
    SCOPED_TRACE(index);
    Clear();
    const std::vector<std::string> files = Parts(pattern, 2);
    const TensorDict variant = PutModel(files, 100);
    PutIndex(index, files);
    ExpectQuiet(variant);
    ExpectQuiet(variant, index);

    const std::string extension = pattern.substr(pattern.rfind('.'));
    const auto usual =
        Parts(absl::StrCat(stem, "-0000#-of-00003", extension), 3);
    const TensorDict model = PutModel(usual);
    if (!absl::EndsWith(index, ".index.json")) ExpectQuiet(model);
    PutIndex(stem + extension + ".index.json", usual);
    ExpectQuiet(model);
    ExpectQuiet(variant, index);
    for (const std::string& file : files) Remove(file);
    ExpectQuiet(model);
  }
}

TEST_F(Directories, OfSeveralVariantsOnlyTheDefaultIsChosen) {
  PutModel({"vae.fp16.safetensors"}, 1);
  PutModel({"vae.bf16.safetensors"}, 2);
  EXPECT_THAT(Open(), Fails(kBadArgument, "vae.fp16", "vae.bf16", "variants"));
  ExpectQuiet(PutModel({"vae.safetensors"}));

  // A lost default is not made up for by a variant.
  Clear();
  PutModel({"model.fp16.safetensors"});
  PutIndex(kUsualIndex, {"model-00001-of-00001.safetensors"});
  EXPECT_THAT(Open(), Fails(kDataLoss, kUsualIndex, "missing"));

  // With no tensor in common, they are parts.
  Clear();
  ExpectQuiet(PutModel({"net.safetensors", "net.ema.safetensors"}));
}

TEST_F(Directories, TheIndexOfAVariantShowsALostFile) {
  const std::vector<std::string> files = {"model.fp16.safetensors",
                                          "head.fp16.safetensors"};
  PutModel({files[0]});
  PutIndex("model.safetensors.index.fp16.json", files);
  EXPECT_THAT(Open(), Fails(kDataLoss, "index.fp16.json", files[1]));
}

TEST_F(Directories, WeightsThatAreLeftOutAreNamed) {
  const auto files = Parts("model-0000#-of-00002.safetensors", 2);
  for (const std::string extra :
       {"model-mtp.safetensors", "model.mtp.safetensors",
        "vision.fp16.safetensors"}) {
    Clear();
    PutModel({extra}, 50);
    const TensorDict model = PutModel(files);
    EXPECT_TRUE(Holds(path_, model));
    EXPECT_THAT(WarningsOf(path_), ElementsAre(Says(extra, "its own path")));
    PutIndex(kUsualIndex, files);
    EXPECT_TRUE(Holds(path_, model));
    for (const char* name : {"", kUsualIndex})
      EXPECT_THAT(WarningsOf(path_ + name),
                  ElementsAre(Says(extra, kUsualIndex)));
  }
  Clear();
  PutModel(
      {"model-00001-of-00003.safetensors", "model-00003-of-00003.safetensors"});
  PutIndex(kUsualIndex, {"model-00001-of-00003.safetensors",
                         "model-00003-of-00003.safetensors"});
  EXPECT_THAT(WarningsOf(path_), ElementsAre(Says("model-00002-of-00003")));
}

TEST_F(Directories, TorchFilesBesideSafetensorsAreReportedUnlessTwins) {
  PutModel({"model.safetensors"});
  PutModel({"pytorch_model.bin", "model.pt", "optimizer.pt"});
  EXPECT_THAT(WarningsOf(path_), IsEmpty());
  PutModel({"mm_projector.bin"});
  EXPECT_THAT(WarningsOf(path_),
              ElementsAre(Says("mm_projector.bin", "its own path")));
}

TEST_F(Directories, AnAbsentRankOfPyTorchsIsReported) {
  PutRankFile(RankFile(0), "a");
  PutRankFile(RankFile(3), "d");
  EXPECT_TRUE(Holds(path_, {{"a", Iota({2})}, {"d", Iota({2})}}));
  EXPECT_THAT(WarningsOf(path_),
              ElementsAre(Says("shard-00002-*, shard-00003-*:", "pipeline")));
  Clear();
  PutRankFile("shard-00001-model-00001-of-00002.safetensors", "a");
  EXPECT_THAT(WarningsOf(path_), ElementsAre(Says("model-00002-of")));
  PutRankFile("shard-00002-model-00002-of-00002.safetensors", "b");
  EXPECT_THAT(WarningsOf(path_), IsEmpty());
  PutRankFile("shard-999999999-model-00001-of-00002.safetensors", "c");
  EXPECT_THAT(WarningsOf(path_), ElementsAre(Says("shard-00018-*, more")));
}

TEST_F(Directories, AnIndexChoosesAmongCopies) {
  for (const char* overlay : {"a.safetensors", "z.safetensors"}) {
    Clear();
    const TensorDict newer = {{"t0", Noise(DType::kF16, {3, 3}, 1)}};
    ASSERT_OK(WriteSafetensors(path_ + overlay, newer));
    ASSERT_OK(WriteSafetensors(
        path_ + "model.safetensors",
        {{"t0", Iota({2})}, {"t1", Iota({1})}, {"x", Iota({3})}}));
    PutIndex(kUsualIndex, {overlay, "model.safetensors"});
    ExpectQuiet({{"t0", newer.at("t0")}, {"t1", Iota({1})}, {"x", Iota({3})}});
  }
  // The other shards of a tensor are no copies.
  Clear();
  PutRankFile("a.safetensors", "t0", 2);
  ASSERT_OK(WriteSafetensors(path_ + "b.safetensors",
                             {{"t0", Iota({2})}, {"t1", Iota({1})}}));
  PutIndex(kUsualIndex, {"a.safetensors", "b.safetensors"});
  ExpectQuiet({{"t0", Iota({4})}, {"t1", Iota({1})}});
}

TEST_F(Directories, AStaleIndexIsPassedOverOnlyIfNothingIsLost) {
  const auto files = Parts("model-0000#-of-00003.safetensors", 3);
  const auto listed = Parts("model-0000#-of-00009.safetensors", 4);
  const TensorDict model = PutModel(files);
  PutIndex(kUsualIndex, {listed[0], listed[1], listed[2]});
  EXPECT_TRUE(Holds(path_, model));
  EXPECT_THAT(WarningsOf(path_),
              ElementsAre(Says(kUsualIndex, "stale", "remove")));
  Remove(files[1]);
  EXPECT_THAT(Open(), Fails(kDataLoss, kUsualIndex, files[1]));
  PutModel(files);
  PutIndex(kUsualIndex, listed);
  EXPECT_THAT(Open(), Fails(kDataLoss, kUsualIndex, "stale", "\"t3\""));
  // With one of its files there, the others are lost.
  PutModel({listed[0]});
  PutIndex(kUsualIndex, {listed[0], listed[1], listed[2]});
  EXPECT_THAT(Open(), Fails(kDataLoss, listed[1], "missing"));
  Put(path_ + kUsualIndex, std::string("\xFF\xFE{\0}\0", 6));
  EXPECT_THAT(Open(), Fails(kDataLoss, kUsualIndex, "UTF-16"));
}

TEST_F(Directories, PerRankDumpsAreCalledWhatTheyAre) {
  for (const std::string pattern :
       {"model-rank-#-part-0.safetensors", "rank#.safetensors",
        "model#-mp2.safetensors", "consolidated.0#.pth",
        "mp_rank_0#_model_states.pt", "model_world_size_2_rank_#.pt"}) {
    Clear();
    const auto files = Parts(pattern, 2, 0);
    for (const std::string& file : files) PutModel({file});
    EXPECT_THAT(Open(),
                Fails(kBadArgument, files[0], "per-rank", "no offsets"));
    EXPECT_THAT(WarningsOf(path_ + files[1]),
                ElementsAre(Says("one rank's file")));
  }
  Clear();
  const auto parts = Parts("model-rank-0-part-#.safetensors", 3, 0);
  EXPECT_TRUE(Holds(path_, PutModel(parts)));
  EXPECT_THAT(WarningsOf(path_), ElementsAre(Says("sharded_state")));
  Remove(parts[1]);
  EXPECT_THAT(Open(), Fails(kDataLoss, parts[1], "missing"));
  PutIndex(kUsualIndex, {"model-00001-of-00001.safetensors"});
  EXPECT_THAT(Open(), Fails(kDataLoss, "sharded_state"));
}

TEST_F(Directories, TorchFilesAreChosenByName) {
  for (const char* name :
       {"optimizer.pt", "training_args.bin", "rng_state_0.pth"})
    Put(path_ + name, "not read");
  EXPECT_THAT(Open(), Fails(kBadArgument, "no weights", "optimizer.pt"));
  ExpectQuiet(PutModel({"epoch1.pt"}, 1));
  PutModel({"epoch2.pt"}, 2);
  EXPECT_THAT(Open(),
              Fails(kBadArgument, "epoch1.pt", "epoch2.pt", "path of one"));
  ExpectQuiet(PutModel({"pytorch_model.bin"}, 3));
  PutModel({"mm_projector.bin"});
  EXPECT_THAT(WarningsOf(path_), ElementsAre(Says("mm_projector.bin")));
  PutIndex("pytorch_model.bin.index.json", {"mm_projector.bin"});
  EXPECT_THAT(Open(), Fails(kDataLoss, "pytorch_model.bin\"", "stale"));
  EXPECT_TRUE(Holds(path_, PutModel({"any.safetensors"}, 4)));
  EXPECT_THAT(WarningsOf(path_), ElementsAre(Says("pytorch_model.bin")));
}

}  // namespace
}  // namespace shardkit
