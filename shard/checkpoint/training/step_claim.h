#ifndef SHARDKIT_SHARD_CHECKPOINT_TRAINING_STEP_CLAIM_H_
#define SHARDKIT_SHARD_CHECKPOINT_TRAINING_STEP_CLAIM_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "shardkit/base/descriptor.h"

// A `root` here is a directory of steps, and ends in a slash.
namespace shardkit::internal {

// The name of a step's directory, and the step that has such a name.
std::string StepName(int64_t step);
std::optional<int64_t> StepNamed(absl::string_view name);

// The step that a file of this name claims, if it is a claim.
std::optional<int64_t> StepClaimedBy(absl::string_view name);

// An empty file in the root, locked, that says a process is saving or deleting
// a step. It is made before the step is touched and removed afterwards, so one
// without an owner shows that the work was interrupted.
//
// Locks may not reach other hosts. An unlocked claim is therefore known to be
// abandoned only if it was made through this mount since this host started, or
// if its step has not changed for a long time. Any other is in doubt.
class StepClaim {
 public:
  // Returns none if another process has the step, or if there is a claim in
  // doubt and `overrule_doubts` is false. Abandoned claims give way to this.
  static absl::StatusOr<std::optional<StepClaim>> Take(
      const std::string& root, int64_t step, absl::Duration abandoned_after,
      bool overrule_doubts);

  StepClaim(StepClaim&&) = default;
  StepClaim& operator=(StepClaim&&) = delete;

  // Abandons the claim, unless it has been released.
  ~StepClaim();

  bool has_doubts() const { return !in_doubt_.empty(); }

  // Removes the claim once the work is done, and with it those that it has
  // overruled if the step has been `saved` since they were made.
  void Release(bool saved = false);

 private:
  StepClaim() = default;

  // Looks at the step's other claims, and returns whether this one stands.
  absl::StatusOr<bool> Contest(const std::string& root, int64_t step,
                               absl::string_view local_prefix,
                               absl::Duration abandoned_after,
                               bool overrule_doubts);

  std::string path_;
  Descriptor file_;
  std::vector<std::string> in_doubt_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_TRAINING_STEP_CLAIM_H_
