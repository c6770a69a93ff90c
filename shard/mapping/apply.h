#ifndef SHARDKIT_SHARD_MAPPING_APPLY_H_
#define SHARDKIT_SHARD_MAPPING_APPLY_H_

// Carries out pieces within one process. Each view here is a box of its tensor,
// which starts at the offsets that follow it.

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "shardkit/shard/mapping/lowering.h"
#include "shardkit/shard/plan/mapped_piece.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit::internal {

// Copies and casts whatever part of `piece` lies in both views, which must not
// share memory.
absl::Status CopyPiece(const MappedPiece& piece, const ConstTensorView& source,
                       absl::Span<const int64_t> source_offsets,
                       const TensorView& result,
                       absl::Span<const int64_t> result_offsets);

// Zeroes whatever part of the tensor's padding lies in `result`.
absl::Status FillPadding(const LoweredTensor& tensor, const TensorView& result,
                         absl::Span<const int64_t> offsets);

// Compares one box of the tensor `name` in host memory, as its own pieces made
// it and as one of its copies did. Returns FailedPrecondition, naming the
// sources of both, if they differ.
absl::Status CheckCopy(const std::string& name, const LoweredTensor& tensor,
                       const LoweredTensor::Copy& copy,
                       const ConstTensorView& from_pieces,
                       const ConstTensorView& from_copy);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_MAPPING_APPLY_H_
