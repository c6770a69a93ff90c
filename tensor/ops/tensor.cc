#include "shardkit/tensor/tensor.h"

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <new>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/tensor/cuda/device_copy.h"
#include "shardkit/tensor/cuda/memory.h"
#include "shardkit/tensor/memory/allocator.h"

namespace shardkit {

absl::StatusOr<TensorView> TensorView::Create(void* data, DType dtype,
                                              absl::Span<const int64_t> shape,
                                              absl::Span<const int64_t> strides,
                                              Device device) try {
  TensorView view;
  SHARDKIT_RETURN_IF_ERROR(view.Init(data, dtype, shape, strides, device));
  return view;
} catch (const std::bad_alloc&) {
  return internal::OutOfMemory();
}

absl::StatusOr<ConstTensorView> ConstTensorView::Create(
    const void* data, DType dtype, absl::Span<const int64_t> shape,
    absl::Span<const int64_t> strides, Device device) try {
  ConstTensorView view;
  SHARDKIT_RETURN_IF_ERROR(view.Init(data, dtype, shape, strides, device));
  return view;
} catch (const std::bad_alloc&) {
  return internal::OutOfMemory();
}

std::string TensorType::ToString() const {
  return absl::StrCat(DTypeName(dtype), shape.ToString());
}

std::ostream& operator<<(std::ostream& out, const TensorType& type) {
  return out << type.ToString();
}

template <typename Allocate>
absl::StatusOr<Tensor> Tensor::New(DType dtype, absl::Span<const int64_t> shape,
                                   Device device, Allocate allocate) {
  SHARDKIT_ASSIGN_OR_RETURN(const Shape checked, Shape::Create(shape));
  SHARDKIT_ASSIGN_OR_RETURN(const int64_t bytes, ByteSize(dtype, checked));
  Tensor tensor;
  SHARDKIT_ASSIGN_OR_RETURN(tensor.owner_, allocate(bytes));
  SHARDKIT_RETURN_IF_ERROR(
      tensor.Init(tensor.owner_.get(), dtype, shape, {}, device));
  return tensor;
}

absl::StatusOr<Tensor> Tensor::Empty(DType dtype,
                                     absl::Span<const int64_t> shape,
                                     Device device) try {
  if (device == Device()) return New(dtype, shape, device, internal::Allocate);
  if (!device.is_cuda()) {
    return absl::UnimplementedError(
        absl::StrCat("cannot allocate on ", device.ToString(),
                     "; expected \"cpu\" or a CUDA device"));
  }
  SHARDKIT_ASSIGN_OR_RETURN(device, internal::ResolveCudaDevice(device));
  return New(dtype, shape, device, [&](int64_t bytes) {
    return internal::AllocateOnCuda(device, bytes);
  });
} catch (const std::bad_alloc&) {
  return internal::OutOfMemory();
}

absl::StatusOr<Tensor> Tensor::EmptyPinned(
    DType dtype, absl::Span<const int64_t> shape) try {
  return New(dtype, shape, Device(), internal::AllocatePinned);
} catch (const std::bad_alloc&) {
  return internal::OutOfMemory();
}

absl::StatusOr<std::vector<Tensor>> Tensor::EmptyMany(
    absl::Span<const TensorType> types) try {
  std::vector<int64_t> sizes(types.size());
  for (size_t i = 0; i < types.size(); ++i) {
    SHARDKIT_ASSIGN_OR_RETURN(sizes[i],
                              ByteSize(types[i].dtype, types[i].shape));
  }
  SHARDKIT_ASSIGN_OR_RETURN(std::vector<internal::Block> blocks,
                            internal::AllocateMany(sizes));
  std::vector<Tensor> tensors(types.size());
  for (size_t i = 0; i < types.size(); ++i) {
    SHARDKIT_RETURN_IF_ERROR(tensors[i].Init(
        blocks[i].get(), types[i].dtype, types[i].shape.dims(), {}, Device()));
    tensors[i].owner_ = std::move(blocks[i]);
  }
  return tensors;
} catch (const std::bad_alloc&) {
  return internal::OutOfMemory();
}

absl::StatusOr<Tensor> Tensor::Zeros(DType dtype,
                                     absl::Span<const int64_t> shape,
                                     Device device) try {
  SHARDKIT_ASSIGN_OR_RETURN(Tensor tensor, Empty(dtype, shape, device));
  if (device.is_cuda()) {
    constexpr std::byte kZero{};
    SHARDKIT_RETURN_IF_ERROR(internal::FillOnDevice(tensor, &kZero, 1));
  } else {
    std::memset(tensor.data(), 0, tensor.num_bytes());
  }
  return tensor;
} catch (const std::bad_alloc&) {
  return internal::OutOfMemory();
}

absl::StatusOr<Tensor> Tensor::EmptyForValues(DType dtype,
                                              absl::Span<const int64_t> shape,
                                              size_t count) try {
  SHARDKIT_ASSIGN_OR_RETURN(const Shape checked, Shape::Create(shape));
  if (static_cast<size_t>(checked.num_elements()) != count) {
    return internal::Invalid("found ", count, " values, but shape ",
                             checked.ToString(), " has ",
                             checked.num_elements(), " elements");
  }
  return Empty(dtype, shape);
} catch (const std::bad_alloc&) {
  return internal::OutOfMemory();
}

Tensor Tensor::Borrow(TensorView view, std::function<void()> deleter) {
  Tensor tensor;
  static_cast<StridedArray&>(tensor) = std::move(view);
  if (deleter) {
    tensor.owner_ = std::shared_ptr<void>(
        tensor.data(), [deleter = std::move(deleter)](void*) { deleter(); });
  }
  return tensor;
}

absl::StatusOr<Tensor> Tensor::Contiguous() const try {
  if (is_contiguous()) return *this;
  SHARDKIT_RETURN_IF_ERROR(internal::CheckAccessible(*this));
  SHARDKIT_ASSIGN_OR_RETURN(
      Tensor copy, Empty(dtype(), shape().dims(), internal::HomeOf(*this)));
  SHARDKIT_RETURN_IF_ERROR(internal::CopyAnywhere(*this, copy));
  return copy;
} catch (const std::bad_alloc&) {
  return internal::OutOfMemory();
}

}  // namespace shardkit
