#ifndef SHARDKIT_SHARD_CHECKPOINT_FORMAT_CHECKSUM_H_
#define SHARDKIT_SHARD_CHECKPOINT_FORMAT_CHECKSUM_H_

#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"

namespace shardkit::internal {

inline constexpr size_t kChecksumDigits = 16;

// XXH3-64 with no seed, in lower-case hexadecimal. It guards against accidents,
// not against an adversary.
std::string Checksum(absl::string_view bytes);

inline int64_t CountBlocks(int64_t bytes, int64_t block_bytes) {
  return bytes / block_bytes + (bytes % block_bytes != 0 ? 1 : 0);
}

// Lists the checksums of the blocks of consecutive shards.
class BlockChecksums {
 public:
  explicit BlockChecksums(int64_t block_bytes) : block_bytes_(block_bytes) {}

  void Append(absl::string_view bytes);
  // Ends the shard's last block, however short.
  void EndShard();

  const std::string& digits() const { return digits_; }

 private:
  size_t block_bytes_;
  std::string partial_;
  std::string digits_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_FORMAT_CHECKSUM_H_
