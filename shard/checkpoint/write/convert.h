#ifndef SHARDKIT_SHARD_CHECKPOINT_WRITE_CONVERT_H_
#define SHARDKIT_SHARD_CHECKPOINT_WRITE_CONVERT_H_

// Rewrites a checkpoint in one process, a few MiB at a time. The output appears
// atomically, so it may even replace the input.

#include <cstdint>
#include <functional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "shardkit/shard/checkpoint/read/catalog.h"
#include "shardkit/shard/spec/layout.h"

namespace shardkit::internal {

struct ConvertOptions {
  // Otherwise an existing checkpoint is AlreadyExists.
  bool replace = false;
  // Told the bytes of each slab once it is written.
  std::function<void(int64_t)> progress = [](int64_t) {};
};

absl::Status ConvertToFile(const Catalog& input, const std::string& path,
                           const ConvertOptions& options = {});

// A Hugging Face directory, with an index if it takes several files. Only a
// file with a single tensor can exceed the size.
absl::Status ConvertToModel(const Catalog& input, const std::string& path,
                            int64_t max_file_bytes,
                            const ConvertOptions& options = {});

// Gives a tensor's layout over the ranks from 0 to `ranks` - 1.
using LayoutRule = absl::FunctionRef<absl::StatusOr<Layout>(
    const std::string& name, const Shape& shape)>;

// What SaveCheckpoint would write.
absl::Status ConvertToRanks(const Catalog& input, const std::string& path,
                            int ranks, LayoutRule rule,
                            const ConvertOptions& options = {});

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_WRITE_CONVERT_H_
