#ifndef SHARDKIT_SHARD_CHECKPOINT_STEP_DIRECTORY_H_
#define SHARDKIT_SHARD_CHECKPOINT_STEP_DIRECTORY_H_

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/collectives/work.h"
#include "shardkit/shard/checkpoint/save.h"
#include "shardkit/shard/distributed_tensor.h"

namespace shardkit {

struct StepDirectoryOptions {
  // How many whole steps a save leaves, counting its own. At least 1.
  int keep = 3;

  // Locks may not reach other hosts. So a save that began on another host or
  // before this one started, or where there are no locks, counts as interrupted
  // only when it has written nothing for this long. Must be positive.
  absl::Duration abandoned_after = absl::Hours(6);
};

// A directory of checkpoints named "step-0", "step-100" and so on, which keeps
// the last few. It works on every file system that SaveCheckpoint does, and a
// kill at any moment is safe.
//
// It deletes only files that a StepDirectory saved, and older steps only once a
// newer one is whole. It leaves alone any other file inside a step, any other
// directory or link with a step's name, a step that a link beside it points to,
// and a step that is being saved. Several jobs may share the directory.
//
// All but PathOf are collective, and wait for this object's background save.
// The first rank alone looks at the directory, so ranks agree on every answer.
// Errors are those of save.h and of the file system, and reach every rank.
// Copies, threads and dropping are as for BackgroundSaver.
class StepDirectory {
 public:
  // Touches no file: `path` is created by the first save. Returns
  // InvalidArgument for bad options, or if the ranks' options differ.
  static absl::StatusOr<StepDirectory> Open(
      const ProcessGroup& group, const std::string& path,
      const StepDirectoryOptions& options = {});

  // Where a step is or would be, for load.h and training_state.h.
  std::string PathOf(int64_t step) const;

  // The highest step, up to `at_most`, that is a whole checkpoint of
  // Shardkit's, whoever put it there. That means that it opens: data is checked
  // when it is loaded, and `at_most` gets the step before one that fails then.
  //
  // Returns none if no save has been completed, but DataLoss if some have and
  // all are damaged. A step that cannot be read is an error, and not skipped.
  absl::StatusOr<std::optional<int64_t>> Latest(
      int64_t at_most = std::numeric_limits<int64_t>::max()) const;

  // Reclaims, saves as SaveCheckpoint does, and then deletes the steps below
  // this one that are beyond `keep`. Higher steps stay, and Latest finds them,
  // so a run that goes back to an earlier step should use a new directory.
  //
  // An error in deleting says that the step "is saved". Other errors are:
  //  - InvalidArgument for a negative step, a format other than kPerRank,
  //    `copy_files_from`, or if the ranks' steps differ.
  //  - AlreadyExists if a link, a file or a checkpoint from elsewhere has the
  //    step's name.
  //  - FailedPrecondition if another job is saving or deleting this step.
  absl::Status Save(int64_t step, const DistributedDictView& tensors,
                    const SaveOptions& options = {}) const;

  // The same in the background, as by BackgroundSaver::Start.
  Work StartSave(int64_t step, const DistributedDictView& tensors,
                 const SaveOptions& options = {}) const;

  // Removes what interrupted saves and deletions have left. It never deletes a
  // whole step.
  absl::Status Reclaim() const;

 private:
  struct State;

  explicit StepDirectory(std::shared_ptr<State> state)
      : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

}  // namespace shardkit

#endif  // SHARDKIT_SHARD_CHECKPOINT_STEP_DIRECTORY_H_
