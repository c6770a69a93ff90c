#ifndef SHARDKIT_SHARD_CHECKPOINT_FORMAT_PYTORCH_SHARDING_INFO_H_
#define SHARDKIT_SHARD_CHECKPOINT_FORMAT_PYTORCH_SHARDING_INFO_H_

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "shardkit/tensor/shape.h"

// PyTorch's per-rank safetensors files: JSON in each file's metadata says where
// its shards lie in their tensors. Malformed JSON is DataLoss.
namespace shardkit::internal {

// Keys in the metadata of a rank's file.
inline constexpr char kShardingInfoKey[] = "DCP_SHARDING_INFO";
inline constexpr char kDcpVersionKey[] = "DCP_VERSION";

// From a tensor's name to where the file's shard of it starts.
using ShardingInfo = std::map<std::string, Dims>;

absl::StatusOr<ShardingInfo> ParseShardingInfo(absl::string_view json);
std::string SerializeShardingInfo(const ShardingInfo& info);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_FORMAT_PYTORCH_SHARDING_INFO_H_
