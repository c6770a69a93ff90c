#ifndef SHARDKIT_SHARD_CHECKPOINT_WRITE_FILE_COPIER_H_
#define SHARDKIT_SHARD_CHECKPOINT_WRITE_FILE_COPIER_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "shardkit/shard/checkpoint/format/safetensors/file_writer.h"
#include "shardkit/shard/checkpoint/format/shardkit/manifest.h"
#include "shardkit/shard/checkpoint/view/tensor_reader.h"
#include "shardkit/shard/checkpoint/view/view.h"

namespace shardkit::internal {

// Writes safetensors files whose data comes from another checkpoint.
//
// Files that hold columns of one tensor all need every block of the input. So
// many files are written side by side, in a single pass over the input.
class FileCopier {
 public:
  // `progress` may be empty. It is told each count of bytes that is written.
  FileCopier(const CheckpointView& input, std::function<void(int64_t)> progress)
      : reader_(TensorReader::Of(input)), progress_(std::move(progress)) {}

  // Writes the file now or later, at the latest in Flush, and then sets
  // `written`. Boxes of one tensor in different files must not overlap, and
  // `hash_first` must be equal in all.
  absl::Status Queue(std::string path, FilePlan plan, Manifest::File& written);
  absl::Status Flush();

  // Queue and Flush, for one file.
  absl::StatusOr<Manifest::File> Write(std::string path, FilePlan plan);

 private:
  struct QueuedFile {
    std::string path;
    FilePlan plan;
    Manifest::File* written;
  };

  std::unique_ptr<TensorReader> reader_;
  std::function<void(int64_t)> progress_;
  std::vector<QueuedFile> queue_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_WRITE_FILE_COPIER_H_
