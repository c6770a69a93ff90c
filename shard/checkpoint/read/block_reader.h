#ifndef SHARDKIT_SHARD_CHECKPOINT_READ_BLOCK_READER_H_
#define SHARDKIT_SHARD_CHECKPOINT_READ_BLOCK_READER_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "shardkit/shard/checkpoint/catalog/catalog.h"
#include "shardkit/shard/checkpoint/io/file.h"

namespace shardkit::internal {

// The disk reads whole pages, so skipping less would save nothing.
inline constexpr int64_t kSkipBytes = 4096;

// Reads ranges of bytes of a checkpoint's shards, and verifies any checksums.
// It keeps a few files open, and is for one thread. Errors give only the cause.
class BlockReader {
 public:
  static constexpr size_t kMaxOpenFiles = 64;

  explicit BlockReader(const Catalog& catalog) : catalog_(catalog) {}

  // The same shard, with the position and the strides of its elements. Most
  // have those already; one in an archive does once that has been parsed and
  // found to agree. The result is valid until the next call.
  absl::StatusOr<const StoredShard*> Locate(const StoredShard& shard,
                                            DType dtype);

  // Reads a located shard's bytes [begin, end). If the checkpoint has
  // checksums, they must be whole blocks.
  absl::Status Read(const StoredShard& shard, int64_t begin, int64_t end,
                    std::byte* out);

  // Keeps a copy of the block that starts at the shard's byte `begin`, so that
  // the next Read of this shard need not fetch it again. Does nothing if too
  // much is kept already.
  void Keep(const StoredShard& shard, int64_t begin, const std::byte* block);
  void ForgetAll();

  // Of tensors' data, from the files, so far.
  int64_t bytes_read() const { return bytes_read_; }

 private:
  struct KeptBlock {
    int64_t begin;
    std::vector<std::byte> bytes;
  };

  absl::Status ReadAndVerify(const StoredShard& shard, int64_t begin,
                             int64_t end, std::byte* out);
  absl::StatusOr<const InputFile*> File(size_t number);

  const Catalog& catalog_;
  std::map<size_t, InputFile> open_;
  std::map<const StoredShard*, KeptBlock> kept_;
  std::map<const StoredShard*, StoredShard> located_;
  int64_t bytes_read_ = 0;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_READ_BLOCK_READER_H_
