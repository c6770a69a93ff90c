#ifndef SHARDKIT_SHARD_CHECKPOINT_FORMAT_SAFETENSORS_FILE_WRITER_H_
#define SHARDKIT_SHARD_CHECKPOINT_FORMAT_SAFETENSORS_FILE_WRITER_H_

#include <cstdint>
#include <map>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "shardkit/shard/checkpoint/format/shardkit/manifest.h"
#include "shardkit/tensor/box.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit::internal {

// What one safetensors file is to hold.
struct FilePlan {
  struct Shard {
    DType dtype = DType::kF32;
    Box box;
  };

  std::map<std::string, Shard> shards;  // By the tensor's name.
  std::map<std::string, std::string> metadata;
  // If not 0, this is a rank's file, with offsets and checksums.
  int64_t block_bytes = 0;
};

// Takes the next elements of a shard, in row-major order.
using Sink = absl::FunctionRef<absl::Status(const ConstTensorView&)>;

// Passes all of one box of a tensor to the sink.
using ShardSource =
    absl::FunctionRef<absl::Status(const std::string& name, const Box&, Sink)>;

// Writes the file as AtomicFile does, with a fixed amount of memory for data.
absl::StatusOr<Manifest::File> WriteFile(const std::string& path,
                                         const FilePlan& plan,
                                         ShardSource source);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_FORMAT_SAFETENSORS_FILE_WRITER_H_
