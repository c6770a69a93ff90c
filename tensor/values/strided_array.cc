#include "shardkit/tensor/strided_array.h"

#include <algorithm>
#include <bitset>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <new>
#include <numeric>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"

namespace shardkit::internal {
namespace {

// Keeps a mistaken count from exhausting memory with empty pieces.
constexpr int kMaxPieces = 1 << 20;

Dims ContiguousStrides(const Shape& shape) {
  Dims strides(shape.dims().size());
  int64_t stride = 1;
  for (int dim = shape.ndim() - 1; dim >= 0; --dim) {
    strides[dim] = stride;
    stride *= std::max<int64_t>(shape[dim], 1);
  }
  return strides;
}

bool IsWholeBytes(int64_t count, int bits) { return count % 8 * bits % 8 == 0; }

// Replaces a -1 in `dims` so that the result has as many elements as `old`.
absl::StatusOr<Shape> InferShape(const Shape& old,
                                 absl::Span<const int64_t> dims) {
  const auto refuse = [&](const auto&... reason) {
    return Invalid("cannot reshape ", old.ToString(), " to ",
                   DimsToString(dims), ": ", reason...);
  };
  if (std::count(dims.begin(), dims.end(), -1) > 1) {
    return refuse("only one size may be -1");
  }
  Dims sizes(dims.begin(), dims.end());
  auto* const unknown = std::find(sizes.begin(), sizes.end(), -1);
  if (unknown != sizes.end()) {
    *unknown = 1;
    const absl::StatusOr<Shape> known = Shape::Create(sizes);
    if (absl::IsResourceExhausted(known.status())) return known.status();
    if (!known.ok()) return refuse(known.status().message());
    const int64_t others = known->num_elements();
    if (others == 0) return refuse("-1 is ambiguous beside a size of 0");
    *unknown = old.num_elements() / others;
  }
  absl::StatusOr<Shape> shape = Shape::Create(sizes);
  if (absl::IsResourceExhausted(shape.status())) return shape;
  if (!shape.ok()) return refuse(shape.status().message());
  if (shape->num_elements() != old.num_elements()) {
    return refuse("expected a shape of ", old.num_elements(), " elements");
  }
  return shape;
}

// The strides with which `shape` visits the elements of a non-empty array in
// their present order, if there are any.
std::optional<Dims> ReshapedStrides(const StridedArray& old,
                                    const Shape& shape) {
  Dims strides(shape.dims().size());
  int next = old.ndim() - 1;
  // Old dimensions are merged as needed, and new ones split off from the
  // inside. What remains of them is `left` elements that are `stride` apart.
  int64_t left = 1;
  int64_t stride = 1;
  for (int dim = shape.ndim() - 1; dim >= 0; --dim) {
    for (; left % shape[dim] != 0; --next) {
      if (old.shape()[next] == 1) continue;
      if (left == 1) stride = old.strides()[next];
      if (old.strides()[next] != stride * left) return std::nullopt;
      left *= old.shape()[next];
    }
    strides[dim] = stride;
    stride *= shape[dim];
    left /= shape[dim];
  }
  return strides;
}

}  // namespace

StridedArray::StridedArray() : shape_(*Shape::Create({0})), strides_({1}) {}

bool StridedArray::is_contiguous() const {
  int64_t run = 1;
  for (int dim = ndim() - 1; dim >= 0; --dim) {
    if (shape_[dim] != 1 && strides_[dim] != run) return num_elements() == 0;
    run *= shape_[dim];
  }
  return true;
}

absl::Status StridedArray::Init(const void* data, DType dtype,
                                absl::Span<const int64_t> shape,
                                absl::Span<const int64_t> strides,
                                Device device) {
  data_ = static_cast<const std::byte*>(data);
  dtype_ = dtype;
  device_ = device;
  SHARDKIT_ASSIGN_OR_RETURN(shape_, Shape::Create(shape));
  SHARDKIT_RETURN_IF_ERROR(ByteSize(dtype, shape_).status());
  if (strides.empty()) {
    strides_ = ContiguousStrides(shape_);
  } else if (strides.size() != shape.size()) {
    return Invalid("strides ", DimsToString(strides), " do not fit shape ",
                   shape_.ToString(), "; expected one for each dimension");
  } else if (*std::min_element(strides.begin(), strides.end()) < 0) {
    return Invalid("strides ", DimsToString(strides),
                   " include a negative stride; expected 0 or more");
  } else {
    strides_.assign(strides.begin(), strides.end());
  }
  if (num_elements() == 0) return absl::OkStatus();
  if (data == nullptr) {
    return Invalid("data is null, but shape ", shape_.ToString(), " has ",
                   num_elements(), " elements");
  }
  SHARDKIT_RETURN_IF_ERROR(CheckExtent());
  return CheckWholeBytes();
}

absl::Status StridedArray::CheckExtent() const {
  // Bounds size * stride, not just (size - 1) * stride, since merging
  // dimensions computes it.
  const int64_t element = (BitWidth(dtype_) + 7) / 8;
  int64_t extent = 1;
  bool overflow = false;
  for (int dim = 0; dim < ndim() && !overflow; ++dim) {
    if (shape_[dim] == 1) continue;
    int64_t span = 0;
    int64_t span_bytes = 0;
    overflow = __builtin_mul_overflow(shape_[dim], strides_[dim], &span) ||
               __builtin_mul_overflow(span, element, &span_bytes) ||
               __builtin_add_overflow(extent, span - strides_[dim], &extent);
  }
  uintptr_t end = 0;
  if (overflow || __builtin_mul_overflow(extent, element, &extent) ||
      __builtin_add_overflow(reinterpret_cast<uintptr_t>(data_), extent,
                             &end)) {
    return Invalid(DTypeName(dtype_), shape_.ToString(), " with strides ",
                   DimsToString(strides_),
                   " is too large: its extent in bytes overflows 64 bits");
  }
  return absl::OkStatus();
}

absl::Status StridedArray::CheckWholeBytes() const {
  const int bits = BitWidth(dtype_);
  if (bits % 8 == 0 || num_elements() == 0) return absl::OkStatus();
  int dim = ndim() - 1;
  int64_t run = 1;
  for (; dim >= 0 && (shape_[dim] == 1 || strides_[dim] == run); --dim) {
    run *= shape_[dim];
  }
  bool whole = IsWholeBytes(run, bits);
  for (; dim >= 0 && whole; --dim) {
    whole = shape_[dim] == 1 || IsWholeBytes(strides_[dim], bits);
  }
  if (whole) return absl::OkStatus();
  return Invalid(DTypeName(dtype_), shape_.ToString(), " with strides ",
                 DimsToString(strides_), " cuts inside a byte; runs of ", bits,
                 "-bit elements must start and end on byte boundaries");
}

absl::Status StridedArray::ApplyNarrow(int dim, int64_t start, int64_t length) {
  SHARDKIT_ASSIGN_OR_RETURN(dim, shape_.NormalizeDim(dim));
  if (start < 0 || length < 0 || start > shape_[dim] - length) {
    return Invalid("cannot narrow dim ", dim, " of shape ", shape_.ToString(),
                   " to ", length, " elements from ", start,
                   "; expected a range within 0 to ", shape_[dim]);
  }
  Box box = Box::Whole(shape_);
  box.offsets[dim] = start;
  box.sizes[dim] = length;
  return ApplySlice(box);
}

absl::Status StridedArray::ApplySlice(const Box& box) {
  if (box.ndim() != ndim() || box.offsets.size() != box.sizes.size()) {
    return Invalid("box ", box.ToString(), " does not fit shape ",
                   shape_.ToString(), "; expected ", ndim(), " dimensions");
  }
  const bool empty = box.empty();
  for (int dim = 0; dim < ndim(); ++dim) {
    if (box.offsets[dim] < 0 || box.sizes[dim] < 0 ||
        (!empty && box.offsets[dim] > shape_[dim] - box.sizes[dim])) {
      return Invalid("box ", box.ToString(), " lies outside shape ",
                     shape_.ToString(), " in dim ", dim);
    }
  }
  int64_t offset = 0;
  for (int dim = 0; dim < ndim() && !empty; ++dim) {
    offset += box.offsets[dim] * strides_[dim];
  }
  const int bits = BitWidth(dtype_);
  if (!IsWholeBytes(offset, bits)) {
    return Invalid("box ", box.ToString(), " of ", DTypeName(dtype_),
                   shape_.ToString(), " starts inside a byte; runs of ", bits,
                   "-bit elements must start and end on byte boundaries");
  }
  data_ += ElementsToBytes(offset, bits);
  SHARDKIT_ASSIGN_OR_RETURN(shape_, Shape::Create(box.sizes));
  return CheckWholeBytes();
}

absl::Status StridedArray::ApplyTranspose(int dim0, int dim1) {
  SHARDKIT_ASSIGN_OR_RETURN(dim0, shape_.NormalizeDim(dim0));
  SHARDKIT_ASSIGN_OR_RETURN(dim1, shape_.NormalizeDim(dim1));
  int order[Shape::kMaxDims];
  std::iota(order, order + ndim(), 0);
  std::swap(order[dim0], order[dim1]);
  return ApplyPermute(absl::MakeConstSpan(order, ndim()));
}

absl::Status StridedArray::ApplyPermute(absl::Span<const int> order) {
  std::bitset<Shape::kMaxDims> seen;
  Dims sizes;
  Dims strides;
  for (int given : order) {
    SHARDKIT_ASSIGN_OR_RETURN(const int dim, shape_.NormalizeDim(given));
    seen[dim] = true;
    sizes.push_back(shape_[dim]);
    strides.push_back(strides_[dim]);
  }
  if (order.size() != strides_.size() || seen.count() != order.size()) {
    return Invalid("cannot permute shape ", shape_.ToString(), " by [",
                   absl::StrJoin(order, ", "), "]; expected each dim once");
  }
  SHARDKIT_ASSIGN_OR_RETURN(shape_, Shape::Create(sizes));
  strides_ = std::move(strides);
  return CheckWholeBytes();
}

absl::Status StridedArray::ApplyReshape(absl::Span<const int64_t> shape) {
  SHARDKIT_ASSIGN_OR_RETURN(Shape inferred, InferShape(shape_, shape));
  std::optional<Dims> strides = is_contiguous()
                                    ? ContiguousStrides(inferred)
                                    : ReshapedStrides(*this, inferred);
  if (!strides.has_value()) {
    return Invalid("cannot reshape ", shape_.ToString(), " with strides ",
                   DimsToString(strides_), " to ", inferred.ToString(),
                   " without a copy; make it contiguous first");
  }
  shape_ = std::move(inferred);
  strides_ = *std::move(strides);
  return absl::OkStatus();
}

absl::StatusOr<int64_t> StridedArray::LengthToChunk(int dim, int pieces) const {
  SHARDKIT_ASSIGN_OR_RETURN(dim, shape_.NormalizeDim(dim));
  if (pieces < 1 || pieces > kMaxPieces) {
    return Invalid("cannot chunk into ", pieces, " pieces; expected 1 to ",
                   kMaxPieces);
  }
  return shape_[dim];
}

absl::Status StridedArray::CheckReadableAs(DType dtype) const {
  if (dtype != dtype_) {
    return Invalid("tensor has dtype ", DTypeName(dtype_), ", but was read as ",
                   DTypeName(dtype));
  }
  if (device_.is_cpu()) return absl::OkStatus();
  return absl::UnimplementedError(
      absl::StrCat("tensor is on ", device_.ToString(),
                   "; to read its values, Clone it to the cpu"));
}

absl::Status StridedArray::CheckValues(DType dtype, size_t alignment) const
    try {
  SHARDKIT_RETURN_IF_ERROR(CheckReadableAs(dtype));
  if (!is_contiguous()) {
    return Invalid("shape ", shape_.ToString(), " with strides ",
                   DimsToString(strides_),
                   " is not contiguous; clone it, or read it with At");
  }
  if (num_elements() > 0 &&
      reinterpret_cast<uintptr_t>(data_) % alignment != 0) {
    return Invalid("data is not aligned to the ", alignment, " bytes that ",
                   DTypeName(dtype), " needs; clone it, or read it with At");
  }
  return absl::OkStatus();
} catch (const std::bad_alloc&) {
  return OutOfMemory();
}

absl::Status StridedArray::ReadElement(DType dtype,
                                       absl::Span<const int64_t> index,
                                       void* out) const try {
  SHARDKIT_RETURN_IF_ERROR(CheckReadableAs(dtype));
  if (!std::equal(index.begin(), index.end(), shape_.dims().begin(),
                  shape_.dims().end(),
                  [](int64_t i, int64_t size) { return i >= 0 && i < size; })) {
    return Invalid("index ", DimsToString(index), " lies outside shape ",
                   shape_.ToString());
  }
  const int64_t size = BitWidth(dtype) / 8;
  const std::byte* element =
      data_ + size * std::inner_product(index.begin(), index.end(),
                                        strides_.begin(), int64_t{0});
  if (dtype == DType::kBool) {
    *static_cast<bool*>(out) = *element != std::byte{0};
  } else {
    std::memcpy(out, element, size);
  }
  return absl::OkStatus();
} catch (const std::bad_alloc&) {
  return OutOfMemory();
}

int64_t SpanBytes(const StridedArray& array) {
  int64_t span = 1;
  for (int dim = 0; dim < array.ndim(); ++dim) {
    span += (array.shape()[dim] - 1) * array.strides()[dim];
  }
  return ElementsToBytes(span, BitWidth(array.dtype()));
}

}  // namespace shardkit::internal
