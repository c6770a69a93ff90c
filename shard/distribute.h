#ifndef SHARDKIT_SHARD_DISTRIBUTE_H_
#define SHARDKIT_SHARD_DISTRIBUTE_H_

// Lays tensors out over meshes, each result on its mesh's device. Inputs are
// left as they are, and results share no memory with them. All of these are
// collective, with the errors of process_group.h, over a group that includes
// every rank of the meshes: the job's, or DeviceMesh::Group(). The forms that
// take many tensors move them in one step. To fill existing tensors, see
// sharding.h and plan.h.

#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/shard/dtensor.h"
#include "shardkit/shard/sharded_tensor.h"
#include "shardkit/shard/spec/mesh_sharding_spec.h"
#include "shardkit/shard/spec/tensor_dict.h"
#include "shardkit/shard/whole_tensor.h"

namespace shardkit {

// Chooses the spec for one of many tensors, in the same way on every rank.
using MeshRule = std::function<absl::StatusOr<MeshShardingSpec>(
    const std::string& name, const TensorType& type)>;

// The source may be outside the mesh. Under Partial, the addends are made as
// move.h describes, so the dtype and the value are kept.
absl::StatusOr<DTensor> DistributeTensor(const ProcessGroup& group,
                                         const WholeTensor& tensor,
                                         const MeshShardingSpec& spec,
                                         const ShardOptions& options = {});

// Ranks other than the source may pass an empty dict, and then learn the names,
// shapes and dtypes from it.
absl::StatusOr<DTensorDict> DistributeTensors(const ProcessGroup& group,
                                              const TensorDict& tensors,
                                              const MeshRule& rule,
                                              const ShardOptions& options = {});

// To any placements on any mesh, whether it is the same, overlapping or
// disjoint. Data goes straight from the ranks that hold it to those that need
// it. Addends are reduced once, in coordinate order, so replicas get the same
// bits in every run. A Partial that stays on the same dimension of the same
// mesh is not reduced.
absl::StatusOr<DTensor> Redistribute(const ProcessGroup& group,
                                     const DTensor& tensor,
                                     const MeshShardingSpec& spec);
absl::StatusOr<DTensorDict> Redistribute(const ProcessGroup& group,
                                         const DTensorDict& tensors,
                                         const MeshRule& rule);

// The same from a ShardedTensor. Reshard, in sharding.h, goes the other way.
absl::StatusOr<DTensor> Redistribute(const ProcessGroup& group,
                                     const ShardedTensor& tensor,
                                     const MeshShardingSpec& spec);
absl::StatusOr<DTensorDict> Redistribute(const ProcessGroup& group,
                                         const ShardedTensorDict& tensors,
                                         const MeshRule& rule);

// Conversions that keep the data on its ranks.

// Shard(dim) on a mesh of the placements' ranks. Returns InvalidArgument unless
// the tensor has a chunk spec with distinct ranks and one type of device, or
// just one shard, which gives Shard(0), or Replicate if it is 0-d. Use
// Redistribute for the rest.
absl::StatusOr<DTensor> ToDTensor(const ProcessGroup& group,
                                  const ShardedTensor& tensor);

// One shard for each box of the layout, on the first rank that holds it.
// Addends are reduced.
absl::StatusOr<ShardedTensor> ToShardedTensor(const ProcessGroup& group,
                                              const DTensor& tensor);

}  // namespace shardkit

#endif  // SHARDKIT_SHARD_DISTRIBUTE_H_
