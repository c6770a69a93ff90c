#ifndef SHARDKIT_SHARD_CHECKPOINT_WRITE_DESTINATION_H_
#define SHARDKIT_SHARD_CHECKPOINT_WRITE_DESTINATION_H_

#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "shardkit/shard/checkpoint/format/shardkit/manifest.h"
#include "shardkit/shard/checkpoint/write/directory_swap.h"
#include "shardkit/shard/checkpoint/write/model_plan.h"

namespace shardkit::internal {

// Which checkpoint, if the directory has one, a new one may replace.
enum class Replace : uint8_t { kNothing, kOurs, kAny };

// A directory that a checkpoint is being saved to. Until Commit succeeds it
// keeps the old one, and files that belong to neither are never touched.
class Destination {
 public:
  // For per-rank files, or for a Hugging Face model. Returns:
  //  - AlreadyExists if the directory has a file of a checkpoint that may not
  //    be replaced, or, given a `manifest`, any other safetensors file with one
  //    of its tensors, which PyTorch would mix into it.
  //  - FailedPrecondition if the file system cannot replace it atomically.
  static absl::StatusOr<Destination> Begin(const std::string& path,
                                           Replace replace,
                                           const Manifest& manifest);
  static absl::StatusOr<Destination> Begin(const std::string& path,
                                           Replace replace,
                                           const ModelPlan& model);

  // These and ExpectLateFiles are as for DirectorySwap.
  bool in_place() const { return swap_->in_place(); }
  std::string hidden() const { return swap_->hidden(); }
  std::string subdirectory() const { return swap_->subdirectory(); }

  std::string PathOf(const std::string& name) const {
    return swap_->directory() + subdirectory() + name;
  }

  // What FilePlan::hash_first must be on this file system.
  bool hash_first() const { return hash_first_; }

  void ExpectLateFiles() { swap_->ExpectLateFiles(); }

  // Adds the manifest or any index, and puts the new files in place of the old.
  // Fails as Begin does if a file that may not be replaced has appeared since.
  absl::Status Commit(const Manifest& manifest);
  absl::Status Commit(const ModelPlan& model);

 private:
  Destination(std::unique_ptr<DirectorySwap> swap, Replace replace)
      : swap_(std::move(swap)), replace_(replace) {}

  // `names` has the new files, first the one that is written last.
  static absl::StatusOr<Destination> Begin(const std::string& path,
                                           Replace replace,
                                           std::vector<std::string> names,
                                           const Manifest* manifest);

  // Sets old_files_, with the errors of Begin.
  absl::Status FindOldFiles(const Manifest* manifest);

  absl::Status WriteJson(const std::string& name,
                         const std::string& json) const;

  std::unique_ptr<DirectorySwap> swap_;
  Replace replace_;
  bool hash_first_ = false;
  std::set<std::string> old_files_;
  std::set<std::string> new_files_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_WRITE_DESTINATION_H_
