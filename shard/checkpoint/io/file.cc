#include "shardkit/shard/checkpoint/io/file.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"

namespace shardkit::internal {
namespace {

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

}  // namespace

// The system would stop at a NUL, and so use another file.
absl::Status CheckPath(const std::string& path) {
  if (path.empty()) return Invalid("the path is empty");
  if (path.find('\0') != std::string::npos) {
    return Invalid("the path contains a NUL byte");
  }
  return absl::OkStatus();
}

// The time tells apart processes of equal id that share a file system.
std::string UniqueName() {
  static std::atomic<uint64_t> count{0};
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return absl::StrCat(getpid(), "-", absl::Hex(now.count()), "-", count++);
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

absl::StatusOr<AtomicFile> AtomicFile::Create(const std::string& path) {
  SHARDKIT_RETURN_IF_ERROR(CheckPath(path));
  struct stat old = {};
  const bool replaces = stat(path.c_str(), &old) == 0;
  if (replaces) SHARDKIT_RETURN_IF_ERROR(CheckRegular(old));

  const size_t name_start = path.rfind('/') + 1;  // 0 if there is no slash.
  const std::string directory = path.substr(0, name_start) + ".";
  AtomicFile file;
  file.name_ = path.substr(name_start);
  file.temporary_name_ = absl::StrCat("shardkit-", UniqueName(), ".tmp");
  file.directory_ =
      Descriptor(open(directory.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (file.directory_.get() < 0) return LastError("cannot open its directory");
  const mode_t mode = replaces ? old.st_mode & 0777U : 0666U;
  file.file_ =
      Descriptor(openat(file.directory_.get(), file.temporary_name_.c_str(),
                        O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (file.file_.get() < 0) {
    return LastError("cannot create a file in its directory");
  }
  // Restores what the umask removed, where the file system has permissions.
  if (replaces) fchmod(file.file_.get(), mode);
  return file;
}

AtomicFile::~AtomicFile() {
  if (file_.get() >= 0) unlinkat(directory_.get(), temporary_name_.c_str(), 0);
}

absl::Status AtomicFile::Append(const void* data, int64_t count) {
  constexpr int64_t kWritebackBytes = 8 << 20;
  SHARDKIT_RETURN_IF_ERROR(Overwrite(size_, data, count));
  size_ += count;
  const int64_t ready = size_ / kWritebackBytes * kWritebackBytes;
  if (ready > written_back_) {
    // Only a hint: Commit's sync reports any error.
    sync_file_range(file_.get(), written_back_, ready - written_back_,
                    SYNC_FILE_RANGE_WRITE);
    written_back_ = ready;
  }
  return absl::OkStatus();
}

absl::Status AtomicFile::Overwrite(int64_t offset, const void* data,
                                   int64_t count) {
  for (int64_t done = 0; done < count;) {
    const ssize_t wrote =
        pwrite(file_.get(), static_cast<const char*>(data) + done,
               static_cast<size_t>(count - done), offset + done);
    if (wrote > 0) {
      done += wrote;
    } else if (wrote == 0) {
      return absl::ResourceExhaustedError("cannot write: no byte was accepted");
    } else if (errno != EINTR) {
      return LastError("cannot write");
    }
  }
  return absl::OkStatus();
}

absl::Status AtomicFile::Commit() {
  if (fsync(file_.get()) != 0) return LastError("cannot sync it");
  if (renameat(directory_.get(), temporary_name_.c_str(), directory_.get(),
               name_.c_str()) != 0) {
    return LastError("cannot move it into place");
  }
  file_.Reset();
  // Some file systems have no way to sync a directory.
  if (fsync(directory_.get()) != 0 && errno != EINVAL) {
    return LastError("it is in place, but its directory cannot be synced");
  }
  return absl::OkStatus();
}

}  // namespace shardkit::internal
