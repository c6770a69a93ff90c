#ifndef SHARDKIT_EXAMPLES_LLAMA_WEIGHTS_H_
#define SHARDKIT_EXAMPLES_LLAMA_WEIGHTS_H_

// All that the engine needs to load and save a model. Both calls are
// collective. mapping.json pads the vocabulary, gives a tied model a head, puts
// the two halves of each rotary pair side by side, and fuses the projections.

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/shard/device_mesh.h"
#include "shardkit/shard/dtensor.h"
#include "shardkit/shard/mapping.h"
#include "shardkit/shard/spec/attention_split.h"

namespace llama {

// This rank's part of each weight, in F32.
absl::StatusOr<shardkit::DTensorDict> LoadWeights(
    const shardkit::ProcessGroup& group, const std::string& model,
    const shardkit::Mapping& mapping, const shardkit::DeviceMesh& mesh,
    const shardkit::AttentionSplit& attention);

// Writes a Hugging Face directory with the names, shapes and dtypes of `model`.
absl::Status SaveWeights(const shardkit::ProcessGroup& group,
                         const std::string& path,
                         const shardkit::DTensorDict& weights,
                         const shardkit::Mapping& mapping,
                         const std::string& model, int64_t max_file_bytes);

}  // namespace llama

#endif  // SHARDKIT_EXAMPLES_LLAMA_WEIGHTS_H_
