#ifndef SHARDKIT_SHARD_INTERNAL_DESCRIBE_H_
#define SHARDKIT_SHARD_INTERNAL_DESCRIBE_H_

// States what ranks must agree on about layouts and moves.

#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "shardkit/collectives/call/signature.h"
#include "shardkit/shard/plan/move.h"
#include "shardkit/shard/spec/layout.h"
#include "shardkit/shard/spec/shard_metadata.h"

namespace shardkit::internal {

// `what` is as for Signature::Add.
void DescribeLayout(Signature& signature, absl::string_view what,
                    const Layout& layout);

void DescribeProperties(Signature& signature,
                        const TensorProperties& properties);

// `details(i)` may add to move i, before its layouts.
void DescribeMoves(Signature& signature, absl::Span<const Move> moves,
                   absl::FunctionRef<void(size_t)> details);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_INTERNAL_DESCRIBE_H_
