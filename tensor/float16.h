#ifndef SHARDKIT_TENSOR_FLOAT16_H_
#define SHARDKIT_TENSOR_FLOAT16_H_

#include <cstdint>
#include <ostream>
#include <string>

#include "shardkit/tensor/elements/bits.h"

namespace shardkit {
namespace internal {

// What the two 16-bit floats share. They are storage types with no arithmetic,
// and they compare by their bits: a NaN equals itself, and 0 differs from -0.
template <typename Self>
struct TwoByteFloat {
  static Self FromBits(uint16_t bits) {
    Self result;
    result.bits = bits;
    return result;
  }

  friend bool operator==(Self a, Self b) { return a.bits == b.bits; }
  friend bool operator!=(Self a, Self b) { return a.bits != b.bits; }

  uint16_t bits = 0;

 private:
  friend Self;
  TwoByteFloat() = default;
};

}  // namespace internal

// IEEE 754 binary16. Conversion from float rounds to nearest, ties to even,
// and overflows to infinity. A NaN stays a NaN, and becomes quiet.
struct Float16 : internal::TwoByteFloat<Float16> {
  Float16() = default;
  explicit Float16(float value);
  explicit operator float() const;

  std::string ToString() const;
};

// The upper half of a float, rounded in the same way.
struct BFloat16 : internal::TwoByteFloat<BFloat16> {
  BFloat16() = default;
  explicit BFloat16(float value);
  explicit operator float() const;

  std::string ToString() const;
};

std::ostream& operator<<(std::ostream& out, Float16 value);
std::ostream& operator<<(std::ostream& out, BFloat16 value);

// The conversions have no branches, so that loops over them vectorise.

inline Float16::Float16(float value) {
  using internal::SelectBits;
  const uint32_t all = internal::FloatToBits(value);
  const uint32_t magnitude = all & 0x7fffffff;
  // Moves the exponent's bias from 127 to 15, and rounds off 13 bits.
  uint32_t half =
      (magnitude - (112U << 23) + 0xfff + ((magnitude >> 13) & 1)) >> 13;
  // A subnormal half counts units of 2^-24. Rounding with integers keeps the
  // result independent of the thread's floating-point mode.
  const uint32_t exponent = magnitude >> 23;
  const uint32_t shift =
      SelectBits(exponent - 101 < 12, 126 - exponent, /*no=*/25);
  const uint32_t mantissa = (magnitude & 0x7fffff) | 0x800000;
  const uint32_t subnormal =
      (mantissa + (1U << (shift - 1)) - 1 + ((mantissa >> shift) & 1)) >> shift;
  half = SelectBits(magnitude < (113U << 23), subnormal, half);
  half = SelectBits(magnitude >= (143U << 23), 0x7c00, half);
  half = SelectBits(magnitude > 0x7f800000,
                    0x7e00 | ((magnitude >> 13) & 0x3ff), half);
  bits = static_cast<uint16_t>(half | ((all >> 16) & 0x8000));
}

inline Float16::operator float() const {
  using internal::SelectBits;
  const uint32_t magnitude = bits & 0x7fffU;
  const uint32_t subnormal = internal::FloatToBits(
      static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-24F);
  uint32_t wide = (magnitude << 13) + (112U << 23);
  wide = SelectBits(magnitude < 0x400, subnormal, wide);
  wide |= SelectBits(magnitude >= 0x7c00, 0x7f800000, 0);
  wide |= SelectBits(magnitude > 0x7c00, 0x00400000, 0);
  return internal::BitsToFloat(wide | ((bits & 0x8000U) << 16));
}

inline BFloat16::BFloat16(float value) { bits = internal::RoundToBF16(value); }

inline BFloat16::operator float() const {
  return internal::BitsToFloat(uint32_t{bits} << 16);
}

}  // namespace shardkit

#endif  // SHARDKIT_TENSOR_FLOAT16_H_
