#ifndef SHARDKIT_TENSOR_DLPACK_H_
#define SHARDKIT_TENSOR_DLPACK_H_

#include <dlpack/dlpack.h>

#include "absl/status/statusor.h"
#include "shardkit/tensor/tensor.h"

// Exchanges tensors with other libraries without copying their data. Works with
// the header of DLPack 0.6 and later. BOOL, F4, F6 and F8 use the type codes of
// DLPack 1.1, which an older consumer will not know. Any thread may call these,
// and the deleters. They touch no data and wait for no CUDA stream.

// Headers from before DLPack 1.0 lack this. Pointers to it can still be passed.
struct DLManagedTensorVersioned;

namespace shardkit {

// Borrows the data of `tensor`, but not its shape and strides. Pinned host
// memory counts as "cpu", and managed memory as "cuda".
//
// FP4 with two lanes, which is PyTorch's float4_e2m1fn_x2, becomes F4 whose
// last dimension is twice as long. That dimension must be contiguous.
//
// Returns InvalidArgument for a negative stride (unless it is never used, as
// where the size is 1), for any other type with several lanes, and for a dtype
// or device that has no counterpart here.
absl::StatusOr<TensorView> ViewFromDLPack(const DLTensor& tensor);

// As ViewFromDLPack, but takes ownership: the deleter of `managed` is called
// when the last tensor sharing the data goes. After an error the caller still
// owns `managed`, and its deleter has not been called.
absl::StatusOr<Tensor> FromDLPack(DLManagedTensor* managed);

// Shares ownership of the data with the result, whose deleter the consumer must
// call exactly once. Returns InvalidArgument unless the device is the cpu, or
// "cuda" or "hip" with an index.
absl::StatusOr<DLManagedTensor*> ToDLPack(const Tensor& tensor);

// The same three for DLPack 1.x, which NumPy and PyTorch hand over in a capsule
// named "dltensor_versioned". Importing also returns InvalidArgument for
// another major version, and for F4 or F6 elements that are padded to a byte
// each.

// Takes any tensor, read-only or not. The caller keeps `managed`, which must
// outlive the view.
absl::StatusOr<ConstTensorView> ViewFromDLPackVersioned(
    const DLManagedTensorVersioned* managed);

// A Tensor can be written to, so this returns InvalidArgument for one that is
// flagged read-only. View that, and Clone the view if you need a Tensor.
absl::StatusOr<Tensor> FromDLPackVersioned(DLManagedTensorVersioned* managed);

// The result is writable. F4 has two lanes, as PyTorch requires, unless its
// last dimension is of odd length or not contiguous.
absl::StatusOr<DLManagedTensorVersioned*> ToDLPackVersioned(
    const Tensor& tensor);

}  // namespace shardkit

#endif  // SHARDKIT_TENSOR_DLPACK_H_
