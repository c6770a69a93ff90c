#ifndef SHARDKIT_SHARD_CHECKPOINT_CONVERT_H_
#define SHARDKIT_SHARD_CHECKPOINT_CONVERT_H_

#include <cstdint>
#include <functional>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "shardkit/shard/checkpoint/checkpoint.h"
#include "shardkit/shard/spec/layout.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit {

struct ConvertOptions {
  // Whether to replace a checkpoint that is already at the path.
  bool replace = false;

  // The largest file of a Hugging Face directory. A tensor that is larger gets
  // a file of its own.
  int64_t max_file_bytes = 5'000'000'000;

  // From 1 to 99,999, to write what SaveCheckpoint would on that many ranks.
  int ranks = 0;

  // With `ranks`, gives each tensor's layout over ranks 0 to `ranks` - 1. With
  // none, dimension 0 is split over them all, and a 0-d tensor is stored whole.
  std::function<absl::StatusOr<Layout>(const std::string& name,
                                       const TensorType& type)>
      layout = nullptr;

  // Called on this thread with the number of bytes copied since its last call.
  std::function<void(int64_t)> progress = nullptr;

  // Whether a directory also gets the small files that lie beside the input's
  // weights: config.json, the tokenizer and so on. None is ever overwritten. If
  // a mapping has changed the dtype, the copy of config.json says so. An input
  // that is one file counts only if it has a config.json beside it.
  bool side_files = false;

  // Called on this thread with each line that a user should see: which of those
  // files were copied, and what the input has that the output lacks.
  std::function<void(const std::string&)> note = nullptr;
};

// Writes the tensors and metadata of `input` to `path`, a few MiB at a time and
// with no process group. Any thread may call it. The output is:
//  - one file, if `path` ends in ".safetensors";
//  - a directory of per-rank files, if `options.ranks` is set;
//  - otherwise a Hugging Face directory, with an index if it has several files.
//
// For a mapping or a cast, pass what Checkpoint::Mapped or Unmapped returns.
// The output of the first records the original names, shapes and dtypes, for
// the second. Plain values and ranks' own state are not written.
//
// The output appears atomically, so it may replace the input, which must then
// be opened again. Files that belong to no checkpoint are left alone. What a
// killed call leaves, the next one for that path removes. Safetensors 0.7
// refuses any file that has a tensor of F8_E4M3FNUZ or F8_E5M2FNUZ.
//
// Besides those of checkpoint.h and of the file system, the errors are:
//  - InvalidArgument for options that are out of range or do not go together,
//    and for a layout that is Partial or has another shape or other ranks.
//  - AlreadyExists if `path` holds a checkpoint and `options.replace` is false,
//    or if the new files would be mistaken for part of another checkpoint.
//    This is checked at the start, and again as the output is put in place.
absl::Status ConvertCheckpoint(const Checkpoint& input, const std::string& path,
                               const ConvertOptions& options = {});

}  // namespace shardkit

#endif  // SHARDKIT_SHARD_CHECKPOINT_CONVERT_H_
