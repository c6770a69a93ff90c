#ifndef SHARDKIT_SHARD_CHECKPOINT_READ_SAMPLE_DATA_H_
#define SHARDKIT_SHARD_CHECKPOINT_READ_SAMPLE_DATA_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "shardkit/shard/checkpoint/catalog/catalog.h"

namespace shardkit::internal {

inline constexpr int64_t kMaxSampleBytes = 64 << 10;
inline constexpr int64_t kMaxSampledShards = 1024;

// A checksum of samples of the tensors' data, to tell apart checkpoints whose
// headers are equal. The headers alone decide which bytes are read: all of them
// if they fit in kMaxSampleBytes, and otherwise that many, spread over every
// shard or over kMaxSampledShards of them.
//
// Only for a checkpoint that has no checksums of its own.
absl::StatusOr<std::string> ChecksumOfSamples(
    const Catalog& catalog, absl::Span<const std::string* const> names);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_READ_SAMPLE_DATA_H_
