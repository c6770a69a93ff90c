#ifndef SHARDKIT_SHARD_CHECKPOINT_FORMAT_TORCH_SAVE_STATE_H_
#define SHARDKIT_SHARD_CHECKPOINT_FORMAT_TORCH_SAVE_STATE_H_

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "shardkit/shard/checkpoint/format/pickle/pickle.h"
#include "shardkit/shard/checkpoint/format/torch_save/tensors.h"
#include "shardkit/shard/checkpoint/plain_value.h"

namespace shardkit::internal {

// How deep dictionaries, lists and tuples may nest.
inline constexpr size_t kMaxStateDepth = 1000;

// What torch.save was given, under dotted names.
struct TorchState {
  // An object that holds tensors counts as an unsupported tensor.
  std::map<std::string, TorchTensor> tensors;
  std::map<std::string, PlainValue> values;
  std::vector<std::string> warnings;
};

// Lists what the pickle's dictionaries, lists and tuples hold. Each name starts
// with `root_name`, if there is one. Returns DataLoss for a damaged tensor, for
// two with one name, and past the depth or the budget.
absl::StatusOr<TorchState> ListTorchState(
    const Pickle& pickle, const std::optional<std::string>& root_name,
    FindStorage find, VisitBudget& budget);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_FORMAT_TORCH_SAVE_STATE_H_
