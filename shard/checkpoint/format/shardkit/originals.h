#ifndef SHARDKIT_SHARD_CHECKPOINT_FORMAT_SHARDKIT_ORIGINALS_H_
#define SHARDKIT_SHARD_CHECKPOINT_FORMAT_SHARDKIT_ORIGINALS_H_

#include <cstdint>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit::internal {

// The key of its JSON in the metadata of a checkpoint's first file.
inline constexpr char kOriginalsKey[] = "SHARDKIT_ORIGINALS";

// What a checkpoint that was written through a mapping records, so that the
// mapping can run backwards.
struct Originals {
  std::map<std::string, TensorType> tensors;  // The mapping's sources.
  std::map<std::string, int64_t> numbers;     // Its named numbers.
};

// Returns DataLoss for malformed text, and ignores unknown fields.
absl::StatusOr<Originals> ParseOriginals(absl::string_view json);
std::string SerializeOriginals(const Originals& originals);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_FORMAT_SHARDKIT_ORIGINALS_H_
