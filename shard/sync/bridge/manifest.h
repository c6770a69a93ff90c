#ifndef SHARDKIT_SHARD_SYNC_BRIDGE_MANIFEST_H_
#define SHARDKIT_SHARD_SYNC_BRIDGE_MANIFEST_H_

// What a trainer and an engine tell each other of their tensors, once.

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "shardkit/collectives/call/communicator.h"
#include "shardkit/shard/mapping.h"
#include "shardkit/shard/plan/mapped_piece.h"
#include "shardkit/shard/spec/layout.h"

namespace shardkit::internal {

struct ListedTensor {
  std::string name;
  DType dtype;
  Layout layout;
  // The index of the first tensor that has the same memory on every rank. That
  // is its own, unless it is a tied weight, which is then not moved.
  int first_name;
  // An engine's tensor is made of these. Their sources are first names.
  std::vector<MappedPiece> pieces = {};
  std::vector<MappedPiece> padding = {};
};

// In order of name.
using Manifest = std::vector<ListedTensor>;

// The text has ranks within `group`, which holds all that the layouts name.
std::string EncodeManifest(const Manifest& manifest, const Communicator& group);

// Counts that group's `ranks` from `first_rank`. Pieces are parts of `sources`.
// Returns DataLoss for a count or an index that is out of range. It trusts that
// the boxes tile each tensor.
absl::StatusOr<Manifest> DecodeManifest(absl::string_view text, int first_rank,
                                        int ranks, const Manifest& sources);

// Returns `targets` with their pieces. Its errors are those of
// Plan::CreateMapped, and InvalidArgument if tied targets might differ.
absl::StatusOr<Manifest> ResolveTargets(const Mapping& mapping,
                                        const Manifest& sources,
                                        Manifest targets);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_SYNC_BRIDGE_MANIFEST_H_
