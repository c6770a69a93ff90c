#include "shardkit/tensor/kernels/reduce_kernels.h"

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "shardkit/tensor/float16.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>
#endif

// Each loop is written once, in scalar form, and inlined into one function for
// each instruction set, where the compiler vectorises it.
#define SHARDKIT_INLINE __attribute__((always_inline)) inline

// Promises that no iteration of the next loop reads what another writes, which
// holds even when the output is one of the inputs. Clang warns if it then does
// not vectorise, as under a sanitizer.
#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed"
#define SHARDKIT_IVDEP _Pragma("clang loop vectorize(assume_safety)")
#else
#define SHARDKIT_IVDEP _Pragma("GCC ivdep")
#endif

namespace shardkit::internal {
namespace {

template <typename T>
SHARDKIT_INLINE T Load(const std::byte* array, int64_t index) {
  T value;
  std::memcpy(&value, array + index * sizeof(T), sizeof(T));
  return value;
}

template <typename T>
SHARDKIT_INLINE void Store(std::byte* array, int64_t index, T value) {
  std::memcpy(array + index * sizeof(T), &value, sizeof(T));
}

// Which NaN an instruction returns depends on the processor and on the order in
// which the compiler put the operands, so all NaNs become the same one.
template <typename T>
SHARDKIT_INLINE T Canonical(T value) {
  return std::isnan(value) ? std::numeric_limits<T>::quiet_NaN() : value;
}

// Sums, products and bitwise operations see signed integers as unsigned ones,
// which wrap to the same bits.
template <ReduceOp kOp, typename T>
SHARDKIT_INLINE T Apply(T a, T b) {
  constexpr bool kFloat = std::is_floating_point_v<T>;
  if constexpr (kOp == ReduceOp::kMin || kOp == ReduceOp::kMax) {
    const T chosen = (kOp == ReduceOp::kMin ? b < a : a < b) ? b : a;
    if constexpr (kFloat) {
      return std::isunordered(a, b) ? std::numeric_limits<T>::quiet_NaN()
                                    : chosen;
    }
    return chosen;
  } else if constexpr (kFloat) {
    return Canonical(kOp == ReduceOp::kSum ? a + b : a * b);
  } else {
    const std::common_type_t<T, unsigned> wide = a;  // Not promoted to int.
    if (kOp == ReduceOp::kSum) return static_cast<T>(wide + b);
    if (kOp == ReduceOp::kProduct) return static_cast<T>(wide * b);
    if (kOp == ReduceOp::kBitAnd) return static_cast<T>(wide & b);
    return static_cast<T>(kOp == ReduceOp::kBitOr ? wide | b : wide ^ b);
  }
}

// An element is kParts numbers: two for the sum of complex ones.
template <ReduceOp kOp, typename T, int kParts = 1>
SHARDKIT_INLINE void Combine(const std::byte* lhs, const std::byte* rhs,
                             std::byte* out, int64_t count) {
  count *= kParts;
  SHARDKIT_IVDEP
  for (int64_t i = 0; i < count; ++i) {
    Store(out, i, Apply<kOp>(Load<T>(lhs, i), Load<T>(rhs, i)));
  }
}

template <ReduceOp kOp>
SHARDKIT_INLINE void CombineBools(const std::byte* lhs, const std::byte* rhs,
                                  std::byte* out, int64_t count) {
  SHARDKIT_IVDEP
  for (int64_t i = 0; i < count; ++i) {
    Store(out, i,
          Apply<kOp, uint8_t>(Load<uint8_t>(lhs, i) != 0,
                              Load<uint8_t>(rhs, i) != 0));
  }
}

// The textbook formula, without std::complex's recovery of infinities.
template <typename T>
SHARDKIT_INLINE void MultiplyComplex(const std::byte* lhs, const std::byte* rhs,
                                     std::byte* out, int64_t count) {
  SHARDKIT_IVDEP
  for (int64_t i = 0; i < count; ++i) {
    const T a = Load<T>(lhs, 2 * i);
    const T b = Load<T>(lhs, 2 * i + 1);
    const T c = Load<T>(rhs, 2 * i);
    const T d = Load<T>(rhs, 2 * i + 1);
    Store(out, 2 * i, Canonical(a * c - b * d));
    Store(out, 2 * i + 1, Canonical(a * d + b * c));
  }
}

template <typename T, int kParts = 1>
SHARDKIT_INLINE void Divide(std::byte* values, int64_t count, int64_t divisor) {
  const auto by = static_cast<T>(divisor);
  for (int64_t i = 0; i < count * kParts; ++i) {
    Store(values, i, Load<T>(values, i) / by);
  }
}

template <typename Half>
SHARDKIT_INLINE void Widen(const std::byte* in, std::byte* out, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    Store(out, i, static_cast<float>(Half::FromBits(Load<uint16_t>(in, i))));
  }
}

template <typename Half>
SHARDKIT_INLINE void Narrow(const std::byte* in, std::byte* out,
                            int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    Store(out, i, Half(Load<float>(in, i)).bits);
  }
}

struct Portable {
  template <auto kLoop, typename... Args>
  static void Run(Args... args) {
    kLoop(args...);
  }

  static void WidenF16(const std::byte* in, std::byte* out, int64_t count) {
    Widen<Float16>(in, out, count);
  }

  static void NarrowF16(const std::byte* in, std::byte* out, int64_t count) {
    Narrow<Float16>(in, out, count);
  }
};

#ifdef __x86_64__
// Leaves FMA off: a fused product would round differently.
#define SHARDKIT_AVX2 __attribute__((target("avx2,f16c")))

struct Avx2 {
  static bool Available() {
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx2") &&
           __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
  }

