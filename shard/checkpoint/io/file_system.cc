#include "shardkit/shard/checkpoint/io/file_system.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdio>

#include "absl/strings/str_cat.h"
#include "shardkit/base/descriptor.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/base/trace/trace.h"
#include "shardkit/shard/checkpoint/io/file.h"

namespace shardkit::internal {
namespace {

// Whether a call failed only because the file system does not have it.
bool MeansUnsupported(int error) {
  return error == EINVAL || error == ENOSYS || error == EOPNOTSUPP ||
         error == EPERM;
}

}  // namespace

absl::Status CheckCall(int result, absl::string_view action,
                       const std::string& path) {
  if (result == 0) return absl::OkStatus();
  const int error = errno;
  return absl::ErrnoToStatus(error,
                             absl::StrCat("cannot ", action, " ", Quote(path)));
}

int SyncIfPossible(int fd) {
  const TraceSpan span("sync");
  return fsync(fd) == 0 || MeansUnsupported(errno) ? 0 : -1;
}

absl::Status SyncDirectory(int base, const std::string& path) {
  const Descriptor fd(
      openat(base, path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!fd.valid()) return CheckCall(-1, "open", path);
  return CheckCall(SyncIfPossible(fd.get()), "sync", path);
}

// It creates without looking first, since NFS would remember that the name was
// missing.
absl::StatusOr<bool> MakeDirectories(const std::string& path) {
  int result = mkdirat(AT_FDCWD, path.c_str(), 0777);
  const size_t slash = path.rfind('/', path.find_last_not_of('/'));
  if (result != 0 && errno == ENOENT && slash != std::string::npos &&
      slash > 0) {
    SHARDKIT_RETURN_IF_ERROR(MakeDirectories(path.substr(0, slash)).status());
    result = mkdirat(AT_FDCWD, path.c_str(), 0777);
  }
  if (result == 0) {
    SHARDKIT_RETURN_IF_ERROR(SyncDirectory(AT_FDCWD, path + "/.."));
    return true;
  }
  const int error = errno;
  // Some file systems check the parent's permissions before the name.
  const bool forbidden = error == EACCES || error == EPERM || error == EROFS;
  if (error == EEXIST || (forbidden && access(path.c_str(), F_OK) == 0)) {
    return false;
  }
  errno = error;
  return CheckCall(-1, "create", path);
}

int RenameUnlessTaken(int directory, const char* from, const char* to) {
  if (renameat2(directory, from, directory, to, RENAME_NOREPLACE) == 0)
    return 0;
  if (!MeansUnsupported(errno)) return -1;
  // NFS lacks that flag, but a new hard link never replaces a file either.
  if (linkat(directory, from, directory, to, 0) == 0) {
    unlinkat(directory, from, 0);
    return 0;
  }
  if (errno == EEXIST) return -1;
  // With no hard links either, the most we can do is look just before.
  struct stat info = {};
  if (fstatat(directory, to, &info, AT_SYMLINK_NOFOLLOW) != 0) {
    return renameat(directory, from, directory, to);
  }
  errno = EEXIST;
  return -1;
}

absl::StatusOr<bool> IsSupported(int result) {
  if (result == 0) return true;
  for (const int shortage : {ENOSPC, EDQUOT, ENOMEM, EMFILE, ENFILE}) {
    if (errno == shortage) return LastError("cannot probe the file system");
  }
  return false;
}

absl::StatusOr<bool> ProbeOverwriting(int directory, const std::string& path) {
  Descriptor file(openat(directory, path.c_str(),
                         O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file.valid()) return CheckCall(-1, "create", path);
  errno = 0;
  // A mount that buffers writes may refuse only when the file is closed.
  const bool works =
      write(file.get(), "ab", 2) == 2 && pwrite(file.get(), "c", 1, 0) == 1 &&
      lseek(file.get(), 0, SEEK_END) == 2 && close(file.Release()) == 0;
  return IsSupported(works ? 0 : -1);
}

absl::Status CannotReplace(absl::string_view what, absl::string_view lacking) {
  return absl::FailedPreconditionError(absl::StrCat(
      "cannot replace ", what, " atomically, because the file system refuses ",
      lacking, "; nothing has changed, so save under a new name, or remove ",
      what, " first"));
}

}  // namespace shardkit::internal
