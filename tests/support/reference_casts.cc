#include "shardkit/tests/support/reference_casts.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <string>

#include "shardkit/tests/support/tensors.h"

namespace shardkit {
namespace {

struct FloatFormat {
  explicit FloatFormat(DType dtype)
      : mantissa(dtype == DType::kF64      ? 52
                 : dtype == DType::kF32    ? 23
                 : dtype == DType::kF16    ? 10
                 : dtype == DType::kBF16   ? 7
                 : dtype == DType::kF8E4M3 ? 3
                                           : 2),
        min_exponent(2 - (1 << (BitWidth(dtype) - mantissa - 2))),
        sign(uint64_t{1} << (BitWidth(dtype) - 1)),
        one(uint64_t{1} << mantissa),
        saturates(dtype == DType::kF8E4M3),
        limit(saturates ? sign - 2 : sign - one) {}

  int mantissa;
  int min_exponent;  // Of a normal number.
  uint64_t sign;
  uint64_t one;  // The lowest bit of the exponent.
  bool saturates;
  uint64_t limit;  // Infinity or, if it saturates, the largest number.
};

uint64_t RoundBits(DType from, uint64_t bits, DType to) {
  const FloatFormat source(from);
  const FloatFormat target(to);
  const uint64_t sign = (bits & source.sign) != 0 ? target.sign : 0;
  const double value = std::abs(ValueOfBits(from, bits));
  if (std::isnan(value)) {
    const uint64_t payload =
        bits << (64 - source.mantissa) >> (64 - target.mantissa);
    return sign | target.limit | (target.saturates ? 1 : target.one / 2) |
           payload;
  }
  if (value == 0) return sign;
  if (std::isinf(value)) return sign | target.limit;
  const int exponent = std::max(std::ilogb(value), target.min_exponent);
  const auto units = static_cast<uint64_t>(
      std::nearbyint(std::ldexp(value, target.mantissa - exponent)));
  return sign | std::min(target.limit,
                         (exponent - target.min_exponent) * target.one + units);
}

}  // namespace

double ValueOfBits(DType dtype, uint64_t bits) {
  const FloatFormat format(dtype);
  const uint64_t magnitude = bits & (format.sign - 1);
  if (magnitude > format.limit) return NAN;
  const auto field = static_cast<int>(magnitude / format.one);
  const uint64_t units = magnitude % format.one + (field > 0 ? format.one : 0);
  const double value =
      magnitude == format.limit && !format.saturates
          ? INFINITY
          : std::ldexp(
                static_cast<double>(units),
                std::max(field - 1, 0) + format.min_exponent - format.mantissa);
  return magnitude == bits ? value : -value;
}

Tensor ReferenceCast(const ConstTensorView& from, DType to) {
  const std::string in = BytesOf(from);
  Tensor out = Tensor::Empty(to, from.shape()).value();
  const int from_bytes = BitWidth(from.dtype()) / 8;
  const int to_bytes = BitWidth(to) / 8;
  for (int64_t i = 0; i < from.num_elements(); ++i) {
    uint64_t bits = 0;
    std::memcpy(&bits, in.data() + i * from_bytes, from_bytes);
    if (from.dtype() != to) {
      bits = RoundBits(DType::kF32, RoundBits(from.dtype(), bits, DType::kF32),
                       to);
    }
    std::memcpy(out.data() + i * to_bytes, &bits, to_bytes);
  }
  return out;
}

}  // namespace shardkit
