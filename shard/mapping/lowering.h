#ifndef SHARDKIT_SHARD_MAPPING_LOWERING_H_
#define SHARDKIT_SHARD_MAPPING_LOWERING_H_

// Turns a mapping and the types of its sources into pieces, in either
// direction. Nothing here touches data, and running out of memory throws.

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "shardkit/shard/mapping.h"
#include "shardkit/shard/plan/mapped_piece.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit::internal {

using TensorTypes = std::map<std::string, TensorType>;

// A tensor that a mapping makes. Its pieces and its padding tile it. A piece is
// cast from its source's dtype, through its `via`, to `type.dtype`.
struct LoweredTensor : Mapping::Result {
  // Another way to make the whole tensor, which must give the same values.
  struct Copy {
    std::vector<std::string> sources;
    std::vector<MappedPiece> pieces;
    // The narrower dtypes that this copy has been through, and the first not.
    std::vector<DType> rounded_to;
  };

  int rule = -1;  // That made it, counted from 0, if one did.
  std::vector<MappedPiece> pieces;
  std::vector<MappedPiece> padding;  // To be filled with zeros.
  std::vector<Copy> copies;          // Only backwards; see CheckCopy.
};

struct LoweredMapping {
  struct Source {
    std::string name;
    TensorType type;
  };

  // All that were given, in order of name. MappedPiece::source indexes this.
  std::vector<Source> sources;
  std::map<std::string, LoweredTensor> results;
  // As in Mapping::Resolution. Backwards, `dropped` has the originals that
  // cannot come back, which are not among the results.
  std::vector<std::string> dropped;
  std::vector<std::string> unmatched_rules;
};

// Returns InvalidArgument, listing the errors by rule and tensor.
absl::StatusOr<LoweredMapping> LowerMapping(const Mapping& mapping,
                                            const TensorTypes& sources);

// The way back: its sources are `mapped`, and its results `originals`.
//
// `mapped` has what the mapping makes of the originals, with those shapes and
// in any dtypes that can be cast to the originals'. Of several copies of an
// original, one is enough. A tensor that is missing, has another shape or is
// not one of those results is an error, and all are listed.
absl::StatusOr<LoweredMapping> LowerReversed(const Mapping& mapping,
                                             const TensorTypes& originals,
                                             const TensorTypes& mapped);

// A hash of the names, types and pieces, for ranks to compare.
uint64_t FingerprintOf(const LoweredMapping& lowered);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_MAPPING_LOWERING_H_