  template <auto kLoop, typename... Args>
  SHARDKIT_AVX2 static void Run(Args... args) {
    kLoop(args...);
  }

  SHARDKIT_AVX2 static void WidenF16(const std::byte* in, std::byte* out,
                                     int64_t count) {
    int64_t i = 0;
    for (; i + 8 <= count; i += 8) {
      _mm256_storeu_ps(reinterpret_cast<float*>(out + 4 * i),
                       _mm256_cvtph_ps(_mm_loadu_si128(
                           reinterpret_cast<const __m128i*>(in + 2 * i))));
    }
    Widen<Float16>(in + 2 * i, out + 4 * i, count - i);
  }

  SHARDKIT_AVX2 static void NarrowF16(const std::byte* in, std::byte* out,
                                      int64_t count) {
    int64_t i = 0;
    for (; i + 8 <= count; i += 8) {
      const __m256 wide =
          _mm256_loadu_ps(reinterpret_cast<const float*>(in + 4 * i));
      _mm_storeu_si128(reinterpret_cast<__m128i*>(out + 2 * i),
                       _mm256_cvtps_ph(wide, _MM_FROUND_TO_NEAREST_INT));
    }
    Narrow<Float16>(in + 4 * i, out + 2 * i, count - i);
  }
};
#endif  // __x86_64__

template <typename Set>
class KernelTable {
 public:
  static ReduceKernels Find(DType dtype, ReduceOp op) {
    switch (dtype) {
      case DType::kBool:
        return Bool(op);
      case DType::kU8:
        return Integer<uint8_t>(op);
      case DType::kI8:
        return Integer<int8_t>(op);
      case DType::kU16:
        return Integer<uint16_t>(op);
      case DType::kI16:
        return Integer<int16_t>(op);
      case DType::kU32:
        return Integer<uint32_t>(op);
      case DType::kI32:
        return Integer<int32_t>(op);
      case DType::kU64:
        return Integer<uint64_t>(op);
      case DType::kI64:
        return Integer<int64_t>(op);
      case DType::kF32:
        return Float<float>(op);
      case DType::kF64:
        return Float<double>(op);
      case DType::kC64:
        return Complex<float>(op);
      case DType::kC128:
        return Complex<double>(op);
      case DType::kF16: {
        ReduceKernels kernels = Float<float>(op);
        kernels.widen = Set::WidenF16;
        kernels.narrow = Set::NarrowF16;
        return kernels;
      }
      case DType::kBF16: {
        ReduceKernels kernels = Float<float>(op);
        kernels.widen = Set::template Run<Widen<BFloat16>>;
        kernels.narrow = Set::template Run<Narrow<BFloat16>>;
        return kernels;
      }
      default:
        return {};
    }
  }

 private:
  using Op = ReduceOp;

  template <auto kCombine>
  static ReduceKernels With() {
    return {Set::template Run<kCombine>};
  }

  template <auto kCombine, auto kDivide>
  static ReduceKernels With() {
    return {Set::template Run<kCombine>, Set::template Run<kDivide>};
  }

  static ReduceKernels Bool(Op op) {
    switch (op) {
      case Op::kSum:
      case Op::kMax:
      case Op::kBitOr:
        return With<CombineBools<Op::kBitOr>>();
      case Op::kProduct:
      case Op::kMin:
      case Op::kBitAnd:
        return With<CombineBools<Op::kBitAnd>>();
      case Op::kBitXor:
        return With<CombineBools<Op::kBitXor>>();
      default:
        return {};
    }
  }

  template <typename T>
  static ReduceKernels Integer(Op op) {
    using U = std::make_unsigned_t<T>;
    switch (op) {
      case Op::kSum:
        return With<Combine<Op::kSum, U>>();
      case Op::kProduct:
        return With<Combine<Op::kProduct, U>>();
      case Op::kMin:
        return With<Combine<Op::kMin, T>>();
      case Op::kMax:
        return With<Combine<Op::kMax, T>>();
      case Op::kBitAnd:
        return With<Combine<Op::kBitAnd, U>>();
      case Op::kBitOr:
        return With<Combine<Op::kBitOr, U>>();
      case Op::kBitXor:
        return With<Combine<Op::kBitXor, U>>();
      default:
        return {};
    }
  }

  template <typename T>
  static ReduceKernels Float(Op op) {
    switch (op) {
      case Op::kSum:
      case Op::kAvg:
        return With<Combine<Op::kSum, T>, Divide<T>>();
      case Op::kProduct:
        return With<Combine<Op::kProduct, T>, Divide<T>>();
      case Op::kMin:
        return With<Combine<Op::kMin, T>, Divide<T>>();
      case Op::kMax:
        return With<Combine<Op::kMax, T>, Divide<T>>();
      default:
        return {};
    }
  }

  template <typename T>
  static ReduceKernels Complex(Op op) {
    switch (op) {
      case Op::kSum:
      case Op::kAvg:
        return With<Combine<Op::kSum, T, 2>, Divide<T, 2>>();
      case Op::kProduct:
        return With<MultiplyComplex<T>, Divide<T, 2>>();
      default:
        return {};
    }
  }
};

}  // namespace

ReduceKernels FindReduceKernels(DType dtype, ReduceOp op,
                                [[maybe_unused]] InstructionSet set) {
#ifdef __x86_64__
  static const bool has_avx2 = Avx2::Available();
  if (set == InstructionSet::kBest && has_avx2) {
    return KernelTable<Avx2>::Find(dtype, op);
  }
#endif
  return KernelTable<Portable>::Find(dtype, op);
}

}  // namespace shardkit::internal
