#ifndef SHARDKIT_SHARD_INTERNAL_WHOLE_SOURCE_H_
#define SHARDKIT_SHARD_INTERNAL_WHOLE_SOURCE_H_

// Presents tensors that are not yet split as the sources of a move.

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/shard/internal/move_tensors.h"
#include "shardkit/shard/spec/tensor_dict.h"
#include "shardkit/shard/whole_tensor.h"

namespace shardkit::internal {

// States the source rank, as the `facts` of MoveAll.
struct SourceFacts {
  void operator()(Signature& signature) const;

  std::optional<GroupRank> source;
};

// Does not communicate. Pass an error on to MoveAll, for the others to hear.
absl::StatusOr<std::vector<Source>> WholeSource(const ProcessGroup& group,
                                                const WholeTensor& tensor,
                                                const ShardOptions& options);

// Collective: a rank that passes no tensors learns the source rank's names and
// types. An error has reached every rank.
absl::StatusOr<std::vector<Source>> WholeSources(const ProcessGroup& group,
                                                 absl::string_view operation,
                                                 const TensorDict& tensors,
                                                 const ShardOptions& options);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_INTERNAL_WHOLE_SOURCE_H_
