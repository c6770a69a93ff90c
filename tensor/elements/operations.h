#ifndef SHARDKIT_TENSOR_ELEMENTS_OPERATIONS_H_
#define SHARDKIT_TENSOR_ELEMENTS_OPERATIONS_H_

// How a reduction combines two elements. Each operation is a struct with Of.

#include <cstdint>
#include <limits>
#include <type_traits>

#include "shardkit/tensor/elements/bits.h"

namespace shardkit::internal::element {

// Which NaN an instruction returns depends on the processor and on the order in
// which the compiler put the operands, so all NaNs become the same one.
template <typename T>
SHARDKIT_ANYWHERE T Canonical(T value) {
  // NOLINTNEXTLINE(misc-redundant-expression): true of a NaN, on any processor.
  return value != value ? std::numeric_limits<T>::quiet_NaN() : value;
}

// Sums and products see integers as unsigned ones, which wrap to the same bits
// and are not promoted to int.
template <typename T>
using Wrapping = std::common_type_t<std::make_unsigned_t<T>, unsigned>;

template <typename T>
struct Complex {
  T real;
  T imaginary;
};

// -value, in a form that the compiler does not see through. g++ 12 fuses a
// difference of products that lies beside a sum of them, and so rounds it
// differently, even with -ffp-contract=off.
template <typename T>
SHARDKIT_ANYWHERE T FlipSign(T value) {
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  return SameBitsAs<T>(SameBitsAs<Bits>(value) ^ Bits{1}
                                                     << (8 * sizeof(T) - 1));
}

struct Sum {
  template <typename T>
  SHARDKIT_ANYWHERE static T Of(T a, T b) {
    if constexpr (std::is_floating_point_v<T>) {
      return Canonical(a + b);
    } else {
      return static_cast<T>(static_cast<Wrapping<T>>(a) + b);
    }
  }

  template <typename T>
  SHARDKIT_ANYWHERE static Complex<T> Of(Complex<T> a, Complex<T> b) {
    return {Of(a.real, b.real), Of(a.imaginary, b.imaginary)};
  }
};

struct Product {
  template <typename T>
  SHARDKIT_ANYWHERE static T Of(T a, T b) {
    if constexpr (std::is_floating_point_v<T>) {
      return Canonical(a * b);
    } else {
      return static_cast<T>(static_cast<Wrapping<T>>(a) * b);
    }
  }

  // The textbook formula, without std::complex's recovery of infinities.
  template <typename T>
  SHARDKIT_ANYWHERE static Complex<T> Of(Complex<T> a, Complex<T> b) {
    return {Canonical(a.real * b.real + FlipSign(a.imaginary * b.imaginary)),
            Canonical(a.real * b.imaginary + a.imaginary * b.real)};
  }
};

template <bool kLeast>
struct Extreme {
  template <typename T>
  SHARDKIT_ANYWHERE static T Of(T a, T b) {
    const T chosen = (kLeast ? b < a : a < b) ? b : a;
    if constexpr (std::is_floating_point_v<T>) {
      // NOLINTNEXTLINE(misc-redundant-expression): likewise.
      return a != a || b != b ? std::numeric_limits<T>::quiet_NaN() : chosen;
    } else {
      return chosen;
    }
  }
};

using Min = Extreme<true>;
using Max = Extreme<false>;

struct BitAnd {
  template <typename T>
  SHARDKIT_ANYWHERE static T Of(T a, T b) {
    return static_cast<T>(a & b);
  }
};

struct BitOr {
  template <typename T>
  SHARDKIT_ANYWHERE static T Of(T a, T b) {
    return static_cast<T>(a | b);
  }
};

struct BitXor {
  template <typename T>
  SHARDKIT_ANYWHERE static T Of(T a, T b) {
    return static_cast<T>(a ^ b);
  }
};

}  // namespace shardkit::internal::element

#endif  // SHARDKIT_TENSOR_ELEMENTS_OPERATIONS_H_
