#include "shardkit/shard/checkpoint/background_saver.h"

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "shardkit/base/status_macros.h"
#include "shardkit/shard/checkpoint/training/save_worker.h"
#include "shardkit/shard/internal/agree.h"

namespace shardkit {

using internal::SaveWorker;

absl::StatusOr<BackgroundSaver> BackgroundSaver::Create(
    const ProcessGroup& group) {
  SHARDKIT_ASSIGN_OR_RETURN(const auto own, group.Subgroup(group.ranks()));
  std::shared_ptr<SaveWorker> worker;
  SHARDKIT_RETURN_IF_ERROR(
      internal::DoAndAgree(group, "BackgroundSaver::Create", [&] {
        own->SetName(group.name() + "/saver");
        worker = std::make_shared<SaveWorker>(*own);
        return absl::OkStatus();
      }));
  return BackgroundSaver(std::move(worker));
}

Work BackgroundSaver::Start(const std::string& path,
                            const DistributedDictView& tensors,
                            const SaveOptions& options) const {
  const auto make_write = [&]() -> absl::StatusOr<SaveWorker::Write> {
    SHARDKIT_ASSIGN_OR_RETURN(std::string whole, internal::AbsolutePath(path));
    return [&group = worker_->group(), whole = std::move(whole)](
               const DistributedDictView& copies, const SaveOptions& kept) {
      return SaveCheckpoint(group, whole, copies, kept);
    };
  };
  return worker_->Start("BackgroundSaver::Start", tensors, options, make_write);
}

}  // namespace shardkit
