#include "shardkit/shard/checkpoint/read/sample_data.h"

#include <algorithm>
#include <cstddef>
#include <tuple>
#include <vector>

#include "shardkit/base/annotate.h"
#include "shardkit/shard/checkpoint/format/checksum.h"
#include "shardkit/shard/checkpoint/io/quoting.h"
#include "shardkit/shard/checkpoint/read/block_reader.h"

namespace shardkit::internal {
namespace {

// Each sample may cost a seek, so shards get several only while they are few.
constexpr int64_t kUsualSamples = 256;

}  // namespace

absl::StatusOr<std::string> ChecksumOfSamples(
    const Catalog& catalog, absl::Span<const std::string* const> names) {
  std::vector<const StoredShard*> shards;
  int64_t total_bytes = 0;
  for (const std::string* name : names) {
    for (const StoredShard& shard : catalog.tensors.at(*name).shards) {
      if (shard.bytes > 0) shards.push_back(&shard);
      total_bytes += shard.bytes;
    }
  }
  std::sort(shards.begin(), shards.end(),
            [](const StoredShard* a, const StoredShard* b) {
              return std::tie(a->file, a->position) <
                     std::tie(b->file, b->position);
            });

  const bool all = total_bytes <= kMaxSampleBytes;
  const auto stored = static_cast<int64_t>(shards.size());
  const int64_t sampled = all ? stored : std::min(stored, kMaxSampledShards);
  BlockReader reader(catalog);
  std::string samples(std::min(total_bytes, kMaxSampleBytes), '\0');
  int64_t used = 0;
  for (int64_t i = 0; i < sampled; ++i) {
    const StoredShard& shard = *shards[i * stored / sampled];
    const int64_t share =
        all ? shard.bytes : (kMaxSampleBytes - used) / (sampled - i);
    // One sample from the middle of each of `count` equal parts of the shard.
    const int64_t count = share >= shard.bytes
                              ? 1
                              : std::max<int64_t>(kUsualSamples / sampled, 1);
    const int64_t part = shard.bytes / count;
    const int64_t size = std::min(share / count, part);
    for (int64_t k = 0; k < count; ++k, used += size) {
      const int64_t begin = k * part + (part - size) / 2;
      const absl::Status status =
          reader.Read(shard, begin, begin + size,
                      reinterpret_cast<std::byte*>(samples.data()) + used);
      if (status.ok()) continue;
      return Annotate(status, "reading ", Quote(catalog.PathOf(shard.file)));
    }
  }
  return Checksum(samples);
}

}  // namespace shardkit::internal
