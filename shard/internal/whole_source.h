#ifndef SHARDKIT_SHARD_INTERNAL_WHOLE_SOURCE_H_
#define SHARDKIT_SHARD_INTERNAL_WHOLE_SOURCE_H_

// Makes tensors that are not yet split the sources of moves.

#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/shard/internal/move_tensors.h"
#include "shardkit/shard/spec/tensor_dict.h"
#include "shardkit/shard/whole_tensor.h"

namespace shardkit::internal {

// Adds a move from the source rank, or from every rank if there is none.
absl::Status AddMoveFromWhole(MoveList& list, const ProcessGroup& group,
                              std::string name, const WholeTensor& tensor,
                              const ShardOptions& options);

// Collective. Returns the names and types of the source rank's tensors, encoded
// for AddMovesFromWhole. An error has reached every rank.
absl::StatusOr<std::string> ShareSourceTypes(const ProcessGroup& group,
                                             absl::string_view operation,
                                             const TensorDict& tensors,
                                             const ShardOptions& options);

// Adds a move for each of `tensors`, or on a rank that passes none, for each of
// `source_types`.
absl::Status AddMovesFromWhole(MoveList& list, const ProcessGroup& group,
                               const TensorDict& tensors,
                               absl::string_view source_types,
                               const ShardOptions& options);

void DescribeSourceRank(Signature& signature, const ShardOptions& options);

// An `add_sources` for MoveToNew. It borrows its arguments.
inline auto SourcesFrom(const ProcessGroup& group, const WholeTensor& tensor,
                        const ShardOptions& options) {
  return [&](MoveList& list) {
    return AddMoveFromWhole(list, group, "", tensor, options);
  };
}

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_INTERNAL_WHOLE_SOURCE_H_
