#ifndef SHARDKIT_SHARD_CHECKPOINT_FORMAT_SAFETENSORS_FILE_WRITER_H_
#define SHARDKIT_SHARD_CHECKPOINT_FORMAT_SAFETENSORS_FILE_WRITER_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "shardkit/shard/checkpoint/format/checksum.h"
#include "shardkit/shard/checkpoint/format/safetensors/header.h"
#include "shardkit/shard/checkpoint/format/shardkit/manifest.h"
#include "shardkit/shard/checkpoint/io/atomic_file.h"
#include "shardkit/tensor/box.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit::internal {

// What one safetensors file is to hold.
struct FilePlan {
  struct Shard {
    DType dtype = DType::kF32;
    Box box;
  };

  std::map<std::string, Shard> shards;  // By the tensor's name.
  std::map<std::string, std::string> metadata;
  // If not 0, this is a rank's file, with offsets and checksums.
  int64_t block_bytes = 0;
  AtomicFile::Mode mode = AtomicFile::Mode::kReplace;
  // For a rank's file where the header, which has the checksums, cannot be
  // written again after the data. The data must then be given twice.
  bool hash_first = false;
};

// Writes one file, shard after shard, with a fixed amount of memory for data.
// As with AtomicFile, destroying it before Commit leaves nothing behind.
class FileWriter {
 public:
  static constexpr int64_t kMaxBufferBytes = 1 << 20;

  // Small and strided data is gathered in a buffer of at most `buffer_bytes`.
  static absl::StatusOr<FileWriter> Create(
      const std::string& path, const FilePlan& plan,
      int64_t buffer_bytes = kMaxBufferBytes);

  // The shards, in the order in which their data must come.
  const std::vector<SafetensorsEntry>& entries() const {
    return header_.tensors;
  }

  // Takes the next elements of the current shard, in row-major order.
  absl::Status Append(const ConstTensorView& view);
  void EndShard() { checksums_.EndShard(); }

  // With `hash_first`, comes between the two passes, and creates the file.
  absl::Status EndHashing();

  // After the last shard. Returns what a manifest says of the file.
  absl::StatusOr<Manifest::File> Commit();

 private:
  FileWriter(std::string path, const FilePlan& plan, SafetensorsHeader header,
             int64_t buffer_bytes);

  absl::Status Open();
  void Sum(const char* data, int64_t count);
  absl::Status Flush();

  std::string path_;
  AtomicFile::Mode mode_;
  bool hash_first_;
  std::optional<AtomicFile> file_;  // None during a first pass.
  SafetensorsHeader header_;
  int64_t block_bytes_;
  BlockChecksums checksums_;
  int64_t buffer_bytes_;
  std::unique_ptr<char[]> buffer_;
  int64_t used_ = 0;
};

// Takes the next elements of a shard, in row-major order.
using Sink = absl::FunctionRef<absl::Status(const ConstTensorView&)>;

// Passes all of one box of a tensor to the sink.
using ShardSource =
    absl::FunctionRef<absl::Status(const std::string& name, const Box&, Sink)>;

// Gives `writer` all the shards of `plan`, once.
absl::Status AppendShards(FileWriter& writer, const FilePlan& plan,
                          ShardSource source);

// Writes a whole file in that way. `plan` must not have `hash_first`.
absl::StatusOr<Manifest::File> WriteFile(const std::string& path,
                                         const FilePlan& plan,
                                         ShardSource source);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_FORMAT_SAFETENSORS_FILE_WRITER_H_
