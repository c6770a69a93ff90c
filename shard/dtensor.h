#ifndef SHARDKIT_SHARD_DTENSOR_H_
#define SHARDKIT_SHARD_DTENSOR_H_

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/shard/distributed_tensor.h"
#include "shardkit/shard/spec/mesh_sharding_spec.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit {

// A tensor laid out over a mesh, of which each rank holds one local tensor. To
// make one from a whole tensor or change its layout, see distribute.h; for
// PyTorch's full_tensor(), AllGather in gather.h.
class DTensor : public DistributedTensor {
 public:
  // Collective, with the errors of process_group.h. Keeps `local`, which may
  // have any strides and must be on the mesh's device, without copying.
  // Replicas are trusted to be equal.
  //
  // With no `shape`, pieces are taken to be even, so uneven ones are an error.
  // A rank outside the mesh passes the shape and an empty tensor of the dtype.
  static absl::StatusOr<DTensor> FromLocal(
      const ProcessGroup& group, const Tensor& local,
      const MeshShardingSpec& spec, const std::optional<Shape>& shape = {},
      bool requires_grad = false);

  // As it was given, except that negative dimensions are made positive.
  const MeshShardingSpec& spec() const { return spec_; }

  // PyTorch's to_local(). Outside the mesh its shape is [0].
  const Tensor& local() const { return local_; }

 private:
  friend class internal::TensorFactory;

  DTensor(TensorProperties properties, Layout layout, GlobalRank rank,
          MeshShardingSpec spec)
      : DistributedTensor(properties, std::move(layout), rank, {}),
        spec_(std::move(spec)) {}

  MeshShardingSpec spec_;
  Tensor local_;
};

using DTensorDict = std::map<std::string, DTensor>;

}  // namespace shardkit

#endif  // SHARDKIT_SHARD_DTENSOR_H_
