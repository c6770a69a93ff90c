#ifndef SHARDKIT_TENSOR_TENSOR_H_
#define SHARDKIT_TENSOR_TENSOR_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <ostream>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/tensor/box.h"
#include "shardkit/tensor/device.h"
#include "shardkit/tensor/dtype.h"
#include "shardkit/tensor/shape.h"
#include "shardkit/tensor/strided_array.h"

// Three classes describe strided data:
//
//   Tensor           shares ownership of its memory
//   TensorView       borrows writable memory, which must outlive it
//   ConstTensorView  borrows read-only memory
//
// Each converts implicitly to those below it. Copying one never copies data,
// and constness is shallow, as for a pointer. A default-constructed one is F32
// with shape [0]. All have the methods of TensorMethods below, and dtype(),
// shape(), strides() and the like from strided_array.h.
//
// Threads may share any of them, but must order their own writes to the data.
// Nothing here is collective.
//
// Data lies on the cpu or on a CUDA device, for which see cuda/cuda.h. One on
// any other device can only be described and sliced; using its data returns
// Unimplemented. A function that returns a status gives ResourceExhausted if
// memory runs out. Other errors are InvalidArgument unless stated.

namespace shardkit {
namespace internal {

// No method here copies data: a result refers to the same memory. A negative
// dim counts from the end. F4 and F6 data cannot be cut inside a byte.
template <typename Self, bool kWritable>
class TensorMethods : public StridedArray {
  template <typename T>
  using Element = std::conditional_t<kWritable, T, const T>;

 public:
  // The first element.
  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method)
  Element<std::byte>* data() const {
    return const_cast<std::byte*>(StridedArray::data());
  }

  // The elements [start, start + length) of `dim`.
  absl::StatusOr<Self> Narrow(int dim, int64_t start, int64_t length) const;

  // `box` must lie inside the shape, though an empty one may lie past its end.
  absl::StatusOr<Self> Slice(const Box& box) const;

  // Cuts `dim` into pieces of ceil(extent / pieces). Unlike torch.chunk, this
  // always returns `pieces` results (1 to 2^20), of which the last may be
  // empty.
  absl::StatusOr<std::vector<Self>> Chunk(int dim, int pieces) const;

  absl::StatusOr<Self> Transpose(int dim0, int dim1) const;

  // Dimension i of the result is dimension order[i] of this.
  absl::StatusOr<Self> Permute(absl::Span<const int> order) const;

  // The same elements in the same row-major order. One size may be -1, and is
  // then inferred. Like PyTorch's view(), this fails where a copy would be
  // needed, as when flattening a transpose.
  absl::StatusOr<Self> Reshape(absl::Span<const int64_t> shape) const;

  // All elements. They must be on the cpu, contiguous, of T's dtype and aligned
  // for T.
  template <typename T>
  absl::StatusOr<absl::Span<Element<T>>> Values() const {
    SHARDKIT_RETURN_IF_ERROR(CheckValues(DTypeOf<T>(), alignof(T)));
    return absl::Span<Element<T>>(reinterpret_cast<Element<T>*>(data()),
                                  static_cast<size_t>(num_elements()));
  }

  // One element on the cpu, whatever the strides and alignment. No index may be
  // negative.
  template <typename T>
  absl::StatusOr<T> At(absl::Span<const int64_t> index) const {
    T value{};
    SHARDKIT_RETURN_IF_ERROR(ReadElement(DTypeOf<T>(), index, &value));
    return value;
  }

 private:
  friend Self;

  TensorMethods() = default;
  explicit TensorMethods(const StridedArray& array) : StridedArray(array) {}

  const Self& self() const { return static_cast<const Self&>(*this); }
};

}  // namespace internal

class Tensor;

class TensorView : public internal::TensorMethods<TensorView, true> {
 public:
  TensorView() = default;
  // NOLINTNEXTLINE(google-explicit-constructor)
  TensorView(const Tensor& tensor);

  // `strides` are in elements and not negative; none means contiguous. `data`
  // needs no alignment, and may be null only if there are no elements.
  static absl::StatusOr<TensorView> Create(
      void* data, DType dtype, absl::Span<const int64_t> shape,
      absl::Span<const int64_t> strides = {}, Device device = {});

