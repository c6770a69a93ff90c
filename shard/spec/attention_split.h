#ifndef SHARDKIT_SHARD_SPEC_ATTENTION_SPLIT_H_
#define SHARDKIT_SHARD_SPEC_ATTENTION_SPLIT_H_

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "shardkit/base/rank.h"
#include "shardkit/shard/spec/mesh.h"
#include "shardkit/shard/spec/mesh_placement.h"
#include "shardkit/shard/spec/mesh_sharding_spec.h"

namespace shardkit {

// Splits an attention layer over ranks for tensor parallelism, so that every
// query head is on a rank that also has its key and value (KV) head. Query head
// h uses KV head h / (heads / kv_heads), as in Llama.
//
// Ranks get whole KV heads, as evenly as possible, with their query heads. If
// there are more ranks than KV heads, neighbours get copies of one KV head and
// divide its query heads. For 9 heads and 3 KV heads:
//
//   ranks   query heads of each rank   its KV heads
//   2       0-5, 6-8                   0-1, 2
//   4       0-1, 2, 3-5, 6-8           0, 0, 1, 2
//
// So ranks may have different numbers of heads; ask HeadsOf. An immutable value
// that never communicates. Functions that return a status return
// ResourceExhausted if memory runs out.
class AttentionSplit {
 public:
  // The consecutive heads that one rank has. They form an ordinary attention
  // layer: its query head i uses its KV head i / (heads / kv_heads).
  struct Heads {
    int64_t first_head = 0;
    int64_t heads = 0;
    int64_t first_kv_head = 0;
    int64_t kv_heads = 0;
  };

  // Splits along dimension `mesh_dim` of the mesh, by default the last, and
  // replicates along the others.
  //
  // Returns InvalidArgument if a number is below 1 or too large for a tensor,
  // if `heads` is not a multiple of `kv_heads`, if the mesh has no such
  // dimension, or if it has more ranks along it than there are query heads.
  static absl::StatusOr<AttentionSplit> Create(const Mesh& mesh, int64_t heads,
                                               int64_t kv_heads,
                                               int64_t head_size,
                                               int mesh_dim = -1);

  // All zero for a rank outside the mesh.
  Heads HeadsOf(GlobalRank rank) const;

  // The specs of the layer's tensors. `dim` is the tensor's dimension that runs
  // over the heads, and its default suits a PyTorch Linear. A spec refuses a
  // tensor that has another size there.

  // The weight or bias of q: heads * head_size.
  absl::StatusOr<MeshShardingSpec> Query(int dim = 0) const;
  // The weight or bias of k or of v: kv_heads * head_size.
  absl::StatusOr<MeshShardingSpec> KeyValue(int dim = 0) const;
  // A weight or bias that is all of q, then k, then v. So is each rank's part.
  absl::StatusOr<MeshShardingSpec> Fused(int dim = 0) const;
  // The weight of the output projection. Sum the ranks' results, and then add
  // its bias, which is not split.
  absl::StatusOr<MeshShardingSpec> Output(int dim = 1) const {
    return Query(dim);
  }

 private:
  AttentionSplit(Mesh mesh, int mesh_dim, Section queries, Section keys)
      : mesh_(std::move(mesh)),
        mesh_dim_(mesh_dim),
        queries_(queries),
        keys_(keys) {}

  Shard ShardOf(int dim, std::vector<Section> sections) const;
  absl::StatusOr<MeshShardingSpec> SpecOf(
      int dim, absl::Span<const Section> sections) const;

  Mesh mesh_;
  int mesh_dim_;
  Section queries_;
  Section keys_;  // Values are split in the same way.
};

}  // namespace shardkit

#endif  // SHARDKIT_SHARD_SPEC_ATTENTION_SPLIT_H_
