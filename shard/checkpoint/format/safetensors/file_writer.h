#ifndef SHARDKIT_SHARD_CHECKPOINT_FORMAT_SAFETENSORS_FILE_WRITER_H_
#define SHARDKIT_SHARD_CHECKPOINT_FORMAT_SAFETENSORS_FILE_WRITER_H_

#include <cstdint>
#include <map>
#include <memory>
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
};

// Writes one file, shard after shard, with a fixed amount of memory for data.
// As with AtomicFile, nothing is at the path until Commit.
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

  // After the last shard. Returns what a manifest says of the file.
  absl::StatusOr<Manifest::File> Commit();

 private:
  FileWriter(AtomicFile file, SafetensorsHeader header, int64_t block_bytes,
             int64_t buffer_bytes);

  void Sum(const char* data, int64_t count);
  absl::Status Flush();

  AtomicFile file_;
  SafetensorsHeader header_;
  bool has_checksums_;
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

// Runs a FileWriter over all the shards of `plan`.
absl::StatusOr<Manifest::File> WriteFile(const std::string& path,
                                         const FilePlan& plan,
                                         ShardSource source);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_FORMAT_SAFETENSORS_FILE_WRITER_H_
