#ifndef SHARDKIT_SHARD_CHECKPOINT_TRAINING_STEP_STORE_H_
#define SHARDKIT_SHARD_CHECKPOINT_TRAINING_STEP_STORE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "shardkit/shard/checkpoint/training/step_claim.h"

namespace shardkit::internal {

// What the first rank does to a directory of steps; step_directory.h has the
// rules. It needs no links, no rename and no overwriting, and keeps nothing in
// memory between calls.
//
// A step is ours if it is a real directory that holds an empty file, its mark,
// whose name has the step's number. The mark is made first and removed last.
class StepStore {
 public:
  // `root` ends in a slash.
  StepStore(std::string root, int keep, absl::Duration abandoned_after)
      : root_(std::move(root)),
        keep_(keep),
        abandoned_after_(abandoned_after) {}

  const std::string& root() const { return root_; }
  std::string PathOf(int64_t step) const { return root_ + StepName(step); }

  absl::StatusOr<std::optional<int64_t>> Latest(int64_t at_most) const;

  // Finishes the work of each abandoned claim.
  absl::Status Reclaim() const;

  // Makes a step's directory ready for a save, after which comes one of the
  // next two.
  absl::StatusOr<StepClaim> BeginSave(int64_t step) const;
  absl::Status FinishSave(int64_t step, StepClaim claim) const;
  void CancelSave(int64_t step, StepClaim claim) const;

 private:
  enum class Whole : uint8_t { kKeep, kRemove };

  // The names in the root, of which a root that does not exist has none.
  absl::StatusOr<std::vector<std::string>> Names() const;
  std::string MarkOf(int64_t step) const;
  bool IsOurs(int64_t step) const;

  // OK for a whole checkpoint, and DataLoss for anything else that can be read.
  absl::Status CheckWhole(int64_t step) const;
  absl::Status CheckMayUse(int64_t step) const;
  absl::StatusOr<StepClaim> ClaimToSave(int64_t step) const;
  absl::Status Prune(int64_t saved) const;

  // Removes all that is ours of a step, whose claim the caller has. `whole`
  // says what becomes of a whole checkpoint.
  absl::Status Clear(int64_t step, Whole whole) const;
  // The same under a new claim, unless another process may have the step.
  absl::Status ClearIfFree(int64_t step, Whole whole) const;

  std::string root_;
  int keep_;
  absl::Duration abandoned_after_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_TRAINING_STEP_STORE_H_
