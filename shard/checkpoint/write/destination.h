#ifndef SHARDKIT_SHARD_CHECKPOINT_WRITE_DESTINATION_H_
#define SHARDKIT_SHARD_CHECKPOINT_WRITE_DESTINATION_H_

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "shardkit/shard/checkpoint/format/shardkit/manifest.h"
#include "shardkit/shard/checkpoint/write/directory_swap.h"

namespace shardkit::internal {

// Which checkpoint, if the directory has one, a new one may replace.
enum class Replace : uint8_t { kNothing, kOurs, kAny };

// A directory that a checkpoint is being saved to. Until Commit succeeds it
// keeps the old one, and files that belong to neither are never touched.
class Destination {
 public:
  // Returns AlreadyExists if the directory has a file of a checkpoint that may
  // not be replaced, or, given the new `manifest`, any other safetensors file
  // with one of its tensors, which PyTorch would mix into it.
  static absl::StatusOr<Destination> Begin(const std::string& path,
                                           Replace replace,
                                           const Manifest* manifest);

  // Where the new files go: relative to the path, and ending in a slash.
  std::string subdirectory() const { return swap_->subdirectory(); }
  std::string PathOf(const std::string& name) const {
    return swap_->directory() + subdirectory() + name;
  }

  // Adds a manifest or an index to the new files.
  absl::Status WriteJson(const std::string& name,
                         const std::string& json) const;

  // Puts the new files in place of the old. Fails as Begin does if a file that
  // may not be replaced has appeared since.
  absl::Status Commit(const std::set<std::string>& new_files);
  // For per-rank files. Writes the manifest first.
  absl::Status Commit(const Manifest& manifest);

 private:
  Destination(std::unique_ptr<DirectorySwap> swap, Replace replace)
      : swap_(std::move(swap)), replace_(replace) {}

  // Sets old_files_, with the errors of Begin.
  absl::Status FindOldFiles(const Manifest* manifest);

  std::unique_ptr<DirectorySwap> swap_;
  Replace replace_;
  std::set<std::string> old_files_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_WRITE_DESTINATION_H_
