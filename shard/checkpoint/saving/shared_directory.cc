#include "shardkit/shard/checkpoint/saving/shared_directory.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <string>

#include "shardkit/base/annotate.h"
#include "shardkit/base/descriptor.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/checkpoint/io/file.h"

namespace shardkit::internal {
namespace {

// Opens each directory on the way to `path`, outermost first. On NFS, opening a
// directory asks the server whether it has changed, and if so the client
// forgets which names were missing in it.
void RefreshDirectoriesAbove(const std::string& path) {
  const std::string anchored = path.front() == '/' ? path : "./" + path;
  for (size_t slash = anchored.find('/'); slash != std::string::npos;
       slash = anchored.find('/', slash + 1)) {
    const Descriptor opened(open(anchored.substr(0, slash + 1).c_str(),
                                 O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  }
}

}  // namespace

absl::Status FindSharedDirectory(const std::string& path) {
  SHARDKIT_RETURN_IF_ERROR(CheckPath(path));
  if (access(path.c_str(), F_OK) == 0) return absl::OkStatus();
  // The program may have looked there earlier, for a checkpoint to resume from.
  RefreshDirectoriesAbove(path);
  if (access(path.c_str(), F_OK) == 0) return absl::OkStatus();
  if (errno != ENOENT && errno != ENOTDIR) {
    return LastError("cannot reach the directory that the first rank made");
  }
  return Invalid(
      "this is not the directory that the first rank is saving to; all ranks "
      "need one path on a file system that they share");
}

}  // namespace shardkit::internal