  // A vector's elements, as one dimension or in row-major order in `shape`. The
  // view is valid until the vector reallocates.
  template <typename T>
  static absl::StatusOr<TensorView> Of(std::vector<T>& values,
                                       absl::Span<const int64_t> shape = {-1}) {
    SHARDKIT_ASSIGN_OR_RETURN(const TensorView flat,
                              Create(values.data(), DTypeOf<T>(),
                                     {static_cast<int64_t>(values.size())}));
    return flat.Reshape(shape);
  }
};

class ConstTensorView : public internal::TensorMethods<ConstTensorView, false> {
 public:
  ConstTensorView() = default;
  // NOLINTNEXTLINE(google-explicit-constructor)
  ConstTensorView(const Tensor& tensor);
  // NOLINTNEXTLINE(google-explicit-constructor)
  ConstTensorView(const TensorView& view) : TensorMethods(view) {}

  // As TensorView::Create.
  static absl::StatusOr<ConstTensorView> Create(
      const void* data, DType dtype, absl::Span<const int64_t> shape,
      absl::Span<const int64_t> strides = {}, Device device = {});
};

struct TensorType {
  DType dtype = DType::kF32;
  Shape shape;

  // As in "F32[2, 3]".
  std::string ToString() const;

  friend bool operator==(const TensorType& a, const TensorType& b) {
    return a.dtype == b.dtype && a.shape == b.shape;
  }
  friend bool operator!=(const TensorType& a, const TensorType& b) {
    return !(a == b);
  }
};

std::ostream& operator<<(std::ostream& out, const TensorType& type);

// New tensors are contiguous, on the cpu by default, and aligned to 64 bytes.
// Tensors that share memory may be copied and destroyed on different threads.
class Tensor : public internal::TensorMethods<Tensor, true> {
 public:
  Tensor() = default;

  // The elements are not initialised.
  static absl::StatusOr<Tensor> Empty(DType dtype,
                                      absl::Span<const int64_t> shape,
                                      Device device = {});

  // On the cpu, in page-locked memory that a GPU copies directly. Needs CUDA. A
  // forked child cannot read it.
  static absl::StatusOr<Tensor> EmptyPinned(DType dtype,
                                            absl::Span<const int64_t> shape);

  // As Empty on the cpu for each type, but faster to fill and more compact: the
  // tensors lie side by side on huge pages. One that outlives the others keeps
  // only the 2 MiB pages that it lies on.
  static absl::StatusOr<std::vector<Tensor>> EmptyMany(
      absl::Span<const TensorType> types);

  // Every bit is zero.
  static absl::StatusOr<Tensor> Zeros(DType dtype,
                                      absl::Span<const int64_t> shape,
                                      Device device = {});

  // Copies one value for each element, in row-major order.
  template <typename T>
  static absl::StatusOr<Tensor> FromValues(absl::Span<const int64_t> shape,
                                           const std::vector<T>& values) {
    return FromRange<T>(shape, values);
  }
  template <typename T>
  static absl::StatusOr<Tensor> FromValues(absl::Span<const int64_t> shape,
                                           std::initializer_list<T> values) {
    return FromRange<T>(shape, values);
  }

  // Wraps the caller's memory. `deleter`, which must not throw, is called once,
  // by the thread that destroys the last tensor sharing that memory. Without
  // one, the memory must outlive them all.
  static Tensor Borrow(TensorView view, std::function<void()> deleter = {});

  // This tensor if it is contiguous, otherwise a copy on the same device.
  absl::StatusOr<Tensor> Contiguous() const;

 private:
  template <typename Allocate>
  static absl::StatusOr<Tensor> New(DType dtype,
                                    absl::Span<const int64_t> shape,
                                    Device device, Allocate allocate);
  template <typename T, typename Range>
  static absl::StatusOr<Tensor> FromRange(absl::Span<const int64_t> shape,
                                          const Range& values) {
    SHARDKIT_ASSIGN_OR_RETURN(
        Tensor tensor, EmptyForValues(DTypeOf<T>(), shape, values.size()));
    std::copy(values.begin(), values.end(),
              reinterpret_cast<T*>(tensor.data()));
    return tensor;
  }
  static absl::StatusOr<Tensor> EmptyForValues(DType dtype,
                                               absl::Span<const int64_t> shape,
                                               size_t count);

  std::shared_ptr<void> owner_;
};

inline TensorView::TensorView(const Tensor& tensor) : TensorMethods(tensor) {}

inline ConstTensorView::ConstTensorView(const Tensor& tensor)
    : TensorMethods(tensor) {}

}  // namespace shardkit

#endif  // SHARDKIT_TENSOR_TENSOR_H_
