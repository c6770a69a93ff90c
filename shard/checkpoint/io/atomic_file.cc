#include "shardkit/shard/checkpoint/io/atomic_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/trace/trace.h"
#include "shardkit/shard/checkpoint/io/file.h"
#include "shardkit/shard/checkpoint/io/file_system.h"

namespace shardkit::internal {
namespace {

// A temporary file is PREFIX-UNIQUE.tmp, and a marker PREFIX-UNIQUE.SIZE.tmp.
constexpr char kTemporarySuffix[] = ".tmp";

// How much of the file's start a marker holds.
constexpr int64_t kMarkerBytes = 512;

absl::Status PathIsTaken() {
  return absl::AlreadyExistsError("it already exists");
}

bool IsTaken(const std::string& path) {
  struct stat info = {};
  return lstat(path.c_str(), &info) == 0;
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

// Whether `path` is the file that `marker` describes, and is cut short. One
// that is whole, or that someone has put there since, must stay.
absl::StatusOr<bool> IsCutShort(const std::string& path,
                                const std::string& marker) {
  const absl::string_view stem = absl::StripSuffix(marker, kTemporarySuffix);
  int64_t full_size = 0;
  if (!absl::SimpleAtoi(stem.substr(stem.rfind('.') + 1), &full_size) ||
      !IsTaken(path)) {
    return false;
  }
  const absl::StatusOr<InputFile> file = InputFile::Open(path);
  if (absl::IsResourceExhausted(file.status())) return file.status();
  if (!file.ok() || file->size() >= full_size) return false;
  if (file->size() == 0) return true;
  SHARDKIT_ASSIGN_OR_RETURN(const InputFile start, InputFile::Open(marker));
  const int64_t count = std::min({file->size(), start.size(), kMarkerBytes});
  SHARDKIT_ASSIGN_OR_RETURN(const auto found, file->ReadString(0, count));
  SHARDKIT_ASSIGN_OR_RETURN(const auto expected, start.ReadString(0, count));
  return count > 0 && found == expected;
}

// Removes what killed writers of one file have left. A live writer holds a lock
// on its temporary file or marker; ours, if any, is named `own`.
absl::Status RemoveAbandoned(const std::string& directory,
                             const std::string& file_name,
                             const std::string& own = "") {
  const std::string prefix = TemporaryPrefix(file_name);
  const std::string target = directory + file_name;
  SHARDKIT_ASSIGN_OR_RETURN(const auto names, ListDirectory(directory + "."));
  for (const std::string& name : names) {
    if (!absl::StartsWith(name, prefix) ||
        !absl::EndsWith(name, kTemporarySuffix) || name == own) {
      continue;
    }
    const std::string path = directory + name;
    const Descriptor file(
        open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
    // One that cannot be opened or removed is another user's.
    if (!file.valid() || IsLockedByAnother(file, LOCK_SH)) continue;
    SHARDKIT_ASSIGN_OR_RETURN(const bool cut_short, IsCutShort(target, path));
    if (cut_short && unlinkat(AT_FDCWD, target.c_str(), 0) != 0) {
      return LastError("cannot remove what an interrupted write left there");
    }
    unlinkat(AT_FDCWD, path.c_str(), 0);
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

// Writes at `offset`, or with none at the end. Some mounts refuse any offset.
absl::Status WriteAll(const Descriptor& file, std::optional<int64_t> offset,
                      const void* data, int64_t count) {
  const TraceSpan span("write", count);
  for (int64_t done = 0; done < count;) {
    const char* const rest = static_cast<const char*>(data) + done;
    const auto size = static_cast<size_t>(count - done);
    const ssize_t wrote = offset
                              ? pwrite(file.get(), rest, size, *offset + done)
                              : write(file.get(), rest, size);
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

}  // namespace

// The time tells apart processes of equal id that share a file system.
std::string UniqueName() {
  static std::atomic<uint64_t> count{0};
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return absl::StrCat(getpid(), "-", absl::Hex(now.count()), "-", count++);
}

absl::StatusOr<AtomicFile> AtomicFile::Create(const std::string& path,
                                              Mode mode, int64_t bytes) {
  SHARDKIT_RETURN_IF_ERROR(CheckPath(path));
  const std::string directory = path.substr(0, path.rfind('/') + 1);
  struct stat old = {};
  const bool replaces = mode == Mode::kReplace && stat(path.c_str(), &old) == 0;
  if (replaces) SHARDKIT_RETURN_IF_ERROR(CheckRegular(old));
  const mode_t permissions = replaces ? old.st_mode & 0777U : 0666U;

  AtomicFile file;
  file.mode_ = mode;
  file.name_ = path.substr(directory.size());
  file.directory_ = Descriptor(
      open((directory + ".").c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!file.directory_.valid()) return LastError("cannot open its directory");
  if (mode == Mode::kPart) {
    SHARDKIT_RETURN_IF_ERROR(file.Open(file.name_, permissions));
    return file;
  }

  const auto is_refused = [&] {
    return mode == Mode::kCreate && IsTaken(path);
  };
  if (IsWorthListing(file.directory_, bytes) || is_refused()) {
    SHARDKIT_RETURN_IF_ERROR(RemoveAbandoned(directory, file.name_));
  }
  if (is_refused()) return PathIsTaken();

  // The first file becomes the temporary one if it can be renamed, and is
  // otherwise the marker.
  const std::string prefix = TemporaryPrefix(file.name_);
  SHARDKIT_RETURN_IF_ERROR(file.OpenLocked(prefix, bytes, permissions));
  SHARDKIT_ASSIGN_OR_RETURN(const bool renamed,
                            file.RenameToTemporary(prefix, replaces));
  if (!renamed) {
    file.marker_ = std::move(file.file_);
    file.marker_name_.swap(file.open_name_);
    if (IsTaken(path)) {
      SHARDKIT_RETURN_IF_ERROR(
          RemoveAbandoned(directory, file.name_, file.marker_name_));
      if (IsTaken(path)) return CannotReplace("the file", "rename");
    }
    if (SyncIfPossible(file.directory_.get()) != 0)
      return LastError("cannot sync its directory");
    SHARDKIT_RETURN_IF_ERROR(file.Open(file.name_, permissions));
  }
  // Restores what the umask removed, where the file system has permissions.
  if (replaces) fchmod(file.file_.get(), permissions);
  return file;
}

absl::Status AtomicFile::Open(const std::string& name, unsigned permissions) {
  std::string copy = name;  // Nothing may throw once the file exists.
  file_ =
      Descriptor(openat(directory_.get(), name.c_str(),
                        O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, permissions));
  if (!file_.valid()) {
    return errno == EEXIST ? PathIsTaken()
                           : LastError("cannot create a file in its directory");
  }
  open_name_.swap(copy);
  return absl::OkStatus();
}

absl::Status AtomicFile::OpenLocked(const std::string& prefix, int64_t bytes,
                                    unsigned permissions) {
  while (true) {
    SHARDKIT_RETURN_IF_ERROR(
        Open(absl::StrCat(prefix, UniqueName(), ".", bytes, kTemporarySuffix),
             permissions));
    // Until it is locked, another writer of this path may take the file for an
    // abandoned one and remove it. Then we make another.
    struct stat info = {};
    if (!IsLockedByAnother(file_, LOCK_EX) &&
        (fstat(file_.get(), &info) != 0 || info.st_nlink > 0)) {
      return absl::OkStatus();
    }
    unlinkat(directory_.get(), open_name_.c_str(), 0);
  }
}

absl::StatusOr<bool> AtomicFile::RenameToTemporary(const std::string& prefix,
                                                   bool replaces) {
  const int directory = directory_.get();
  std::string name = absl::StrCat(prefix, UniqueName(), kTemporarySuffix);
  if (replaces) {  // Some mounts rename only to a name that is free.
    const Descriptor taken(openat(directory, name.c_str(),
                                  O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                                  0600));
  }
  const int result =
      renameat(directory, open_name_.c_str(), directory, name.c_str());
  if (result == 0) {
    open_name_.swap(name);
  } else if (replaces) {
    const int error = errno;
    unlinkat(directory, name.c_str(), 0);
    errno = error;
  }
  return IsSupported(result);
}

// Where locks do not work, another writer may take this one for a killed one.
// The file at the path is then no longer ours.
bool AtomicFile::LostMarker() const {
  return marker_.valid() &&
         faccessat(directory_.get(), marker_name_.c_str(), F_OK, 0) != 0 &&
         errno == ENOENT;
}

AtomicFile::~AtomicFile() {
  if (!directory_.valid() || LostMarker()) return;
  file_.Reset();  // Some mounts will not remove a file that is being written.
  // The marker must outlast the file.
  if (!open_name_.empty() &&
      unlinkat(directory_.get(), open_name_.c_str(), 0) != 0) {
    return;
  }
  marker_.Reset();
  if (!marker_name_.empty())
    unlinkat(directory_.get(), marker_name_.c_str(), 0);
}

absl::Status AtomicFile::Append(const void* data, int64_t count) {
  if (marker_.valid() && size_ == 0 && count > 0) {
    SHARDKIT_RETURN_IF_ERROR(
        WriteAll(marker_, std::nullopt, data, std::min(count, kMarkerBytes)));
    if (SyncIfPossible(marker_.get()) != 0) return LastError("cannot sync it");
  }
  SHARDKIT_RETURN_IF_ERROR(WriteAll(file_, std::nullopt, data, count));
  size_ += count;
  constexpr int64_t kWritebackBytes = 8 << 20;
  const int64_t ready = size_ / kWritebackBytes * kWritebackBytes;
  if (ready > written_back_) {
    const TraceSpan span("start sync", ready - written_back_);
    // Only a hint: Commit's sync reports any error.
    sync_file_range(file_.get(), written_back_, ready - written_back_,
                    SYNC_FILE_RANGE_WRITE);
    written_back_ = ready;
  }
  return absl::OkStatus();
}

absl::Status AtomicFile::Overwrite(int64_t offset, const void* data,
                                   int64_t count) {
  return WriteAll(file_, offset, data, count);
}

absl::Status AtomicFile::PutInPlace() {
  const int directory = directory_.get();
  if (open_name_ != name_) {
    const char* const from = open_name_.c_str();
    if ((mode_ == Mode::kCreate
             ? RenameUnlessTaken(directory, from, name_.c_str())
             : renameat(directory, from, directory, name_.c_str())) == 0) {
      return absl::OkStatus();
    }
    if (mode_ == Mode::kCreate && errno == EEXIST) return PathIsTaken();
    return LastError("cannot move it into place");
  }
  // An object store's mount may upload the file only now.
  if (close(file_.Release()) != 0) return LastError("cannot finish writing it");
  if (LostMarker()) {
    return absl::FailedPreconditionError("another process is writing it too");
  }
  marker_.Reset();
  // A marker that stays is harmless, since the file is whole.
  if (!marker_name_.empty()) unlinkat(directory, marker_name_.c_str(), 0);
  return absl::OkStatus();
}

absl::Status AtomicFile::Commit() {
  if (SyncIfPossible(file_.get()) != 0) return LastError("cannot sync it");
  SHARDKIT_RETURN_IF_ERROR(PutInPlace());
  file_.Reset();
  if (SyncIfPossible(directory_.get()) != 0) {
    if (mode_ == Mode::kPart) return LastError("cannot sync its directory");
    const Descriptor committed = std::move(directory_);
    return LastError("it is in place, but its directory cannot be synced");
  }
  directory_.Reset();
  return absl::OkStatus();
}

absl::Status WriteWholeFile(const std::string& path, AtomicFile::Mode mode,
                            absl::string_view contents) {
  const auto bytes = static_cast<int64_t>(contents.size());
  SHARDKIT_ASSIGN_OR_RETURN(AtomicFile file,
                            AtomicFile::Create(path, mode, bytes));
  SHARDKIT_RETURN_IF_ERROR(file.Append(contents.data(), bytes));
  return file.Commit();
}

}  // namespace shardkit::internal
