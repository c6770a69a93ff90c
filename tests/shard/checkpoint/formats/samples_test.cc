// Files that PyTorch wrote; see testdata/README.md.

#include <filesystem>
#include <limits>
#include <string>
#include <tuple>

#include "shardkit/shard/checkpoint/checkpoint.h"
#include "shardkit/shard/checkpoint/convert.h"
#include "shardkit/shard/checkpoint/load.h"
#include "shardkit/shard/checkpoint/safetensors.h"
#include "shardkit/tests/shard/checkpoint/formats/made_files.h"
#include "shardkit/tests/support/ranks.h"
#include "shardkit/tests/support/specs.h"

namespace shardkit {
namespace {

constexpr const char* kGoodSamples[] = {"dcp_fsdp",
                                        "dcp_mesh",
                                        "dcp_sharded_tensor",
                                        "dcp_per_rank_metadata",
                                        "dcp_old",
                                        "dcp_threads",
                                        "pt_views",
                                        "pt_legacy",
                                        "pt_dtypes",
                                        "pt_training",
                                        "hf_bin"};

TensorDict ReferenceOf(const std::string& sample) {
  return ReadSafetensors("tests/shard/checkpoint/formats/testdata/" + sample +
                         "/reference.safetensors")
      .value()
      .tensors;
}

absl::StatusOr<MeshShardingSpec> ByLastDim(const std::string&,
                                           const TensorType& type) {
  if (type.shape.ndim() == 0) return OnMesh({2}, {Replicate()});
  return OnMesh({2}, {Shard(type.shape.ndim() - 1)});
}

using Samples = InScratch;

TEST_F(Samples, OpenAndConvertToTheirReferences) {
  for (const std::string sample : kGoodSamples) {
    SCOPED_TRACE(sample);
    EXPECT_TRUE(Holds(Sample(sample), ReferenceOf(sample)));
    ASSERT_OK_AND_ASSIGN(const auto input, Checkpoint::Open(Sample(sample)));
    EXPECT_THAT(input.warnings(), ::testing::IsEmpty());
    ConvertOptions options;
    options.ranks = 3;
    ASSERT_OK(ConvertCheckpoint(input, scratch_ + sample, options));
    EXPECT_TRUE(Holds(scratch_ + sample, ReferenceOf(sample)));
  }
  EXPECT_TRUE(Holds(Sample("dcp_mesh") + ".metadata", ReferenceOf("dcp_mesh")));
  EXPECT_TRUE(Holds(Sample("dcp_per_rank_metadata") + "__1.metadata",
                    ReferenceOf("dcp_per_rank_metadata")));
  EXPECT_TRUE(Holds(Sample("hf_bin") + "pytorch_model.bin.index.json",
                    ReferenceOf("hf_bin")));
}

TEST_F(Samples, LoadInAnotherLayout) {
  OnRanks(2, [](const ProcessGroup& group) {
    for (const std::string sample : kGoodSamples) {
      ASSERT_OK_AND_ASSIGN(const DTensorDict loaded,
                           LoadDTensors(group, Sample(sample), ByLastDim));
      for (const auto& [name, whole] : ReferenceOf(sample)) {
        const Tensor part = whole.ndim() == 0
                                ? whole
                                : whole.Chunk(-1, 2)->at(group.rank().value());
        EXPECT_TRUE(SameBits(loaded.at(name).local_tensors().at(0), part))
            << sample << " " << name;
      }
    }
  });
}

TEST_F(Samples, RanksNoticeThatOnlyTheDataDiffers) {
  const std::tuple<std::string, std::string, std::string> cases[] = {
      {"dcp_mesh", "__0_0.distcp", "scalar"},
      {"pt_legacy", "", "noted"},
      {"pt_views", "", "transposed"}};
  for (const auto& [sample, file, name] : cases) {
    const std::string copy = scratch_ + sample + (file.empty() ? "" : "/");
    std::filesystem::copy(Sample(sample), copy);
    Tensor stored = ReferenceOf(sample).at(name);
    if (stored.ndim() == 2) stored = *stored.Transpose(0, 1);
    int changed = 0;
    for (const std::string& each :
         file.empty() ? std::set<std::string>{""} : NamesIn(copy)) {
      std::string bytes = Contents(copy + each);
      const size_t at = bytes.find(BytesOf(stored));
      if (at == std::string::npos) continue;
      ++bytes[at];
      Put(copy + each, bytes);
      ++changed;
    }
    ASSERT_EQ(changed, 1) << sample;
    const std::string paths[] = {Sample(sample), copy};
    OnRanks(2, [&](const ProcessGroup& group) {
      EXPECT_THAT(LoadDTensors(group, paths[group.rank().value()], ByLastDim),
                  Fails(kBadArgument, "the checkpoint's data"));
    });
  }
}

TEST_F(Samples, HavePlainValues) {
  using ::testing::IsSupersetOf;
  using Values = std::map<std::string, PlainValue>;
  const auto values = [](const std::string& sample) {
    return Checkpoint::Open(Sample(sample)).value().values();
  };
  EXPECT_THAT(
      values("dcp_fsdp"),
      IsSupersetOf(Values{
          {"step", 2},
          {"trainer.name", "demo"},
          {"trainer.losses", PlainValue::List({0.5, 0.25})},
          {"optim.param_groups.0.lr", 0.01},
          {"optim.param_groups.0.betas", PlainValue::Tuple({0.9, 0.999})}}));
  EXPECT_EQ(values("dcp_old"), (Values{{"optim.param_groups.0.lr", 0.01}}));
  EXPECT_EQ(values("dcp_per_rank_metadata"), (Values{{"step", 7}}));
  EXPECT_THAT(
      values("pt_training"),
      IsSupersetOf(Values{
          {"epoch", 3},
          {"tokens", *PlainValue::ParseInteger("1180591620717411303424")},
          {"best", std::numeric_limits<double>::infinity()},
          {"digest", PlainValue::Bytes({'\0', '\xff'})},
          {"shape", PlainValue::Tuple({13, 8})},
          {"by_pair.(0, 1)", "tuple key"},
          {"by_pair.None", -1},
          {"by_pair.0.5", false},
          {"pair.1", PlainValue()}}));
}

TEST_F(Samples, TheBadOnesNameTheFileAndTheCause) {
  const std::string cases[][3] = {
      {"bad_missing_distcp", "__2_0.distcp", "missing"},
      {"bad_truncated_distcp", "__1_0.distcp", "truncated"},
      {"bad_truncated_metadata", "\".metadata", "truncated"},
      {"bad_missing_rank_metadata", "__1.metadata", "not stored"},
      {"bad_truncated_pt", "checkpoint.pt", "truncated"},
      {"bad_short_storage", "\"weight\"", "beyond its storage"},
      {"bad_missing_bin", "pytorch_model-00002-of-00002.bin", "missing"}};
  for (const auto& [sample, where, cause] : cases)
    EXPECT_THAT(Checkpoint::Open(Sample(sample)),
                Fails(kDataLoss, where, cause));
}

TEST_F(Samples, NoPrefixOfAFileOpens) {
  for (const char* sample : {"pt_views", "pt_legacy"}) {
    const std::string file = scratch_ + "cut.pt";
    Put(file, Contents(Sample(sample)));
    for (auto size = static_cast<int64_t>(Contents(file).size()) - 1; size >= 0;
         size -= 7) {
      std::filesystem::resize_file(file, size);
      ASSERT_FALSE(Checkpoint::Open(file).ok()) << sample << " " << size;
    }
  }
}

}  // namespace
}  // namespace shardkit
