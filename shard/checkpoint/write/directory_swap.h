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

// The FailedPrecondition of a save that finds its directory in use.
absl::Status AnotherSaveIsUnderWay();

// Replaces some files of a directory with others in one atomic and durable
// step, as seen by any program that lists the directory and opens its files.
//
// New files are written in a hidden subdirectory. For a moment every name that
// changes is a link through one switch, which goes from the old files to the
// new; then the files move to their names. docs/saving.md has the steps.
//
// That needs symbolic links and rename. Without them, files can only be added:
// they are written in place, and the last one commits (see unfinished_save.h).
class DirectorySwap {
 public:
  // Creates the directory if need be, locks it, tidies up after any save that
  // was killed, and finds out whether files must be written in place. Returns
  // FailedPrecondition if another has the lock.
  static absl::StatusOr<std::unique_ptr<DirectorySwap>> Begin(
      const std::string& path);

  // Unless committed, leaves the directory as it was.
  ~DirectorySwap();

  // The directory, ending in a slash.
  const std::string& directory() const { return directory_; }

  // These two are relative to the directory. The hidden subdirectory ends in a
  // slash, as does the place to write and sync the new files, unless empty.
  std::string hidden() const { return name_ + "/"; }
  std::string subdirectory() const { return in_place() ? "" : name_ + "/new/"; }

  bool in_place() const { return lacking_ != nullptr; }

  // Returns FailedPrecondition unless this file system can replace the files.
  absl::Status CheckReplaceable(const std::set<std::string>& old_files) const;

  // Whether a new file's header can be written again after its data.
  absl::StatusOr<bool> CanOverwrite() const;

  // Must come before any file is written in place. None of `names` exists yet,
  // and the first will be written last.
  absl::Status ListInPlace(std::vector<std::string> names);

  // Keeps that list if the save is not committed, so that the next save removes
  // any file that appears after this one has ended.
  void ExpectLateFiles() { keeps_list_ = !uncommitted_.empty(); }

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
  absl::Status Probe();
  absl::Status PrepareSides(const std::set<std::string>& old_files,
                            const std::set<std::string>& new_files);
  absl::Status Switch(const std::set<std::string>& old_files,
                      const std::set<std::string>& new_files);
  void StopOwnerOf(const std::string& save) const;
  bool WasStopped() const;
  absl::Status RemoveFiles(const std::vector<std::string>& names) const;

  // Puts the file that a link leads to, old or new, in the place of the link.
  absl::Status ReplaceLink(const Link& link) const;

  // Replaces this save's links, or removes what it has written in place and not
  // committed, and then its hidden subdirectory. It allocates only to report an
  // error, so a save that runs out of memory does so before it commits.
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
  std::string link_name_;  // Under which each symbolic link is first made.
  std::vector<Link> links_;
  std::vector<std::string> uncommitted_;  // Files that are written in place.
  const char* lacking_ = nullptr;         // Why they are.
  Descriptor fd_;
  bool created_ = false;
  bool locked_ = false;
  bool needs_finishing_ = false;
  bool keeps_list_ = false;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_WRITE_DIRECTORY_SWAP_H_
