#ifndef SHARDKIT_SHARD_FSDP_H_
#define SHARDKIT_SHARD_FSDP_H_

// The helpers of PyTorch's fsdp/_shard_utils.py, for one tensor or a state
// dict. To go from a sharded state dict back to a full one, on one rank or on
// all, use Gather or AllGather of gather.h, which this header includes. Results
// share no memory with inputs. Only AllGatherDTensor and AllGatherDTensors are
// collective, and any thread may call the rest.

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "shardkit/base/rank.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/shard/device_mesh.h"
#include "shardkit/shard/dtensor.h"
#include "shardkit/shard/gather.h"  // IWYU pragma: export
#include "shardkit/shard/sharded_tensor.h"
#include "shardkit/shard/spec/tensor_dict.h"

namespace shardkit {

// "rank:R/cpu" for the cpu, in any case, else "rank:R/TYPE:(R mod per node)".
// The type is not checked. Returns InvalidArgument for a negative rank or a
// count below 1 that would be used, and Unimplemented for "hpu", whose index
// PyTorch asks of that device's runtime.
absl::StatusOr<std::string> GetRemoteDeviceStr(GlobalRank rank,
                                               absl::string_view device_type,
                                               int devices_per_node);

// The devices that the metadata names. As in PyTorch, no data moves to them: a
// chunk stays on the device of the tensor that it is cut from.
struct ChunkDevices {
  std::string type = "cpu";
  int per_node = 1;
};

// The metadata of CreateChunkShardedTensor: chunks of dimension 0 over `ranks`.
// Empty chunks are left out, unless that dimension is empty. Returns
// InvalidArgument for a 0-d shape.
absl::StatusOr<ShardedTensorMetadata> CreateChunkMetadata(
    const TensorType& type, absl::Span<const GlobalRank> ranks,
    const ChunkDevices& devices = {});

// These four do not communicate, so their errors are this rank's alone. Every
// rank has the whole tensor, with any strides, and copies its own chunk out of
// it. A 0-d tensor is an error by itself; in a dict, it goes whole to the
// group's first rank, or to every rank of the mesh.

absl::StatusOr<ShardedTensor> CreateChunkShardedTensor(
    const ProcessGroup& group, const ConstTensorView& tensor,
    const ChunkDevices& devices = {});
absl::StatusOr<ShardedTensorDict> CreateChunkShardedTensors(
    const ProcessGroup& group, const TensorDict& tensors,
    const ChunkDevices& devices = {});

// Shard(0) on the mesh's last dimension, and Replicate on the others. The chunk
// goes to the mesh's device.
absl::StatusOr<DTensor> CreateChunkDTensor(const DeviceMesh& mesh,
                                           const ConstTensorView& tensor);
absl::StatusOr<DTensorDict> CreateChunkDTensors(const DeviceMesh& mesh,
                                                const TensorDict& tensors);

// Replicates the last mesh dimension only, and returns the local tensor, so the
// result is not always the full tensor. Collective over the ranks of `mesh`,
// which must be the tensor's own. A rank outside it gets the shape [0].
// These are calls on mesh.Group(), with the errors of process_group.h.
absl::StatusOr<Tensor> AllGatherDTensor(const DeviceMesh& mesh,
                                        const DTensor& tensor);
absl::StatusOr<TensorDict> AllGatherDTensors(const DeviceMesh& mesh,
                                             const DTensorDict& tensors);

}  // namespace shardkit

#endif  // SHARDKIT_SHARD_FSDP_H_
