#ifndef SHARDKIT_SHARD_CHECKPOINT_SAVING_SAVE_SOURCE_H_
#define SHARDKIT_SHARD_CHECKPOINT_SAVING_SAVE_SOURCE_H_

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "shardkit/collectives/operation/signature.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/shard/checkpoint/format/safetensors/file_writer.h"
#include "shardkit/shard/checkpoint/save.h"
#include "shardkit/shard/checkpoint/write/save_plan.h"
#include "shardkit/shard/distributed_tensor.h"
#include "shardkit/shard/mapping/lowering.h"

namespace shardkit::internal {

// The tensors that a save stores, and how each is made of those that it was
// given, which it borrows.
class SaveSource {
 public:
  struct Origin {
    // The given tensor that it is, but for its name and dtype; or else -1.
    int given = -1;
    // Its pieces, whose sources index given(), unless nothing is converted.
    const LoweredTensor* lowered = nullptr;
  };

  // Checks the tensors, and converts them as the options say. It comes first.
  absl::Status AddConverted(const ProcessGroup& group,
                            absl::Span<const NamedTensor> tensors,
                            const SaveOptions& options);

  // Checks more tensors, which are stored as they are.
  absl::Status Add(const ProcessGroup& group,
                   absl::Span<const NamedTensor> tensors);

  const std::vector<NamedTensor>& given() const { return given_; }
  const std::vector<TensorToSave>& stored() const { return stored_; }

  const TensorToSave& Find(const std::string& name) const {
    return stored_[index_.at(name)];
  }
  const Origin& OriginOf(const TensorToSave& stored) const {
    return origins_[&stored - stored_.data()];
  }

  // What the caller should know: originals that are not stored, and unused
  // rules.
  SaveReport Report() const;

  // What must be equal on all ranks.
  void Describe(Signature& signature) const;

  // Passes on a box that this rank holds of a stored tensor.
  absl::Status ReadHeldBox(const std::string& name, const Box& box,
                           Sink sink) const;

 private:
  absl::Status AddGiven(const ProcessGroup& group, const NamedTensor& given);
  absl::Status AddStored(TensorToSave tensor, Origin origin);
  absl::Status AddLowered(const std::string& name, const LoweredTensor& tensor);

  std::vector<NamedTensor> given_;
  std::optional<LoweredMapping> lowered_;
  std::vector<TensorToSave> stored_;
  std::vector<Origin> origins_;          // One for each of `stored_`.
  std::map<std::string, size_t> index_;  // Into both.
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_SAVING_SAVE_SOURCE_H_
