#include "shardkit/shard/checkpoint/read/sample_data.h"

#include <algorithm>
#include <cstddef>
#include <tuple>
#include <utility>
#include <vector>

#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/checkpoint/format/checksum.h"
#include "shardkit/shard/checkpoint/read/block_reader.h"

namespace shardkit::internal {
namespace {

// Each sample may cost a seek, so shards get several only while they are few.
constexpr int64_t kUsualSamples = 256;

// Reads up to `share` bytes: all that the shard spans if it can, and otherwise
// the middle of each of `count` equal parts of that. Returns how many.
absl::StatusOr<int64_t> Sample(BlockReader& reader, const StoredShard& stored,
                               DType dtype, int64_t share, int64_t count,
                               std::byte* out) {
  SHARDKIT_ASSIGN_OR_RETURN(const StoredShard* shard,
                            reader.Locate(stored, dtype));
  int64_t span = shard->bytes;
  if (!shard->strides.empty()) {
    int64_t last = 0;
    for (int dim = 0; dim < shard->box.ndim(); ++dim)
      last += (shard->box.sizes[dim] - 1) * shard->strides[dim];
    span = (last + 1) * (BitWidth(dtype) / 8);
  }
  if (share >= span || share < count) count = 1;
  const int64_t part = span / count;
  const int64_t size = std::min(share / count, part);
  for (int64_t k = 0; k < count; ++k) {
    const int64_t begin = k * part + (part - size) / 2;
    SHARDKIT_RETURN_IF_ERROR(
        reader.Read(*shard, begin, begin + size, out + k * size));
  }
  return count * size;
}

}  // namespace

absl::StatusOr<std::string> ChecksumOfSamples(
    const Catalog& catalog, absl::Span<const std::string* const> names) {
  std::vector<std::pair<const StoredShard*, DType>> shards;
  int64_t total_bytes = 0;
  for (const std::string* name : names) {
    const StoredTensor& tensor = catalog.TensorNamed(*name);
    for (const StoredShard& shard : tensor.shards) {
      if (shard.bytes > 0) shards.emplace_back(&shard, tensor.dtype);
      total_bytes += shard.bytes;
    }
  }
  // Views of one storage may start at one place.
  std::stable_sort(shards.begin(), shards.end(),
                   [](const auto& a, const auto& b) {
                     return std::tie(a.first->file, a.first->position) <
                            std::tie(b.first->file, b.first->position);
                   });

  const bool all = total_bytes <= kMaxSampleBytes;
  const auto stored = static_cast<int64_t>(shards.size());
  const int64_t sampled = all ? stored : std::min(stored, kMaxSampledShards);
  BlockReader reader(catalog);
  std::string samples(std::min(total_bytes, kMaxSampleBytes), '\0');
  int64_t used = 0;
  for (int64_t i = 0; i < sampled; ++i) {
    const auto& [shard, dtype] = shards[i * stored / sampled];
    const int64_t share =
        all ? shard->bytes : (kMaxSampleBytes - used) / (sampled - i);
    const absl::StatusOr<int64_t> taken =
        Sample(reader, *shard, dtype, share,
               std::max<int64_t>(kUsualSamples / sampled, 1),
               reinterpret_cast<std::byte*>(samples.data()) + used);
    if (!taken.ok()) {
      return Annotate(taken.status(), "reading ",
                      Quote(catalog.PathOf(shard->file)));
    }
    used += *taken;
  }
  return Checksum(samples);
}

}  // namespace shardkit::internal
