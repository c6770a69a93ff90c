#ifndef SHARDKIT_SHARD_CHECKPOINT_WRITE_DIRECTORY_SWAP_H_
#define SHARDKIT_SHARD_CHECKPOINT_WRITE_DIRECTORY_SWAP_H_

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "shardkit/shard/checkpoint/io/file.h"

namespace shardkit::internal {

// Replaces some files of a directory with others in one atomic and durable
// step, as seen by any program that lists the directory and opens its files.
//
// New files are written in a hidden subdirectory. For a moment every name that
// changes is a link through one switch, which goes from the old files to the
// new; then the files move to their names. docs/saving.md has the steps.
class DirectorySwap {
 public:
  // Creates the directory if need be, locks it, and tidies up after any save
  // that was killed. Returns FailedPrecondition if another has the lock.
  static absl::StatusOr<std::unique_ptr<DirectorySwap>> Begin(
      const std::string& path);

  // Unless committed, leaves the directory as it was.
  ~DirectorySwap();

  // The directory, ending in a slash.
  const std::string& directory() const { return directory_; }

  // Where to write and sync the new files: relative to the directory, and
  // ending in a slash.
  std::string subdirectory() const { return name_ + "/new/"; }

  // `old_files` disappear and `new_files` appear. No other file is touched: a
  // new name that is in use, and is not among the old, is AlreadyExists.
  absl::Status Commit(const std::set<std::string>& old_files,
                      const std::set<std::string>& new_files);

 private:
  // An entry of the directory that leads through a save's switch.
  struct Link {
    std::string name;
    std::string target;
  };

  DirectorySwap() = default;

  absl::Status Lock();
  absl::Status PrepareSides(const std::set<std::string>& old_files,
                            const std::set<std::string>& new_files);
  absl::Status Switch(const std::set<std::string>& old_files,
                      const std::set<std::string>& new_files);
  void StopOwnerOf(const std::string& save) const;

  // Puts the file that a link leads to, old or new, in the place of the link.
  absl::Status ReplaceLink(const Link& link) const;

  // Replaces this save's links and removes its hidden subdirectory. It
  // allocates only to report an error, so a save that runs out of memory does
  // so before the switch.
  absl::Status Finish();

  // The same for saves that were killed.
  absl::Status FinishEarlierSaves();

  // These take paths relative to the directory.
  absl::Status Sync(const std::string& path) const;
  absl::Status SetLink(const std::string& path, const std::string& target,
                       bool replace = true) const;

  std::string directory_;
  std::string name_;  // Of the hidden subdirectory.
  std::string hidden_path_;
  std::vector<Link> links_;
  Descriptor fd_;
  bool created_ = false;
  bool locked_ = false;
  bool needs_finishing_ = false;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_WRITE_DIRECTORY_SWAP_H_
