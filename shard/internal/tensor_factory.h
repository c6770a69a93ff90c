#ifndef SHARDKIT_SHARD_INTERNAL_TENSOR_FACTORY_H_
#define SHARDKIT_SHARD_INTERNAL_TENSOR_FACTORY_H_

#include <cstddef>
#include <iterator>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/dtensor.h"
#include "shardkit/shard/plan/allocate_locals.h"
#include "shardkit/shard/plan/planner.h"
#include "shardkit/shard/sharded_tensor.h"
#include "shardkit/shard/spec/tiling.h"

namespace shardkit::internal {

// Makes a ShardedTensor or a DTensor in two steps, neither of which
// communicates. The first checks the spec, and gives a tensor that has its
// layout but no local tensors yet. SetLocals then completes it.
class TensorFactory {
 public:
  // `dim_names` are as in ShardOptions.
  static absl::StatusOr<ShardedTensor> WithoutLocals(
      ShardingSpec spec, const Shape& shape, TensorProperties properties,
      GlobalRank rank, absl::Span<const std::string> dim_names = {});
  static absl::StatusOr<ShardedTensor> WithoutLocals(
      ShardedTensorMetadata metadata, GlobalRank rank);
  static absl::StatusOr<DTensor> WithoutLocals(const MeshShardingSpec& spec,
                                               const Shape& shape,
                                               TensorProperties properties,
                                               GlobalRank rank);

  // `locals` are trusted to have the shapes that the layout lists.
  static void SetLocals(ShardedTensor& tensor, std::vector<Tensor> locals);
  static void SetLocals(DTensor& tensor, std::vector<Tensor> locals);

  // A tensor that has a layout but no spec. `locals` are trusted likewise.
  static DistributedTensor FromLocals(DType dtype, Layout layout,
                                      GlobalRank rank,
                                      std::vector<Tensor> locals) {
    return {{dtype}, std::move(layout), rank, std::move(locals)};
  }

  // Completes all the tensors with uninitialised memory, allocated together.
  template <typename T>
  static absl::Status AllocateLocals(std::map<std::string, T>& tensors);

  // Shows one tensor, which it borrows, as a dict in which its name is empty.
  static DistributedDictView UnnamedView(const DistributedTensor& tensor);

 private:
  // For metadata and a spec that are valid and describe the same shards.
  static absl::StatusOr<ShardedTensor> FromChecked(
      ShardedTensorMetadata metadata, ShardingSpec spec, GlobalRank rank);
};

template <typename T>
absl::Status TensorFactory::AllocateLocals(std::map<std::string, T>& tensors) {
  Allocations wanted;
  for (const auto& [name, tensor] : tensors) {
    SHARDKIT_RETURN_IF_ERROR(
        AboutTensor(name, ListLocals(tensor.layout(), tensor.properties(),
                                     tensor.rank(), wanted)));
  }
  SHARDKIT_ASSIGN_OR_RETURN(std::vector<Tensor> locals, AllocateAll(wanted));
  if (tensors.size() == 1) {
    SetLocals(tensors.begin()->second, std::move(locals));
    return absl::OkStatus();
  }
  auto next = std::make_move_iterator(locals.begin());
  for (auto& [name, tensor] : tensors) {
    const auto count = static_cast<ptrdiff_t>(
        tensor.layout().tiling().LocalsOf(tensor.rank()).size());
    SetLocals(tensor, std::vector<Tensor>(next, next + count));
    next += count;
  }
  return absl::OkStatus();
}

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_INTERNAL_TENSOR_FACTORY_H_
