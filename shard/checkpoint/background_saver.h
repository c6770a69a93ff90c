#ifndef SHARDKIT_SHARD_CHECKPOINT_BACKGROUND_SAVER_H_
#define SHARDKIT_SHARD_CHECKPOINT_BACKGROUND_SAVER_H_

#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/collectives/work.h"
#include "shardkit/shard/checkpoint/save.h"
#include "shardkit/shard/distributed_tensor.h"

namespace shardkit {
namespace internal {
class SaveWorker;
}  // namespace internal

// Saves checkpoints while training goes on:
//
//   Work saving = saver.Start("step-100", tensors);
//   Train();  // May change the tensors, and make calls on the group.
//   SHARDKIT_RETURN_IF_ERROR(saving.Wait());
//
// It keeps one buffer in host memory, as large as the most that this rank has
// had to write, and pinned if any of that was on a GPU. Of replicas only one is
// copied. For numbered steps, StepDirectory does all this too.
//
// A copy refers to the same saver, which one thread may use at a time. Dropping
// the last copy waits for the save. A process that exits in the middle of one
// leaves the directory as a kill would, with the old checkpoint or the new.
class BackgroundSaver {
 public:
  // Collective. Makes a subgroup of all the ranks for the saves to run on.
  static absl::StatusOr<BackgroundSaver> Create(const ProcessGroup& group);

  // Collective, but waits for no other rank. Copies this rank's share of the
  // tensors and the other arguments, and returns; a thread then does what
  // SaveCheckpoint would have, as atomically and with the same errors, all of
  // which come through the Work. Keep that, since dropping it waits.
  //
  // If the last save is still running, this first waits for it. That one's
  // result stays in its own Work. In a forked child it is FailedPrecondition.
  Work Start(const std::string& path, const DistributedDictView& tensors,
             const SaveOptions& options = {}) const;

 private:
  explicit BackgroundSaver(std::shared_ptr<internal::SaveWorker> worker)
      : worker_(std::move(worker)) {}

  std::shared_ptr<internal::SaveWorker> worker_;
};

}  // namespace shardkit

#endif  // SHARDKIT_SHARD_CHECKPOINT_BACKGROUND_SAVER_H_
