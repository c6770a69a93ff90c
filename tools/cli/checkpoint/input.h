#ifndef SHARDKIT_TOOLS_CLI_CHECKPOINT_INPUT_H_
#define SHARDKIT_TOOLS_CLI_CHECKPOINT_INPUT_H_

// The checkpoint that convert or compare reads, and the options that map it.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "shardkit/shard/checkpoint/checkpoint.h"
#include "shardkit/tools/cli/command.h"

namespace shardkit::cli {

struct MappingOptions {
  bool model_only = false;
  std::optional<std::string> map;
  std::map<std::string, int64_t> numbers;
  bool reverse = false;
  std::optional<std::string> like;
  std::optional<DType> dtype;
};

// ParseOptions, for those of `mapping` and for a command's own `options`.
absl::StatusOr<std::vector<std::string>> ParseWithMappingOptions(
    absl::Span<const std::string> args, std::vector<Option> options,
    MappingOptions& mapping);

struct Input {
  Checkpoint checkpoint;
  std::vector<std::string>
      dropped;  // Stored tensors that a mapping leaves out.
};

// Opens and maps a checkpoint, and prints its warnings on standard error.
absl::StatusOr<Input> OpenInput(const Command& command, const std::string& path,
                                const MappingOptions& options = {});

}  // namespace shardkit::cli

#endif  // SHARDKIT_TOOLS_CLI_CHECKPOINT_INPUT_H_
