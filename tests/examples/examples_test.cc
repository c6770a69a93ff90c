// Runs the example programs as a user would.

#include <sys/wait.h>

#include <cmath>
#include <cstdio>
#include <filesystem>
#include <map>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/shard/checkpoint/safetensors.h"
#include "shardkit/tests/support/status_matchers.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

class Examples : public ::testing::Test {
 protected:
  void SetUp() override {
    const fs::path fixtures = "tests/examples/testdata";
    fs::remove_all(directory_);
    fs::create_directories(directory_ / "out");
    fs::copy_file(fixtures / "model.safetensors", directory_ / "a model");
    fs::copy_file(fixtures / "dtypes.safetensors", directory_ / "dtypes");
  }

  // Runs a command as `bazel run` would from `directory_`, and returns all
  // that it prints.
  std::string Execute(const std::string& command, int expected_status) const {
    const std::string line =
        absl::StrCat("BUILD_WORKING_DIRECTORY='", directory_.string(),
                     "' timeout 120 examples/", command, " 2>&1");
    // NOLINTNEXTLINE(bugprone-command-processor)
    FILE* pipe = popen(line.c_str(), "r");
    if (pipe == nullptr) return "cannot start a shell";
    std::string output;
    for (int c = std::fgetc(pipe); c != EOF; c = std::fgetc(pipe)) {
      output.push_back(static_cast<char>(c));
    }
    const int status = pclose(pipe);
    EXPECT_TRUE(WIFEXITED(status));
    EXPECT_EQ(WEXITSTATUS(status), expected_status) << command << "\n"
                                                    << output;
    return output;
  }

  void ExpectSameModel(const std::string& a, const std::string& b) const {
    ASSERT_OK_AND_ASSIGN(const auto first, ReadSafetensors(directory_ / a));
    ASSERT_OK_AND_ASSIGN(const auto second, ReadSafetensors(directory_ / b));
    EXPECT_EQ(first.metadata, second.metadata);
    ASSERT_EQ(first.tensors.size(), second.tensors.size());
    for (const auto& [name, tensor] : first.tensors) {
      EXPECT_TRUE(SameBits(tensor, second.tensors.at(name))) << name;
    }
  }

  const fs::path directory_ = fs::path(::testing::TempDir()) / "examples";
};

// The tokens are those of transformers; see check_with_transformers.py.
TEST_F(Examples, LlamaGivesTheSameTokensAndBitsOnAnyRanks) {
  for (const int ranks : {1, 2, 3}) {
    EXPECT_THAT(Execute(absl::StrCat("llama/llama --ranks=", ranks), 0),
                AllOf(HasSubstr("next tokens: 50,23,50,27,92,86,96,69\n"),
                      HasSubstr("with the original bits")));
  }
}

TEST_F(Examples, ShardModelGeneratesAModel) {
  EXPECT_THAT(Execute("shard_model", 0),
              AllOf(HasSubstr("a generated model"), HasSubstr("rank 1 holds"),
                    Not(HasSubstr("rank 2")), HasSubstr("GiB/s"),
                    HasSubstr("every byte matches")));
}

TEST_F(Examples, ShardModelWritesBackWhatItRead) {
  for (const int ranks : {1, 2, 3, 4, 9}) {
    const std::string out = absl::StrCat("out/", ranks);
    EXPECT_THAT(Execute(absl::StrCat("shard_model --ranks=", ranks,
                                     " --out=", out, " 'a model'"),
                        0),
                HasSubstr(absl::StrCat("rank ", ranks - 1, " holds")));
    ExpectSameModel(out, "a model");
  }
  Execute(absl::StrCat("shard_model --ranks=3 --out=out/dtypes '",
                       (directory_ / "dtypes").string(), "'"),
          0);
  ExpectSameModel("out/dtypes", "dtypes");
}

TEST_F(Examples, ShardModelNamesWhatIsWrongWithAFile) {
  EXPECT_THAT(Execute("shard_model absent", 1),
              AllOf(HasSubstr("NOT_FOUND"), HasSubstr("absent")));
  EXPECT_THAT(Execute("shard_model --out=no/such/folder 'a model'", 1),
              HasSubstr("no/such"));
  // Two ranks would cut its 6 columns of F4 inside a byte.
  EXPECT_THAT(Execute("shard_model dtypes", 1),
              AllOf(HasSubstr("F4"), HasSubstr("byte")));

  const fs::path model = directory_ / "a model";
  fs::permissions(model, fs::perms::owner_write, fs::perm_options::add);
  fs::resize_file(model, fs::file_size(model) - 1);
  EXPECT_THAT(Execute("shard_model --ranks=3 --out=out/x 'a model'", 1),
              AllOf(HasSubstr("DATA_LOSS"), HasSubstr("a model"),
                    Not(HasSubstr("every byte matches"))));
  EXPECT_TRUE(fs::is_empty(directory_ / "out"));
}

TEST_F(Examples, BadFlagsFail) {
  EXPECT_THAT(Execute("shard_model --ranks=0", 1), HasSubstr("0 local ranks"));
  EXPECT_THAT(Execute("shard_model --ranks=two", 1), HasSubstr("'two'"));
  EXPECT_THAT(Execute("shard_model --rnaks=2", 1), HasSubstr("rnaks"));
  EXPECT_THAT(Execute("shard_model one two", 2), HasSubstr("usage"));
  EXPECT_THAT(Execute("train_to_serve --steps=0", 2), HasSubstr("usage"));
}

TEST_F(Examples, TrainToServeHandsOverAtEveryStep) {
  EXPECT_THAT(
      Execute("train_to_serve --steps=2", 0),
      AllOf(HasSubstr("rank 5 serves heads [2, 3) with KV heads [0, 1)"),
            HasSubstr("rank 7 sends 0 bytes, receives"),
            HasSubstr("step 2: 15 tensors"), Not(HasSubstr("step 3"))));
}

TEST_F(Examples, TensorParallelComputesTheSameOnAnyNumberOfRanks) {
  TensorDict model = {{"wte.weight", Iota({3})}};
  for (const std::string block : {"h.0.mlp.", "h.1.mlp."}) {
    for (const auto& [name, shape] :
         std::map<std::string, Dims>{{"c_fc.weight", {4, 5}},
                                     {"c_fc.bias", {5}},
                                     {"c_proj.weight", {5, 4}},
                                     {"c_proj.bias", {4}}}) {
      const Tensor tensor = Tensor::Empty(DType::kF32, shape).value();
      const absl::Span<float> values = tensor.Values<float>().value();
      auto angle = static_cast<float>(model.size());
      for (float& value : values) value = std::cos(angle += 1.3F);
      model[block + name] = tensor;
    }
  }
  ASSERT_OK(WriteSafetensors(directory_ / "gpt", model));
  const std::string alone =
      Execute("tensor_parallel --ranks=1 --resume_ranks=1 gpt out/1", 0);
  EXPECT_EQ(Execute("tensor_parallel --ranks=2 --resume_ranks=4 gpt out/2", 0),
            absl::StrReplaceAll(alone, {{"loaded on 1", "loaded on 2"},
                                        {"saved on 1", "saved on 2"},
                                        {"resumed on 1", "resumed on 4"}}));
  EXPECT_THAT(alone, HasSubstr("resumed on 1 ranks: |output| = 1."));
  EXPECT_THAT(Execute("tensor_parallel dtypes out/3", 1),
              HasSubstr("no h.0.mlp"));
  EXPECT_THAT(Execute("tensor_parallel gpt", 2), HasSubstr("usage"));
}

}  // namespace
}  // namespace shardkit
