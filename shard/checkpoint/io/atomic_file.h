#ifndef SHARDKIT_SHARD_CHECKPOINT_IO_ATOMIC_FILE_H_
#define SHARDKIT_SHARD_CHECKPOINT_IO_ATOMIC_FILE_H_

#include <cstdint>
#include <limits>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "shardkit/base/descriptor.h"

// Errors here give the cause, and leave it to the caller to name the file.

namespace shardkit::internal {

// A name that no other call returns, in any process on any host.
std::string UniqueName();

// Writes a temporary file, which Commit renames to its path. Until then the
// path is untouched, and destroying this object removes the temporary file. If
// the process is killed instead, the next writer of that path removes it.
//
// Where the file system has no rename, a new file is written at its path. A
// marker lies beside it until Commit, with the file's full size in its name and
// the file's first bytes in it. By those the next writer knows a file that a
// killed one left cut short, and removes it.
class AtomicFile {
 public:
  enum class Mode : uint8_t {
    // Replaces any file at the path, and takes its permissions.
    kReplace,
    // Returns AlreadyExists if the path is taken, at the start or at Commit.
    kCreate,
    // For a new file among those that a Destination commits together. It is
    // written at its path, with no marker.
    kPart,
  };

  static constexpr int64_t kUnknownSize = std::numeric_limits<int64_t>::max();

  // `bytes` is the size that the file will have.
  //
  // Returns InvalidArgument if a directory, pipe or device is to be replaced,
  // and FailedPrecondition if a file is and the file system has no rename.
  static absl::StatusOr<AtomicFile> Create(const std::string& path, Mode mode,
                                           int64_t bytes = kUnknownSize);

  AtomicFile(AtomicFile&&) = default;
  AtomicFile& operator=(AtomicFile&&) = delete;
  ~AtomicFile();

  // Not buffered. Append also sends the data on its way to the disk, so that
  // Commit has little left to wait for.
  absl::Status Append(const void* data, int64_t count);
  // Not every file system allows this; see ProbeOverwriting.
  absl::Status Overwrite(int64_t offset, const void* data, int64_t count);

  int64_t size() const { return size_; }

  // Syncs the file, puts it in place and syncs its directory.
  absl::Status Commit();

 private:
  AtomicFile() = default;

  absl::Status Open(const std::string& name, unsigned permissions);
  absl::Status OpenLocked(const std::string& prefix, int64_t bytes,
                          unsigned permissions);
  absl::StatusOr<bool> RenameToTemporary(const std::string& prefix,
                                         bool replaces);
  absl::Status PutInPlace();
  bool LostMarker() const;

  Mode mode_ = Mode::kReplace;
  Descriptor directory_;  // Open until the file is committed.
  std::string name_;
  Descriptor file_;
  std::string open_name_;  // The name that `file_` has now, if it has one.
  Descriptor marker_;
  std::string marker_name_;
  int64_t size_ = 0;
  int64_t written_back_ = 0;
};

// Create, Append and Commit.
absl::Status WriteWholeFile(const std::string& path, AtomicFile::Mode mode,
                            absl::string_view contents);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_IO_ATOMIC_FILE_H_
