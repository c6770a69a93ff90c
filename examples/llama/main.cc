// Loads a Llama model for tensor parallelism through mapping.json, continues a
// prompt, and saves the engine's fused F32 buffers as the model that they were.
// weights.cc is the part to copy.
//
//   tools/bazel run //examples/llama -- [--ranks=N] [--save=DIRECTORY] [MODEL]
//
// MODEL is a Hugging Face directory, such as SmolLM2-135M's. Without one, it
// makes a tiny model, and always saves it.

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <string>
#include <system_error>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/launch/local_ranks.h"
#include "shardkit/examples/llama/config.h"
#include "shardkit/examples/llama/engine.h"
#include "shardkit/examples/llama/tiny_model.h"
#include "shardkit/examples/llama/weights.h"
#include "shardkit/shard/checkpoint/compare.h"

ABSL_FLAG(int, ranks, 2, "How many ranks share the model.");
ABSL_FLAG(std::vector<std::string>, prompt,
          std::vector<std::string>({"1", "2", "3"}),
          "The numbers of the prompt's tokens, with commas between.");
ABSL_FLAG(int, tokens, 8, "How many tokens to add.");
ABSL_FLAG(std::string, save, "", "A directory to save the model to.");
ABSL_FLAG(int64_t, max_file_bytes, 5'000'000'000, "The largest file to save.");

namespace llama {
namespace {

// Both `bazel run` and the checkout have it here.
constexpr char kMappingFile[] = "examples/llama/mapping.json";

absl::StatusOr<std::vector<int64_t>> Continue(Engine& engine) {
  int64_t next = -1;
  for (const std::string& text : absl::GetFlag(FLAGS_prompt)) {
    if (!absl::SimpleAtoi(text, &next))
      return absl::InvalidArgumentError("--prompt takes numbers, as in 1,2,3");
    SHARDKIT_ASSIGN_OR_RETURN(next, engine.Next(next));
  }
  std::vector<int64_t> tokens = {next};
  for (int i = 1; i < absl::GetFlag(FLAGS_tokens); ++i) {
    SHARDKIT_ASSIGN_OR_RETURN(next, engine.Next(next));
    tokens.push_back(next);
  }
  return tokens;
}

absl::Status RunRank(const shardkit::ProcessGroup& group, const Config& config,
                     const shardkit::Mapping& mapping, const std::string& model,
                     const std::string& save) {
  SHARDKIT_ASSIGN_OR_RETURN(
      const auto mesh, shardkit::DeviceMesh::Create(group, {group.size()}));
  SHARDKIT_ASSIGN_OR_RETURN(
      const auto attention,
      shardkit::AttentionSplit::Create(mesh.geometry(), config.heads,
                                       config.kv_heads, config.head_size));
  SHARDKIT_ASSIGN_OR_RETURN(
      const auto weights, LoadWeights(group, model, mapping, mesh, attention));

  SHARDKIT_ASSIGN_OR_RETURN(
      Engine engine, Engine::Create(group, config, weights,
                                    attention.HeadsOf(group.global_rank())));
  SHARDKIT_ASSIGN_OR_RETURN(const auto tokens, Continue(engine));
  if (group.rank() == shardkit::GroupRank(0))
    std::cout << "next tokens: " << absl::StrJoin(tokens, ",") << "\n"
              << std::flush;

  if (save.empty()) return absl::OkStatus();
  return SaveWeights(group, save, weights, mapping, model,
                     absl::GetFlag(FLAGS_max_file_bytes));
}

absl::Status CheckSaved(const std::string& model, const std::string& save) {
  SHARDKIT_ASSIGN_OR_RETURN(const auto from, shardkit::Checkpoint::Open(model));
  SHARDKIT_ASSIGN_OR_RETURN(const auto to, shardkit::Checkpoint::Open(save));
  SHARDKIT_ASSIGN_OR_RETURN(const auto differences,
                            shardkit::CompareCheckpoints(from, to));
  for (const shardkit::TensorDifference& difference : differences) {
    // The save has warned of any tensor that the mapping drops.
    if (difference.second) return absl::DataLossError(difference.ToString());
  }
  std::cout << "saved " << to.tensors().size()
            << " tensors with the original bits\n";
  return absl::OkStatus();
}

absl::Status RunModel(const std::string& model, const std::string& save) {
  SHARDKIT_ASSIGN_OR_RETURN(const Config config,
                            Config::Read(model + "/config.json"));
  SHARDKIT_ASSIGN_OR_RETURN(auto mapping,
                            shardkit::Mapping::FromFile(kMappingFile));
  // Old configs lack this one. Shardkit finds the mapping's other numbers.
  mapping = mapping.WithNumbers({{"num_key_value_heads", config.kv_heads}});
  SHARDKIT_RETURN_IF_ERROR(shardkit::RunLocalRanks(
      absl::GetFlag(FLAGS_ranks), [&](const shardkit::ProcessGroup& group) {
        return RunRank(group, config, mapping, model, save);
      }));
  return save.empty() ? absl::OkStatus() : CheckSaved(model, save);
}

absl::Status RunTinyModel(const std::string& save) {
  std::error_code ignored;
  std::string model =
      std::filesystem::temp_directory_path(ignored) / "tiny-llama-XXXXXX";
  if (mkdtemp(model.data()) == nullptr)
    return absl::UnavailableError("cannot create " + model);
  const absl::Cleanup remove = [&] {
    std::filesystem::remove_all(model, ignored);
  };
  SHARDKIT_RETURN_IF_ERROR(WriteTinyModel(model));
  return RunModel(model, save.empty() ? model + "/saved" : save);
}

}  // namespace
}  // namespace llama

int main(int argc, char** argv) {
  const std::vector<char*> arguments = absl::ParseCommandLine(argc, argv);
  if (arguments.size() > 2 || absl::GetFlag(FLAGS_prompt).empty() ||
      absl::GetFlag(FLAGS_tokens) < 1) {
    std::cerr << "usage: llama [--ranks=N] [--prompt=1,2,3] [--tokens=N] "
                 "[--save=DIRECTORY] [MODEL]\n";
    return 2;
  }
  // `bazel run` starts a program elsewhere than where it was typed.
  const char* const typed_in = std::getenv("BUILD_WORKING_DIRECTORY");
  const std::filesystem::path here = typed_in == nullptr ? "" : typed_in;
  std::string save = absl::GetFlag(FLAGS_save);
  if (!save.empty()) save = here / save;

  const absl::Status status = arguments.size() == 2
                                  ? llama::RunModel(here / arguments[1], save)
                                  : llama::RunTinyModel(save);
  if (!status.ok()) std::cerr << "llama: " << status << "\n";
  return status.ok() ? 0 : 1;
}
