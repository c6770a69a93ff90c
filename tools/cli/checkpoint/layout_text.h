#ifndef SHARDKIT_TOOLS_CLI_CHECKPOINT_LAYOUT_TEXT_H_
#define SHARDKIT_TOOLS_CLI_CHECKPOINT_LAYOUT_TEXT_H_

// The notation that `shardkit help plan` describes.

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "shardkit/shard/spec/mesh_sharding_spec.h"

namespace shardkit::cli {

// Takes "2x4" or "2,4".
absl::StatusOr<Dims> ParseNumbers(absl::string_view text);

absl::StatusOr<MeshShardingSpec> ParseLayout(absl::string_view text,
                                             int max_ranks);

}  // namespace shardkit::cli

#endif  // SHARDKIT_TOOLS_CLI_CHECKPOINT_LAYOUT_TEXT_H_
