#ifndef SHARDKIT_SHARD_CHECKPOINT_FORMAT_HUGGING_FACE_MODEL_INDEX_H_
#define SHARDKIT_SHARD_CHECKPOINT_FORMAT_HUGGING_FACE_MODEL_INDEX_H_

#include <cstdint>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

// Hugging Face's model.safetensors.index.json, which spreads whole tensors over
// several files. Malformed JSON is DataLoss.
namespace shardkit::internal {

// From a tensor's name to its file, which lies inside the index's directory.
using ModelIndex = std::map<std::string, std::string>;

absl::StatusOr<ModelIndex> ParseModelIndex(absl::string_view json);
std::string SerializeModelIndex(const ModelIndex& index, int64_t total_bytes);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_FORMAT_HUGGING_FACE_MODEL_INDEX_H_
