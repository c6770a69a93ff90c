#ifndef SHARDKIT_TESTS_SHARD_CHECKPOINT_SAVING_LIMITED_FILE_SYSTEM_H_
#define SHARDKIT_TESTS_SHARD_CHECKPOINT_SAVING_LIMITED_FILE_SYSTEM_H_

// Imitates a file system that lacks some calls, and fails or kills a process at
// any call that changes the disk. The linker's --wrap sends the library's calls
// here, but not those of the C++ library, so a test can still arrange files.
// Nothing is really synced.

#include <atomic>
#include <cerrno>
#include <cstdint>

namespace shardkit {

enum Feature : uint8_t {
  kSymbolicLinks = 1,
  kHardLinks = 2,
  kRename = 4,
  kSeeking = 8,  // Also opening a file that exists, to write or truncate it.
  kLocks = 16,
  kSyncingDirectories = 32,
  kRemoving = 64,
};

// One for the test and all the processes that it forks.
struct LimitedFileSystem {
  static LimitedFileSystem& Get();
  static void Reset();

  // Counts this process's calls, and strikes at the one with this number. A
  // write is struck when half of it is done.
  static void StrikeAt(int call);

  unsigned lacking = 0;  // Features.
  int error = EOPNOTSUPP;
  bool kills = true;  // Or else a strike is a full disk.
  std::atomic<bool> struck = false;
  std::atomic<int64_t> bytes_written = 0;
};

}  // namespace shardkit

#endif  // SHARDKIT_TESTS_SHARD_CHECKPOINT_SAVING_LIMITED_FILE_SYSTEM_H_
