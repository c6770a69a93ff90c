#ifndef SHARDKIT_SHARD_CHECKPOINT_TRAINING_SAVE_WORKER_H_
#define SHARDKIT_SHARD_CHECKPOINT_TRAINING_SAVE_WORKER_H_

#include <functional>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/collectives/work.h"
#include "shardkit/shard/checkpoint/save.h"
#include "shardkit/shard/checkpoint/training/snapshot.h"

namespace shardkit::internal {

// The path from the root, so that a later change of directory does not matter.
absl::StatusOr<std::string> AbsolutePath(const std::string& path);

// Runs one save at a time, from a snapshot, on the worker of a group that
// nothing else uses.
class SaveWorker {
 public:
  // Saves the snapshot, by blocking calls on group().
  using Write = std::function<absl::Status(const DistributedDictView&,
                                           const SaveOptions&)>;

  explicit SaveWorker(ProcessGroup group) : group_(std::move(group)) {}
  SaveWorker(const SaveWorker&) = delete;
  SaveWorker& operator=(const SaveWorker&) = delete;
  ~SaveWorker() { Drain("a background save").IgnoreError(); }

  const ProcessGroup& group() const { return group_; }

  // Waits for the last save, which is local. Fails only in a forked child.
  absl::Status Drain(absl::string_view operation) const;

  // Drains, copies its arguments, and queues what `make_write` returns. An
  // error or an exception in any of that reaches every rank through the Work.
  // `operation` must outlive the save.
  Work Start(absl::string_view operation, const DistributedDictView& tensors,
             const SaveOptions& options,
             absl::FunctionRef<absl::StatusOr<Write>()> make_write);

 private:
  const ProcessGroup group_;
  // These describe the last save, and do not change while it runs.
  absl::string_view operation_;
  absl::Status copied_;
  Snapshot snapshot_;
  SaveOptions options_;
  Write write_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_TRAINING_SAVE_WORKER_H_
