#ifndef SHARDKIT_SHARD_CHECKPOINT_IO_ATOMIC_FILE_H_
#define SHARDKIT_SHARD_CHECKPOINT_IO_ATOMIC_FILE_H_

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "shardkit/base/descriptor.h"

// Errors here give the cause, and leave it to the caller to name the file.

namespace shardkit::internal {

// A name that no other call returns, in any process on any host.
std::string UniqueName();

// As renameat within one open directory, but fails with EEXIST if `to` exists.
int RenameUnlessTaken(int directory, const char* from, const char* to);

// Writes a temporary file, which Commit renames to its path. Until then the
// path is untouched, and destroying this object removes the temporary file. If
// the process is killed instead, the next writer of that path removes it.
class AtomicFile {
 public:
  enum class Mode : uint8_t {
    // Replaces any file at the path, and takes its permissions.
    kReplace,
    // Returns AlreadyExists if the path is taken, at the start or at Commit.
    kCreate,
    // For a new file in a save's hidden directory, where no reader looks.
    kHidden,
  };

  // `expected_bytes` is roughly the file's size. A small file in a very large
  // directory is not worth the search for what killed writers have left.
  //
  // Returns InvalidArgument if a directory, pipe or device is to be replaced.
  static absl::StatusOr<AtomicFile> Create(const std::string& path, Mode mode,
                                           int64_t expected_bytes = 0);

  AtomicFile(AtomicFile&&) = default;
  AtomicFile& operator=(AtomicFile&&) = delete;
  ~AtomicFile();

  // Not buffered. Append also sends the data on its way to the disk, so that
  // Commit has little left to wait for.
  absl::Status Append(const void* data, int64_t count);
  absl::Status Overwrite(int64_t offset, const void* data, int64_t count);

  int64_t size() const { return size_; }

  // Syncs the file, renames it and syncs its directory.
  absl::Status Commit();

 private:
  AtomicFile() = default;

  absl::Status OpenTemporary(const std::string& prefix, unsigned permissions);

  Mode mode_ = Mode::kReplace;
  Descriptor directory_;
  Descriptor file_;  // Open while the temporary file exists.
  std::string name_;
  std::string temporary_name_;
  int64_t size_ = 0;
  int64_t written_back_ = 0;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_IO_ATOMIC_FILE_H_
