#include "shardkit/shard/checkpoint/io/file.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/trace/trace.h"
#include "shardkit/shard/checkpoint/io/damaged.h"

namespace shardkit::internal {

absl::Status LastError(absl::string_view what) {
  return absl::ErrnoToStatus(errno, what);
}

absl::Status CheckRegular(const struct stat& info) {
  if (S_ISREG(info.st_mode)) return absl::OkStatus();
  return Invalid("this is a ",
                 S_ISDIR(info.st_mode)    ? "directory"
                 : S_ISFIFO(info.st_mode) ? "pipe (FIFO)"
                                          : "device or socket",
                 "; expected a regular file");
}

// The system would stop at a NUL, and so use another file.
absl::Status CheckPath(const std::string& path) {
  if (path.empty()) return Invalid("the path is empty");
  if (path.find('\0') != std::string::npos) {
    return Invalid("the path contains a NUL byte");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> ListDirectory(
    const std::string& path) {
  SHARDKIT_RETURN_IF_ERROR(CheckPath(path));
  const std::unique_ptr<DIR, int (*)(DIR*)> directory(opendir(path.c_str()),
                                                      closedir);
  if (directory == nullptr) return LastError("cannot list it");
  std::vector<std::string> names;
  while (true) {
    errno = 0;
    const dirent* entry = readdir(directory.get());
    if (entry == nullptr) break;
    const absl::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  if (errno != 0) return LastError("cannot list it");
  std::sort(names.begin(), names.end());
  return names;
}

absl::StatusOr<InputFile> InputFile::Open(const std::string& path) {
  SHARDKIT_RETURN_IF_ERROR(CheckPath(path));
  // Opening a pipe would otherwise wait for a writer.
  Descriptor fd(
      open(path.c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  if (fd.get() < 0) return LastError("cannot open it");
  struct stat info = {};
  if (fstat(fd.get(), &info) != 0) return LastError("cannot examine it");
  SHARDKIT_RETURN_IF_ERROR(CheckRegular(info));
  return InputFile(std::move(fd), {info.st_ino, info.st_size,
                                   info.st_mtim.tv_sec, info.st_mtim.tv_nsec});
}

absl::Status InputFile::Read(int64_t offset, int64_t count, void* out) const {
  const TraceSpan span("read", count);
  for (int64_t done = 0; done < count;) {
    const ssize_t got = pread(fd_.get(), static_cast<char*>(out) + done,
                              static_cast<size_t>(count - done), offset + done);
    if (got > 0) {
      done += got;
    } else if (got == 0) {
      return absl::DataLossError(
          absl::StrCat("the file is truncated: byte ", offset + done,
                       " is missing, though it had ", size(), " when opened"));
    } else if (errno != EINTR) {
      return LastError("cannot read");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> InputFile::ReadString(int64_t offset,
                                                  int64_t count) const {
  std::string bytes(count, '\0');
  SHARDKIT_RETURN_IF_ERROR(Read(offset, count, bytes.data()));
  return bytes;
}

absl::StatusOr<std::string> ReadSmallFile(const std::string& path,
                                          int64_t max_bytes) {
  SHARDKIT_ASSIGN_OR_RETURN(const InputFile file, InputFile::Open(path));
  if (file.size() > max_bytes) {
    return Damaged("it has ", file.size(), " bytes, over the limit of ",
                   max_bytes);
  }
  return file.ReadString(0, file.size());
}

}  // namespace shardkit::internal
