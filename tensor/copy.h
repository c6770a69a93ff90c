#ifndef SHARDKIT_TENSOR_COPY_H_
#define SHARDKIT_TENSOR_COPY_H_

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "shardkit/tensor/tensor.h"

// These take any strides and alignment, on the cpu or a CUDA device (with the
// errors of cuda/cuda.h). A target whose elements may overlap each other, as
// with a stride of 0, is InvalidArgument, and nothing is then written. Threads
// may call them at once, on targets that do not overlap.

namespace shardkit {

// Copies bit for bit, between any two devices. The dtypes and shapes must be
// equal: nothing is converted or broadcast. Views that share memory go through
// a temporary copy.
absl::Status Copy(const ConstTensorView& from, const TensorView& to);

// A contiguous copy, on the same device or on `device`.
absl::StatusOr<Tensor> Clone(const ConstTensorView& from);
absl::StatusOr<Tensor> Clone(const ConstTensorView& from, Device device);

// Sets every element to `scalar`, which has one element of the same dtype.
absl::Status Fill(const TensorView& to, const ConstTensorView& scalar);

// Clears every bit. Unlike Fill, this also serves F4 and F6.
absl::Status FillZero(const TensorView& to);

// Whether the dtypes, shapes and bits are equal, so a NaN equals itself and 0
// differs from -0. Data on a device is first copied to the host; if that fails,
// the answer is false.
bool BitwiseEqual(const ConstTensorView& a, const ConstTensorView& b);

namespace internal {

// Returns an error unless `view` is a target as described above.
absl::Status CheckWritable(const TensorView& view);

}  // namespace internal
}  // namespace shardkit

#endif  // SHARDKIT_TENSOR_COPY_H_
