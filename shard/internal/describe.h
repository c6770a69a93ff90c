#ifndef SHARDKIT_SHARD_INTERNAL_DESCRIBE_H_
#define SHARDKIT_SHARD_INTERNAL_DESCRIBE_H_

// Adds layouts and moves to a call's Signature, so that ranks whose arguments
// differ get an error which says how. These allocate only when asked for text.

#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "shardkit/collectives/operation/signature.h"
#include "shardkit/shard/plan/mapped_move.h"
#include "shardkit/shard/plan/move.h"
#include "shardkit/shard/spec/layout.h"
#include "shardkit/shard/spec/shard_metadata.h"

namespace shardkit::internal {

// `what` completes the phrase "ranks disagree on ...".
void DescribeLayout(Signature& signature, absl::string_view what,
                    const Layout& layout);

void DescribeProperties(Signature& signature,
                        const TensorProperties& properties);

// Calls `details(i)` before the layouts of move i, to add other facts about it.
void DescribeMoves(Signature& signature, absl::Span<const Move> moves,
                   absl::FunctionRef<void(size_t)> details);

// Leaves out the pieces: add the FingerprintOf the mapping that they are from.
void DescribeMappedMoves(Signature& signature, const MappedMoves& moves);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_INTERNAL_DESCRIBE_H_
