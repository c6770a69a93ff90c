// The methods that Tensor and its two views have in common.

#include <cstdint>
#include <new>
#include <vector>

#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit::internal {

template <typename Self, bool kWritable>
absl::StatusOr<Self> TensorMethods<Self, kWritable>::Narrow(
    int dim, int64_t start, int64_t length) const try {
  Self result = self();
  SHARDKIT_RETURN_IF_ERROR(result.ApplyNarrow(dim, start, length));
  return result;
} catch (const std::bad_alloc&) {
  return OutOfMemory();
}

template <typename Self, bool kWritable>
absl::StatusOr<Self> TensorMethods<Self, kWritable>::Slice(const Box& box) const
    try {
  Self result = self();
  SHARDKIT_RETURN_IF_ERROR(result.ApplySlice(box));
  return result;
} catch (const std::bad_alloc&) {
  return OutOfMemory();
}

template <typename Self, bool kWritable>
absl::StatusOr<std::vector<Self>> TensorMethods<Self, kWritable>::Chunk(
    int dim, int pieces) const try {
  SHARDKIT_ASSIGN_OR_RETURN(const int64_t length, LengthToChunk(dim, pieces));
  std::vector<Self> results(pieces, self());
  for (int i = 0; i < pieces; ++i) {
    const Interval piece = ChunkInterval(length, pieces, i);
    SHARDKIT_RETURN_IF_ERROR(
        results[i].ApplyNarrow(dim, piece.offset, piece.size));
  }
  return results;
} catch (const std::bad_alloc&) {
  return OutOfMemory();
}

template <typename Self, bool kWritable>
absl::StatusOr<Self> TensorMethods<Self, kWritable>::Transpose(int dim0,
                                                               int dim1) const
    try {
  Self result = self();
  SHARDKIT_RETURN_IF_ERROR(result.ApplyTranspose(dim0, dim1));
  return result;
} catch (const std::bad_alloc&) {
  return OutOfMemory();
}

template <typename Self, bool kWritable>
absl::StatusOr<Self> TensorMethods<Self, kWritable>::Permute(
    absl::Span<const int> order) const try {
  Self result = self();
  SHARDKIT_RETURN_IF_ERROR(result.ApplyPermute(order));
  return result;
} catch (const std::bad_alloc&) {
  return OutOfMemory();
}

template <typename Self, bool kWritable>
absl::StatusOr<Self> TensorMethods<Self, kWritable>::Reshape(
    absl::Span<const int64_t> shape) const try {
  Self result = self();
  SHARDKIT_RETURN_IF_ERROR(result.ApplyReshape(shape));
  return result;
} catch (const std::bad_alloc&) {
  return OutOfMemory();
}

template class TensorMethods<Tensor, true>;
template class TensorMethods<TensorView, true>;
template class TensorMethods<ConstTensorView, false>;

}  // namespace shardkit::internal
