#ifndef SHARDKIT_EXAMPLES_LLAMA_ENGINE_H_
#define SHARDKIT_EXAMPLES_LLAMA_ENGINE_H_

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/examples/llama/config.h"
#include "shardkit/shard/dtensor.h"
#include "shardkit/shard/spec/attention_split.h"

namespace llama {

// One rank's part in a tensor-parallel forward pass, in plain loops.
class Engine {
 public:
  // `weights` come from LoadWeights, and `heads` are this rank's. Returns
  // InvalidArgument unless the weights have the shapes that `config` implies.
  static absl::StatusOr<Engine> Create(const shardkit::ProcessGroup& group,
                                       const Config& config,
                                       const shardkit::DTensorDict& weights,
                                       shardkit::AttentionSplit::Heads heads);

  // Collective. Appends `token` to the text, and returns the likeliest next.
  absl::StatusOr<int64_t> Next(int64_t token);

 private:
  using Floats = std::vector<float>;

  Engine(shardkit::ProcessGroup group, Config config,
         shardkit::DTensorDict weights, shardkit::AttentionSplit::Heads heads)
      : group_(std::move(group)),
        config_(std::move(config)),
        weights_(std::move(weights)),
        heads_(heads),
        past_(config_.layers) {}

  const float* DataOf(const std::string& weight) const;
  Floats Multiply(const std::string& weight, const Floats& x) const;
  Floats Normalize(const std::string& weight, Floats x) const;
  Floats Attend(Floats qkv, std::vector<Floats>& past) const;
  // Adds the sum of every rank's `part` to `x`.
  absl::Status AddSum(Floats part, Floats& x) const;

  shardkit::ProcessGroup group_;
  Config config_;
  shardkit::DTensorDict weights_;
  shardkit::AttentionSplit::Heads heads_;
  // By layer and then by position, this rank's rotated q, k and v.
  std::vector<std::vector<Floats>> past_;
};

}  // namespace llama

#endif  // SHARDKIT_EXAMPLES_LLAMA_ENGINE_H_
