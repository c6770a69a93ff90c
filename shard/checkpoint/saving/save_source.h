#ifndef SHARDKIT_SHARD_CHECKPOINT_SAVING_SAVE_SOURCE_H_
#define SHARDKIT_SHARD_CHECKPOINT_SAVING_SAVE_SOURCE_H_

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "shardkit/collectives/call/signature.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/shard/checkpoint/format/safetensors/file_writer.h"
#include "shardkit/shard/checkpoint/write/save_plan.h"
#include "shardkit/shard/distributed_tensor.h"

namespace shardkit::internal {

// The tensors that a save stores, and where their data comes from. It borrows
// the caller's tensors.
class SaveSource {
 public:
  // Checks the tensors, and stores them as they are.
  absl::Status Add(const ProcessGroup& group,
                   absl::Span<const NamedTensor> tensors);

  const std::vector<TensorToSave>& stored() const { return stored_; }
  const TensorToSave& Find(const std::string& name) const {
    return stored_[index_.at(name)];
  }

  // What must be equal on all ranks.
  void Describe(Signature& signature) const;

  // Passes on a box that this rank holds of a stored tensor.
  absl::Status ReadHeldBox(const std::string& name, const Box& box,
                           Sink sink) const;

  const NamedTensor& GivenFor(const TensorToSave& stored) const {
    return given_[&stored - stored_.data()];
  }

 private:
  std::vector<NamedTensor> given_;
  std::vector<TensorToSave> stored_;
  std::map<std::string, size_t> index_;  // Into `stored_`.
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_SAVING_SAVE_SOURCE_H_
