#ifndef SHARDKIT_SHARD_CHECKPOINT_WRITE_MODEL_PLAN_H_
#define SHARDKIT_SHARD_CHECKPOINT_WRITE_MODEL_PLAN_H_

#include <cstdint>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "shardkit/shard/checkpoint/format/safetensors/file_writer.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit::internal {

// The files of a Hugging Face directory: whole tensors, in the order of their
// names.
struct ModelPlan {
  // A tensor that is larger than `max_file_bytes` gets a file of its own.
  static absl::StatusOr<ModelPlan> Create(
      const std::map<std::string, TensorType>& tensors,
      const std::map<std::string, std::string>& metadata,
      int64_t max_file_bytes);

  std::map<std::string, FilePlan> files;  // By name. There is at least one.
  std::string index;                      // Its JSON, if there are several.
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_WRITE_MODEL_PLAN_H_
