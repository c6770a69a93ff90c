#ifndef SHARDKIT_SHARD_CHECKPOINT_IO_FILE_H_
#define SHARDKIT_SHARD_CHECKPOINT_IO_FILE_H_

#include <sys/stat.h>

#include <cstdint>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "shardkit/base/descriptor.h"

// Errors here give the cause, and leave it to the caller to name the file.

namespace shardkit::internal {

// Tells a file from one that has replaced it, or from itself before a write.
struct FileStamp {
  uint64_t inode = 0;
  int64_t size = 0;
  int64_t seconds = 0;
  int64_t nanoseconds = 0;

  friend bool operator==(const FileStamp& a, const FileStamp& b) {
    return std::tie(a.inode, a.size, a.seconds, a.nanoseconds) ==
           std::tie(b.inode, b.size, b.seconds, b.nanoseconds);
  }
};

// The error in errno, with `what` before it.
absl::Status LastError(absl::string_view what);

// Returns InvalidArgument for a directory, a pipe, a device or a socket.
absl::Status CheckRegular(const struct stat& info);

// Returns InvalidArgument for a path that is empty or contains a NUL.
absl::Status CheckPath(const std::string& path);

// The names in a directory, sorted, without "." and "..".
absl::StatusOr<std::vector<std::string>> ListDirectory(const std::string& path);

// A regular file, open for reading at any offset from any thread.
class InputFile {
 public:
  // Follows symbolic links. Returns InvalidArgument, without blocking, for a
  // directory, a pipe or a device.
  static absl::StatusOr<InputFile> Open(const std::string& path);

  // As they were when opened.
  int64_t size() const { return stamp_.size; }
  const FileStamp& stamp() const { return stamp_; }

  // Returns DataLoss if the file ends first.
  absl::Status Read(int64_t offset, int64_t count, void* out) const;
  absl::StatusOr<std::string> ReadString(int64_t offset, int64_t count) const;

 private:
  InputFile(Descriptor fd, FileStamp stamp)
      : fd_(std::move(fd)), stamp_(stamp) {}

  Descriptor fd_;
  FileStamp stamp_;
};

// All of a file. Returns DataLoss if it has more than `max_bytes`.
absl::StatusOr<std::string> ReadSmallFile(const std::string& path,
                                          int64_t max_bytes);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_IO_FILE_H_
