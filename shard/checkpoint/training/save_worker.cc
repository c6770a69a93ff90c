#include "shardkit/shard/checkpoint/training/save_worker.h"

#include <unistd.h>

#include <climits>

#include "absl/strings/str_cat.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/call/communicator.h"
#include "shardkit/shard/checkpoint/io/file.h"
#include "shardkit/shard/internal/agree.h"

namespace shardkit::internal {

absl::StatusOr<std::string> AbsolutePath(const std::string& path) {
  SHARDKIT_RETURN_IF_ERROR(CheckPath(path));
  if (path.front() == '/') return path;
  char current[PATH_MAX];
  if (getcwd(current, sizeof(current)) == nullptr) {
    return LastError("cannot find the current directory");
  }
  return absl::StrCat(current, "/", path);
}

absl::Status SaveWorker::Drain(absl::string_view operation) const {
  return group_.communicator().AwaitStarted(operation);
}

Work SaveWorker::Start(absl::string_view operation,
                       const DistributedDictView& tensors,
                       const SaveOptions& options,
                       absl::FunctionRef<absl::StatusOr<Write>()> make_write) {
  if (absl::Status drained = Drain(operation); !drained.ok()) {
    return Work(std::move(drained));
  }
  operation_ = operation;
  copied_ = CatchExceptions([&] {
    SHARDKIT_ASSIGN_OR_RETURN(write_, make_write());
    options_ = options;
    for (std::string* path : {&options_.copy_files_from, &options_.like}) {
      if (path->empty()) continue;
      SHARDKIT_ASSIGN_OR_RETURN(*path, AbsolutePath(*path));
    }
    return snapshot_.Take(group_, tensors);
  });
  return group_.communicator().StartTask(operation, [this] {
    SHARDKIT_RETURN_IF_ERROR(
        DoAndAgree(group_, operation_, [&] { return copied_; }));
    return write_(snapshot_.tensors(), options_);
  });
}

}  // namespace shardkit::internal
