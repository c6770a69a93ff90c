// A trainer under HSDP hands a Llama-shaped state dict to a separate
// tensor-parallel server after each step, through a plan that is made once.
//
//   tools/bazel run //examples:train_to_serve -- [--steps=N]
//
// Ranks 0 to 3 train, as 2 replicas of 2 shards. Ranks 4 to 7 serve.

#include <cstdint>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/launch/local_ranks.h"
#include "shardkit/shard/device_mesh.h"
#include "shardkit/shard/distribute.h"
#include "shardkit/shard/fsdp.h"
#include "shardkit/shard/plan.h"
#include "shardkit/shard/spec/attention_split.h"
#include "shardkit/tensor/copy.h"

ABSL_FLAG(int, steps, 3, "How many times to train and hand over.");

namespace sk = shardkit;

namespace {

struct Weight {
  sk::Dims shape;
  sk::MeshShardingSpec served;  // How the server splits it.
};
using Model = std::map<std::string, Weight>;

// As in SmolLM2. Neither number divides by the 4 serving ranks.
constexpr int64_t kHeads = 9;
constexpr int64_t kKvHeads = 3;
constexpr int64_t kHeadSize = 32;

absl::StatusOr<Model> Llama(const sk::DeviceMesh& server,
                            const sk::AttentionSplit& attention) {
  constexpr int64_t kVocabulary = 2003;
  constexpr int64_t kHidden = kHeads * kHeadSize;
  constexpr int64_t kQkv = (kHeads + 2 * kKvHeads) * kHeadSize;
  constexpr int64_t kInner = 704;
  SHARDKIT_ASSIGN_OR_RETURN(const auto copies, server.Spec({sk::Replicate()}));
  SHARDKIT_ASSIGN_OR_RETURN(const auto rows, server.Spec({sk::Shard(0)}));
  SHARDKIT_ASSIGN_OR_RETURN(const auto columns, server.Spec({sk::Shard(1)}));
  SHARDKIT_ASSIGN_OR_RETURN(const auto gate_up,
                            server.Spec({sk::Shard(0, 1, {kInner, kInner})}));
  SHARDKIT_ASSIGN_OR_RETURN(const auto qkv, attention.Fused());
  SHARDKIT_ASSIGN_OR_RETURN(const auto output, attention.Output());

  Model model = {{"embed_tokens", {{kVocabulary, kHidden}, rows}},
                 {"norm", {{kHidden}, copies}},
                 {"lm_head", {{kVocabulary, kHidden}, rows}}};
  for (const std::string layer : {"layers.0.", "layers.1."}) {
    model.insert({{layer + "input_layernorm", {{kHidden}, copies}},
                  {layer + "qkv_proj", {{kQkv, kHidden}, qkv}},
                  {layer + "o_proj", {{kHidden, kHidden}, output}},
                  {layer + "post_attention_layernorm", {{kHidden}, copies}},
                  {layer + "gate_up_proj", {{2 * kInner, kHidden}, gate_up}},
                  {layer + "down_proj", {{kHidden, kInner}, columns}}});
  }
  return model;
}

// An engine needs these numbers to shape its rank's attention.
void PrintHeads(const sk::Mesh& server, const sk::AttentionSplit& attention) {
  for (const sk::GlobalRank rank : server.ranks()) {
    const sk::AttentionSplit::Heads own = attention.HeadsOf(rank);
    absl::PrintF("rank %d serves heads [%d, %d) with KV heads [%d, %d)\n",
                 rank.value(), own.first_head, own.first_head + own.heads,
                 own.first_kv_head, own.first_kv_head + own.kv_heads);
  }
}

// The same on every rank, with no two elements equal.
absl::StatusOr<sk::TensorDict> InitialWeights(const Model& model) {
  sk::TensorDict weights;
  int next = 0;
  for (const auto& [name, weight] : model) {
    SHARDKIT_ASSIGN_OR_RETURN(weights[name],
                              sk::Tensor::Empty(sk::DType::kF32, weight.shape));
    SHARDKIT_ASSIGN_OR_RETURN(auto values, weights[name].Values<float>());
    for (float& value : values) value = static_cast<float>(next++);
  }
  return weights;
}

// Stands in for a step of an optimiser.
absl::Status Update(const std::vector<sk::Tensor>& tensors) {
  for (const sk::Tensor& tensor : tensors) {
    SHARDKIT_ASSIGN_OR_RETURN(auto values, tensor.Values<float>());
    for (float& value : values) value += 0.5F;
  }
  return absl::OkStatus();
}

// This rank's tensors in the order of their names, which is that of the moves.
std::vector<sk::Tensor> Locals(const sk::DTensorDict& tensors) {
  std::vector<sk::Tensor> locals;
  for (const auto& [name, tensor] : tensors) {
    for (const sk::Tensor& local : tensor.local_tensors()) {
      locals.push_back(local);
    }
  }
  return locals;
}

absl::Status Run(const sk::ProcessGroup& world) {
  const std::vector<sk::GlobalRank>& ranks = world.ranks();
  SHARDKIT_ASSIGN_OR_RETURN(
      const auto trainer,
      sk::DeviceMesh::Create(world, {2, 2}, {"replicate", "shard"}));
  SHARDKIT_ASSIGN_OR_RETURN(
      const auto server,
      sk::DeviceMesh::Create(world, {4}, {"tp"},
                             {ranks.begin() + 4, ranks.end()}));
  SHARDKIT_ASSIGN_OR_RETURN(const auto attention, sk::AttentionSplit::Create(
                                                      server.geometry(), kHeads,
                                                      kKvHeads, kHeadSize));
  SHARDKIT_ASSIGN_OR_RETURN(const Model model, Llama(server, attention));

  SHARDKIT_ASSIGN_OR_RETURN(const sk::TensorDict initial,
                            InitialWeights(model));
  SHARDKIT_ASSIGN_OR_RETURN(const sk::DTensorDict trained,
                            sk::CreateChunkDTensors(trainer, initial));
  std::vector<sk::Move> moves;
  for (const auto& [name, tensor] : trained) {
    SHARDKIT_ASSIGN_OR_RETURN(
        auto layout, model.at(name).served.BuildLayout(tensor.shape()));
    moves.push_back({name, tensor.dtype(), tensor.layout(), layout});
  }
  SHARDKIT_ASSIGN_OR_RETURN(const auto plan, sk::Plan::Create(world, moves));
  const bool prints = world.rank() == sk::GroupRank(0);
  if (prints) {
    PrintHeads(server.geometry(), attention);
    absl::PrintF("%s", plan.ToString());
  }

  // A trainer has no targets, and a server no sources.
  const std::vector<sk::Tensor> sources = Locals(trained);
  SHARDKIT_ASSIGN_OR_RETURN(const std::vector<sk::Tensor> targets,
                            sk::Tensor::EmptyMany(plan.target_types()));

  // Only for checking: the server cuts its own copy, and repeats the updates.
  sk::ShardOptions own_copy;
  own_copy.source.reset();
  const auto serving = [&](const std::string& name, const sk::TensorType&) {
    return model.at(name).served;
  };
  SHARDKIT_ASSIGN_OR_RETURN(
      const sk::DTensorDict reference,
      sk::DistributeTensors(world, initial, serving, own_copy));
  const std::vector<sk::Tensor> expected = Locals(reference);

  for (int step = 1; step <= absl::GetFlag(FLAGS_steps); ++step) {
    SHARDKIT_RETURN_IF_ERROR(Update(sources));
    SHARDKIT_RETURN_IF_ERROR(world.Barrier());
    const absl::Time start = absl::Now();
    SHARDKIT_RETURN_IF_ERROR(plan.Run(sources, targets));
    SHARDKIT_RETURN_IF_ERROR(world.Barrier());
    const absl::Duration time = absl::Now() - start;

    SHARDKIT_RETURN_IF_ERROR(Update(expected));
    for (size_t i = 0; i < targets.size(); ++i) {
      if (sk::BitwiseEqual(targets[i], expected[i])) continue;
      return absl::DataLossError(absl::StrCat(moves[i].name, " differs"));
    }
    SHARDKIT_RETURN_IF_ERROR(world.Barrier());
    if (!prints) continue;
    absl::PrintF("step %d: %d tensors served in %.1f ms; every byte matches\n",
                 step, moves.size(), absl::ToDoubleMilliseconds(time));
  }
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  if (absl::ParseCommandLine(argc, argv).size() > 1 ||
      absl::GetFlag(FLAGS_steps) < 1) {
    std::cerr << "usage: train_to_serve [--steps=N], with N at least 1\n";
    return 2;
  }
  const absl::Status status = sk::RunLocalRanks(8, Run);
  if (!status.ok()) std::cerr << "train_to_serve: " << status << "\n";
  return status.ok() ? 0 : 1;
}
