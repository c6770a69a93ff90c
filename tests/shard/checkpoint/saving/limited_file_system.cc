#include "shardkit/tests/shard/checkpoint/saving/limited_file_system.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/types.h>
#include <unistd.h>

#include <csignal>
#include <cstddef>
#include <new>

namespace shardkit {
namespace {

int calls_left = -1;

bool Is(int fd, mode_t kind) {
  struct stat info = {};
  return fstat(fd, &info) == 0 && (info.st_mode & S_IFMT) == kind;
}

bool Lacks(Feature feature) {
  const LimitedFileSystem& system = LimitedFileSystem::Get();
  if ((system.lacking & feature) == 0) return false;
  errno = system.error;
  return true;
}

bool Strikes() {
  if (calls_left < 0) return false;
  if (calls_left-- > 0) return false;
  LimitedFileSystem::Get().struck = true;
  if (LimitedFileSystem::Get().kills) raise(SIGKILL);
  errno = ENOSPC;
  return true;
}

}  // namespace

LimitedFileSystem& LimitedFileSystem::Get() {
  static auto* const shared =
      new (mmap(nullptr, sizeof(LimitedFileSystem), PROT_READ | PROT_WRITE,
                MAP_SHARED | MAP_ANONYMOUS, -1, 0)) LimitedFileSystem();
  return *shared;
}

void LimitedFileSystem::Reset() {
  new (&Get()) LimitedFileSystem();
  calls_left = -1;
}

void LimitedFileSystem::StrikeAt(int call) { calls_left = call; }

// NOLINTBEGIN(bugprone-*,readability-identifier-naming)
#define SHARDKIT_LIMIT(result, name, fails, parameters, arguments) \
  extern "C" result __real_##name parameters;                      \
  extern "C" result __wrap_##name parameters {                     \
    return (fails) ? -1 : __real_##name arguments;                 \
  }

SHARDKIT_LIMIT(int, flock, Lacks(kLocks), (int a, int b), (a, b))
SHARDKIT_LIMIT(int, linkat, Lacks(kHardLinks) || Strikes(),
               (int a, const char* b, int c, const char* d, int e),
               (a, b, c, d, e))
SHARDKIT_LIMIT(int, mkdirat, Strikes(), (int a, const char* b, mode_t c),
               (a, b, c))
SHARDKIT_LIMIT(int, openat,
               (c & O_ACCMODE) != O_RDONLY &&
                   (((c & O_EXCL) == 0 && Lacks(kSeeking)) || Strikes()),
               (int a, const char* b, int c, mode_t d), (a, b, c, d))
SHARDKIT_LIMIT(ssize_t, pwrite, Lacks(kSeeking) || Strikes(),
               (int a, const void* b, size_t c, off_t d), (a, b, c, d))
SHARDKIT_LIMIT(int, renameat, Lacks(kRename) || Strikes(),
               (int a, const char* b, int c, const char* d), (a, b, c, d))
SHARDKIT_LIMIT(int, renameat2, Lacks(kRename) || Strikes(),
               (int a, const char* b, int c, const char* d, unsigned e),
               (a, b, c, d, e))
SHARDKIT_LIMIT(int, symlinkat, Lacks(kSymbolicLinks) || Strikes(),
               (const char* a, int b, const char* c), (a, b, c))
SHARDKIT_LIMIT(int, unlinkat, Lacks(kRemoving) || Strikes(),
               (int a, const char* b, int c), (a, b, c))

extern "C" int __wrap_fsync(int fd) {
  return (Is(fd, S_IFDIR) && Lacks(kSyncingDirectories)) || Strikes() ? -1 : 0;
}

extern "C" ssize_t __real_write(int fd, const void* data, size_t size);
extern "C" ssize_t __wrap_write(int fd, const void* data, size_t size) {
  if (!Is(fd, S_IFREG)) return __real_write(fd, data, size);
  const ssize_t wrote =
      __real_write(fd, data, calls_left == 0 ? size / 2 : size);
  LimitedFileSystem::Get().bytes_written += wrote;
  return Strikes() ? -1 : wrote;
}
// NOLINTEND(bugprone-*,readability-identifier-naming)

}  // namespace shardkit
