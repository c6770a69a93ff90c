#include "shardkit/shard/checkpoint/format/checksum.h"

#include "absl/strings/str_cat.h"
#include "shardkit/shard/checkpoint/format/checksum_avx2.h"

// Compiled in, so a program can link any other version of xxHash.
#define XXH_INLINE_ALL
#include "shardkit/base/trace/trace.h"
#include "xxhash.h"

static_assert(XXH_VERSION_NUMBER >= 800, "XXH3 is stable from xxHash 0.8.0");

namespace shardkit::internal {
namespace {

uint64_t Xxh3(absl::string_view bytes) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2"))
    return Xxh3WithAvx2(bytes.data(), bytes.size());
#endif
  return XXH3_64bits(bytes.data(), bytes.size());
}

}  // namespace

std::string Checksum(absl::string_view bytes) {
  const TraceSpan span("checksum", static_cast<int64_t>(bytes.size()));
  return absl::StrCat(absl::Hex(Xxh3(bytes), absl::kZeroPad16));
}

void BlockChecksums::Append(absl::string_view bytes) {
  while (!bytes.empty()) {
    const absl::string_view part =
        bytes.substr(0, block_bytes_ - partial_.size());
    bytes.remove_prefix(part.size());
    if (part.size() == block_bytes_) {
      digits_ += Checksum(part);
    } else {
      partial_.append(part.data(), part.size());
      if (partial_.size() == block_bytes_) EndShard();
    }
  }
}

void BlockChecksums::EndShard() {
  if (!partial_.empty()) digits_ += Checksum(partial_);
  partial_.clear();
}

}  // namespace shardkit::internal
