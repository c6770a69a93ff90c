#ifndef SHARDKIT_SHARD_MAPPING_RESHAPE_H_
#define SHARDKIT_SHARD_MAPPING_RESHAPE_H_

#include <cstddef>
#include <vector>

#include "shardkit/shard/plan/mapped_piece.h"
#include "shardkit/tensor/shape.h"

namespace shardkit::internal {

inline constexpr size_t kMaxReshapedPieces = 1 << 18;

// Moves the pieces of a result of shape `from` to their places in `to`, which
// has as many elements. A reshape that only splits and merges dimensions keeps
// each piece whole. Any other cuts it until its pattern repeats, as [6, 10] to
// [4, 15] does every 30 elements. Returns false beyond kMaxReshapedPieces.
bool ReshapePieces(const Shape& from, const Shape& to,
                   std::vector<MappedPiece>& pieces);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_MAPPING_RESHAPE_H_
