#ifndef SHARDKIT_TENSOR_ELEMENTS_FORMATS_H_
#define SHARDKIT_TENSOR_ELEMENTS_FORMATS_H_

// Each format converts one element to and from F32, with no branch. A NaN keeps
// its sign and the top of its payload, and becomes quiet, as the host
// processors' own conversions have it.

#include <algorithm>
#include <cstdint>

#include "shardkit/tensor/elements/bits.h"

namespace shardkit::internal {

inline constexpr int32_t kF32Infinity = 0x7f800000;
inline constexpr uint32_t kF32QuietBit = 0x00400000;

struct F32Format {
  using Stored = float;
  SHARDKIT_ANYWHERE static float ToF32(float value) { return value; }
  SHARDKIT_ANYWHERE static float FromF32(float value) { return value; }
};

struct F64Format {
  using Stored = double;
  SHARDKIT_ANYWHERE static float ToF32(double value) {
    return static_cast<float>(value);
  }
  SHARDKIT_ANYWHERE static double FromF32(float value) { return value; }
};

// The same for a GPU, which does not promise to keep a NaN's payload.
struct F64FormatByBits {
  using Stored = double;
  SHARDKIT_ANYWHERE static float ToF32(double value) {
    const auto bits = SameBitsAs<uint64_t>(value);
    const auto nan =
        static_cast<uint32_t>(bits >> 63 << 31 | (bits >> 29 & 0x7fffff)) |
        kF32Infinity | kF32QuietBit;
    return value != value ? BitsToFloat(nan) : static_cast<float>(value);
  }
  SHARDKIT_ANYWHERE static double FromF32(float value) {
    const uint64_t bits = FloatToBits(value);
    const uint64_t nan =
        bits >> 31 << 63 | (bits & 0x7fffff) << 29 | uint64_t{0xfff} << 51;
    return value != value ? SameBitsAs<double>(nan) : double{value};
  }
};

struct BF16Format {
  using Stored = uint16_t;
  SHARDKIT_ANYWHERE static float ToF32(uint16_t bits) {
    const bool nan = static_cast<int16_t>(bits & 0x7fff) > 0x7f80;
    return BitsToFloat(uint32_t{static_cast<uint16_t>(nan ? bits | 0x40 : bits)}
                       << 16);
  }
  SHARDKIT_ANYWHERE static uint16_t FromF32(float value) {
    return RoundToBF16(value);
  }
};

// A float whose exponent has fewer bits than F32's. Magnitudes that are too
// large become `kLimit`, and those beyond `kLimit` are NaNs.
template <typename Bits, int kMantissa, int kLimit, bool kLimitIsInfinite>
struct SmallFormat {
  using Stored = Bits;

  SHARDKIT_ANYWHERE static float ToF32(Bits bits) {
    const int32_t magnitude = bits & kMagnitudeMask;
    const uint32_t subnormal = FloatToBits(static_cast<float>(magnitude) *
                                           BitsToFloat(kUnitExponent << 23));
    uint32_t wide = (magnitude << kDropped) + kRebias;
    wide = SelectBits(magnitude < (1 << kMantissa), subnormal, wide);
    if (kLimitIsInfinite) {
      wide |= SelectBits(magnitude >= kLimit, kF32Infinity, 0);
    }
    wide |= SelectBits(magnitude > kLimit, kF32Infinity | kF32QuietBit, 0);
    return BitsToFloat(wide | (uint32_t{bits} >> kSignBit << 31));
  }

  SHARDKIT_ANYWHERE static Bits FromF32(float value) {
    const uint32_t all = FloatToBits(value);
    const auto magnitude = static_cast<int32_t>(all & 0x7fffffff);
    const int32_t kept = magnitude >> kDropped;
    const int32_t normal =
        (magnitude - kRebias + (1 << (kDropped - 1)) - 1 + (kept & 1)) >>
        kDropped;
    // Adding a number whose last place is worth one unit rounds to units.
    constexpr uint32_t kRounder = (kUnitExponent + 23) << 23;
    const uint32_t subnormal =
        FloatToBits(BitsToFloat(magnitude) + BitsToFloat(kRounder)) - kRounder;
    uint32_t small = SelectBits(magnitude < kRebias + (1 << 23), subnormal,
                                std::min(normal, kLimit));
    small = SelectBits(magnitude > kF32Infinity,
                       kQuietNan | (kept & ((1 << kMantissa) - 1)), small);
    return static_cast<Bits>(small | (all >> 31 << kSignBit));
  }

 private:
  static constexpr int kSignBit = 8 * sizeof(Bits) - 1;
  static constexpr int kMagnitudeMask = (1 << kSignBit) - 1;
  static constexpr int kDropped = 23 - kMantissa;
  static constexpr int kBias = (1 << (kSignBit - kMantissa - 1)) - 1;
  static constexpr int32_t kRebias = (127 - kBias) << 23;
  // F32's exponent field for the smallest subnormal number, the unit.
  static constexpr uint32_t kUnitExponent = 127 + 1 - kBias - kMantissa;
  static constexpr uint32_t kQuietNan =
      kLimitIsInfinite ? kLimit | (1 << (kMantissa - 1)) : kMagnitudeMask;
};

using F16Format = SmallFormat<uint16_t, 10, 0x7c00, true>;
using E5M2Format = SmallFormat<uint8_t, 2, 0x7c, true>;
using E4M3Format = SmallFormat<uint8_t, 3, 0x7e, false>;

}  // namespace shardkit::internal

#endif  // SHARDKIT_TENSOR_ELEMENTS_FORMATS_H_
