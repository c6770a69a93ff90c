#include "shardkit/shard/checkpoint/io/atomic_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <string>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/checkpoint/io/file.h"

namespace shardkit::internal {
namespace {

constexpr char kTemporarySuffix[] = ".tmp";

absl::Status PathIsTaken() {
  return absl::AlreadyExistsError("it already exists");
}

// How the names of the temporary files for `name` start. It has a hash of the
// name (FNV-1a), since the name itself may leave no room for more.
std::string TemporaryPrefix(const std::string& name) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char c : name) {
    hash = (hash ^ static_cast<uint8_t>(c)) * 0x100000001b3;
  }
  return absl::StrCat("shardkit-", absl::Hex(hash, absl::kZeroPad16), "-");
}

// Whether another open file holds a conflicting lock. If not, `file` now has
// the lock, unless the file system has none.
bool IsLockedByAnother(const Descriptor& file, int kind) {
  return flock(file.get(), kind | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

// Removes the temporary files of killed writers. A live writer holds a lock on
// its own.
absl::Status RemoveAbandoned(const std::string& directory,
                             const std::string& prefix) {
  SHARDKIT_ASSIGN_OR_RETURN(const auto names, ListDirectory(directory));
  for (const std::string& name : names) {
    if (!absl::StartsWith(name, prefix) ||
        !absl::EndsWith(name, kTemporarySuffix)) {
      continue;
    }
    const std::string path = absl::StrCat(directory, "/", name);
    const Descriptor file(
        open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
    // One that cannot be opened or removed is another user's.
    if (file.valid() && !IsLockedByAnother(file, LOCK_SH)) unlink(path.c_str());
  }
  return absl::OkStatus();
}

// False if listing the directory would cost more than writing the file. Writing
// many small files to one directory would otherwise take quadratic time.
bool IsWorthListing(const Descriptor& directory, int64_t file_bytes) {
  constexpr int64_t kAlwaysListedBytes = 64 << 10;
  struct stat info = {};
  return fstat(directory.get(), &info) != 0 ||
         info.st_size - kAlwaysListedBytes <= file_bytes;
}

}  // namespace

// The time tells apart processes of equal id that share a file system.
std::string UniqueName() {
  static std::atomic<uint64_t> count{0};
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return absl::StrCat(getpid(), "-", absl::Hex(now.count()), "-", count++);
}

int RenameUnlessTaken(int directory, const char* from, const char* to) {
  if (renameat2(directory, from, directory, to, RENAME_NOREPLACE) == 0)
    return 0;
  if (errno != EINVAL && errno != ENOSYS && errno != EOPNOTSUPP) return -1;
  // NFS lacks that flag, but a new hard link never replaces a file either.
  if (linkat(directory, from, directory, to, 0) == 0) {
    unlinkat(directory, from, 0);
    return 0;
  }
  if (errno != EPERM && errno != ENOSYS && errno != EOPNOTSUPP) return -1;
  // With no hard links either, the most we can do is look just before.
  struct stat info = {};
  if (fstatat(directory, to, &info, AT_SYMLINK_NOFOLLOW) != 0) {
    return renameat(directory, from, directory, to);
  }
  errno = EEXIST;
  return -1;
}

absl::StatusOr<AtomicFile> AtomicFile::Create(const std::string& path,
                                              Mode mode,
                                              int64_t expected_bytes) {
  SHARDKIT_RETURN_IF_ERROR(CheckPath(path));
  struct stat old = {};
  const bool replaces = mode == Mode::kReplace && stat(path.c_str(), &old) == 0;
  if (replaces) SHARDKIT_RETURN_IF_ERROR(CheckRegular(old));

  const size_t name_start = path.rfind('/') + 1;  // 0 if there is no slash.
  const std::string directory = path.substr(0, name_start) + ".";
  AtomicFile file;
  file.mode_ = mode;
  file.name_ = path.substr(name_start);
  file.directory_ =
      Descriptor(open(directory.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!file.directory_.valid()) return LastError("cannot open its directory");

  const std::string prefix = TemporaryPrefix(file.name_);
  if (mode != Mode::kHidden &&
      IsWorthListing(file.directory_, expected_bytes)) {
    SHARDKIT_RETURN_IF_ERROR(RemoveAbandoned(directory, prefix));
  }
  if (mode == Mode::kCreate && lstat(path.c_str(), &old) == 0) {
    return PathIsTaken();
  }
  const mode_t permissions = replaces ? old.st_mode & 0777U : 0666U;
  SHARDKIT_RETURN_IF_ERROR(file.OpenTemporary(prefix, permissions));
  // Restores what the umask removed, where the file system has permissions.
  if (replaces) fchmod(file.file_.get(), permissions);
  return file;
}

absl::Status AtomicFile::OpenTemporary(const std::string& prefix,
                                       unsigned permissions) {
  while (true) {
    temporary_name_ = absl::StrCat(prefix, UniqueName(), kTemporarySuffix);
    const char* const name = temporary_name_.c_str();
    file_ = Descriptor(openat(directory_.get(), name,
                              O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                              permissions));
    if (!file_.valid())
      return LastError("cannot create a file in its directory");
    if (mode_ == Mode::kHidden) return absl::OkStatus();
    // Until it is locked, another writer of this path may take the file for an
    // abandoned one and remove it. Then we make another.
    struct stat info = {};
    if (!IsLockedByAnother(file_, LOCK_EX) &&
        (fstat(file_.get(), &info) != 0 || info.st_nlink > 0)) {
      return absl::OkStatus();
    }
    unlinkat(directory_.get(), name, 0);
    file_.Reset();
  }
}

AtomicFile::~AtomicFile() {
  if (file_.valid()) unlinkat(directory_.get(), temporary_name_.c_str(), 0);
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
  const int directory = directory_.get();
  const char* const from = temporary_name_.c_str();
  if ((mode_ == Mode::kCreate
           ? RenameUnlessTaken(directory, from, name_.c_str())
           : renameat(directory, from, directory, name_.c_str())) != 0) {
    if (mode_ == Mode::kCreate && errno == EEXIST) return PathIsTaken();
    return LastError("cannot move it into place");
  }
  file_.Reset();
  // Some file systems have no way to sync a directory.
  if (fsync(directory) == 0 || errno == EINVAL) return absl::OkStatus();
  return LastError(mode_ == Mode::kHidden
                       ? "cannot sync its directory"
                       : "it is in place, but its directory cannot be synced");
}

}  // namespace shardkit::internal
