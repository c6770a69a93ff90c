#ifndef SHARDKIT_SHARD_CHECKPOINT_SAVING_STATE_TO_SAVE_H_
#define SHARDKIT_SHARD_CHECKPOINT_SAVING_STATE_TO_SAVE_H_

#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "shardkit/collectives/operation/signature.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/shard/checkpoint/save.h"
#include "shardkit/shard/distributed_tensor.h"

namespace shardkit::internal {

// Turns the training state in a save's options into metadata and a tensor, as
// stored_state.h defines them. It borrows its arguments.
class StateToSave {
 public:
  StateToSave(const ProcessGroup& group, const SaveOptions& options)
      : group_(group), options_(options) {}

  // Collective if there is a `rank_state`, and otherwise does nothing.
  absl::Status ShareSizes(absl::string_view operation);

  // After that: checks the state, and makes the two results below.
  absl::Status Build();

  // For the first file.
  const std::map<std::string, std::string>& metadata() const {
    return metadata_;
  }
  DistributedDictView tensors() const { return tensors_; }

  // Must come first in the save's signature, so that a rank without
  // `rank_state` can tell those in ShareSizes what is wrong.
  void Describe(Signature& signature) const;

 private:
  absl::Status BuildRankStates();

  const ProcessGroup& group_;
  const SaveOptions& options_;
  std::vector<std::string> sizes_;  // As ShareMetadata gives them.
  std::map<std::string, std::string> metadata_;
  std::map<std::string, DistributedTensor> tensors_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_SAVING_STATE_TO_SAVE_H_
