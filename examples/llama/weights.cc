#include "shardkit/examples/llama/weights.h"

#include "absl/strings/match.h"
#include "shardkit/shard/checkpoint/load.h"
#include "shardkit/shard/checkpoint/save.h"

namespace llama {

namespace sk = shardkit;

absl::StatusOr<sk::DTensorDict> LoadWeights(
    const sk::ProcessGroup& group, const std::string& model,
    const sk::Mapping& mapping, const sk::DeviceMesh& mesh,
    const sk::AttentionSplit& attention) {
  const auto spec_of = [&](const std::string& name, const sk::TensorType&) {
    if (absl::EndsWith(name, "qkv")) return attention.Fused();
    if (absl::EndsWith(name, "out")) return attention.Output();
    if (absl::EndsWith(name, "down")) return mesh.Spec({sk::Shard(1)});
    if (absl::EndsWith(name, "norm")) return mesh.Spec({sk::Replicate()});
    return mesh.Spec({sk::Shard(0)});  // Gate and up are each split.
  };
  sk::LoadOptions options;
  options.mapping = mapping.WithDType(sk::DType::kF32);
  return sk::LoadDTensors(group, model, spec_of, options);
}

absl::Status SaveWeights(const sk::ProcessGroup& group, const std::string& path,
                         const sk::DTensorDict& weights,
                         const sk::Mapping& mapping, const std::string& model,
                         int64_t max_file_bytes) {
  sk::SaveOptions options;
  options.format = sk::SaveFormat::kHuggingFace;
  options.max_file_bytes = max_file_bytes;
  options.mapping = mapping;
  options.like = options.copy_files_from = model;
  return sk::SaveCheckpoint(group, path, weights, options);
}

}  // namespace llama
