#include "shardkit/tensor/shape.h"

#include <algorithm>
#include <cstdint>
#include <new>
#include <ostream>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"

namespace shardkit {

using internal::Invalid;

std::string DimsToString(absl::Span<const int64_t> dims) {
  return absl::StrCat("[", absl::StrJoin(dims, ", "), "]");
}

absl::StatusOr<Shape> Shape::Create(absl::Span<const int64_t> dims) try {
  if (dims.size() > kMaxDims) {
    return Invalid("shape has ", dims.size(), " dimensions; expected at most ",
                   kMaxDims);
  }
  int64_t product = 1;
  for (int64_t size : dims) {
    if (size < 0) {
      return Invalid("shape ", DimsToString(dims), " has a negative size");
    }
    if (size > 0 && __builtin_mul_overflow(product, size, &product)) {
      return Invalid(
          "shape ", DimsToString(dims),
          " is too large: the product of its sizes overflows 64 bits");
    }
  }
  Shape shape;
  shape.dims_.assign(dims.begin(), dims.end());
  return shape;
} catch (const std::bad_alloc&) {
  return internal::OutOfMemory();
}

absl::StatusOr<int> Shape::NormalizeDim(int dim) const try {
  if (dim >= -ndim() && dim < ndim()) return dim < 0 ? dim + ndim() : dim;
  return Invalid(
      "dim ", dim, " is out of range for shape ", ToString(),
      ndim() == 0 ? ", which has no dimensions"
                  : absl::StrCat("; expected ", -ndim(), " to ", ndim() - 1));
} catch (const std::bad_alloc&) {
  return internal::OutOfMemory();
}

std::ostream& operator<<(std::ostream& out, const Shape& shape) {
  return out << shape.ToString();
}

absl::StatusOr<int64_t> ByteSize(DType dtype, const Shape& shape) try {
  const int64_t bits = BitWidth(dtype);
  if (bits == 0)
    return Invalid("unknown dtype number ", static_cast<int>(dtype));
  const int64_t count = shape.num_elements();
  const int64_t tail_bits = count % 8 * bits;
  if (tail_bits % 8 != 0) {
    return Invalid(DTypeName(dtype), shape.ToString(),
                   " ends inside a byte: ", count, " elements of ", bits,
                   " bits are not whole bytes");
  }
  int64_t bytes = 0;
  if (__builtin_mul_overflow(count / 8, bits, &bytes) ||
      __builtin_add_overflow(bytes, tail_bits / 8, &bytes)) {
    return Invalid(DTypeName(dtype), shape.ToString(),
                   " is too large: its size in bytes overflows 64 bits");
  }
  return bytes;
} catch (const std::bad_alloc&) {
  return internal::OutOfMemory();
}

namespace internal {

std::string Interval::ToString() const {
  return absl::StrCat("{offset ", offset, ", size ", size, "}");
}

std::ostream& operator<<(std::ostream& out, Interval interval) {
  return out << interval.ToString();
}

Interval ChunkInterval(int64_t length, int64_t pieces, int64_t index) {
  if (length <= 0 || pieces <= 0 || index < 0) return {};
  const int64_t full = (length - 1) / pieces + 1;
  int64_t offset = 0;
  if (__builtin_mul_overflow(full, index, &offset) || offset > length) {
    offset = length;
  }
  return {offset, std::min(full, length - offset)};
}

}  // namespace internal
}  // namespace shardkit
