#ifndef SHARDKIT_SHARD_CHECKPOINT_VIEW_REQUEST_H_
#define SHARDKIT_SHARD_CHECKPOINT_VIEW_REQUEST_H_

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "shardkit/shard/checkpoint/view/view.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit::internal {

// A tensor that a caller asks for, and what it takes it to be.
struct Request {
  std::string name;
  std::optional<TensorType> type;
};

// Returns InvalidArgument, listing every one, if any is missing or differs.
absl::Status CheckRequests(const CheckpointView& view,
                           absl::Span<const Request> requests);

// For an error once reading has begun. InvalidArgument would promise that
// nothing has been written, so it becomes FailedPrecondition.
inline absl::Status AfterWriting(const absl::Status& status) {
  return absl::IsInvalidArgument(status)
             ? absl::FailedPreconditionError(status.message())
             : status;
}

// The caller's tensors that a read will fill.
//
// Tied weights are one piece of memory under several names. Only the first name
// is read into it. The others are read into temporary tensors and compared, so
// that if they differ in the checkpoint, that is an error.
class ReadTargets {
 public:
  // Returns the tensor to read `name` into, in the place of `out`.
  absl::StatusOr<Tensor> Add(const std::string& name, const Tensor& out);

  // After the last Add. Returns InvalidArgument if two targets overlap.
  absl::Status CheckDisjoint() const;

  // After reading. Returns an error if tied weights differ.
  absl::Status CheckTies() const;

 private:
  struct Target {
    std::string name;
    Tensor tensor;
  };

  std::multimap<const std::byte*, Target> targets_;  // By address.
  std::vector<std::pair<const Target*, Target>> ties_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_VIEW_REQUEST_H_
