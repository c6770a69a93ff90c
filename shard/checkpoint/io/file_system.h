#ifndef SHARDKIT_SHARD_CHECKPOINT_IO_FILE_SYSTEM_H_
#define SHARDKIT_SHARD_CHECKPOINT_IO_FILE_SYSTEM_H_

// Calls that some file systems lack, and probes for them. SMB, exFAT and the
// mounts of object stores each refuse with error numbers of their own.

#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace shardkit::internal {

// The error in errno, as "cannot <action> '<path>'", unless `result` is 0.
absl::Status CheckCall(int result, absl::string_view action,
                       const std::string& path);

// As fsync, but succeeds if the file system has no way to sync such a file.
int SyncIfPossible(int fd);

// The same for a directory, whose `path` is taken from the open `base`.
absl::Status SyncDirectory(int base, const std::string& path);

// Like `mkdir -p`, but durable. Returns whether `path` itself is new.
absl::StatusOr<bool> MakeDirectories(const std::string& path);

// As renameat within one open directory, but fails with EEXIST if `to` exists.
int RenameUnlessTaken(int directory, const char* from, const char* to);

// Whether the file system has a call, given the `result` of trying it. Any
// error number means no, except a lack of space or memory, which is an error.
absl::StatusOr<bool> IsSupported(int result);

// Whether bytes that have been written can be written again. It finds out with
// a new file at `path` in the open `directory`, which it leaves there.
absl::StatusOr<bool> ProbeOverwriting(int directory, const std::string& path);

// FailedPrecondition: `what` is not replaced, for want of the call `lacking`.
absl::Status CannotReplace(absl::string_view what, absl::string_view lacking);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_IO_FILE_SYSTEM_H_
