#include "shardkit/tensor/kernels/reduce_kernels.h"

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "shardkit/tensor/elements/operations.h"
#include "shardkit/tensor/kernels/vector_loop.h"

namespace shardkit::internal {
namespace vector_loop {
namespace {

using element::BitAnd;
using element::BitOr;
using element::BitXor;
using element::Canonical;
using element::Max;
using element::Min;
using element::Product;
using element::Sum;

// An element is kParts numbers: two for the sum of complex ones.
template <typename Operation, typename T, int kParts = 1>
SHARDKIT_INLINE void Combine(const std::byte* lhs, const std::byte* rhs,
                             std::byte* out, int64_t count) {
  count *= kParts;
  SHARDKIT_IVDEP
  for (int64_t i = 0; i < count; ++i) {
    Store(out, i, Operation::Of(Load<T>(lhs, i), Load<T>(rhs, i)));
  }
}

// Adds the two BF16 numbers in `a` to those in `b`. Each becomes an F32 by a
// mask or a shift, so no element has to change its lane.
SHARDKIT_INLINE uint32_t AddBF16Pairs(uint32_t a, uint32_t b) {
  constexpr uint32_t kUpper = 0xffff0000;
  uint32_t upper =
      FloatToBits(Canonical(BitsToFloat(a & kUpper) + BitsToFloat(b & kUpper)));
  uint32_t lower =
      FloatToBits(Canonical(BitsToFloat(a << 16) + BitsToFloat(b << 16)));
  // Rounds to nearest, ties to even. That leaves the canonical NaN as it is.
  upper += 0x7fff + ((upper >> 16) & 1);
  lower += 0x7fff + ((lower >> 16) & 1);
  return (upper & kUpper) | (lower >> 16);
}

SHARDKIT_INLINE void AddBF16(const std::byte* lhs, const std::byte* rhs,
                             std::byte* out, int64_t count) {
  const int64_t pairs = count / 2;
  SHARDKIT_IVDEP
  for (int64_t i = 0; i < pairs; ++i) {
    Store(out, i, AddBF16Pairs(Load<uint32_t>(lhs, i), Load<uint32_t>(rhs, i)));
  }
  if (count % 2 == 0) return;
  Store(out, count - 1,
        static_cast<uint16_t>(AddBF16Pairs(Load<uint16_t>(lhs, count - 1),
                                           Load<uint16_t>(rhs, count - 1))));
}

template <typename Operation>
SHARDKIT_INLINE void CombineBools(const std::byte* lhs, const std::byte* rhs,
                                  std::byte* out, int64_t count) {
  SHARDKIT_IVDEP
  for (int64_t i = 0; i < count; ++i) {
    Store(out, i,
          Operation::template Of<uint8_t>(Load<uint8_t>(lhs, i) != 0,
                                          Load<uint8_t>(rhs, i) != 0));
  }
}

template <typename T>
SHARDKIT_INLINE void MultiplyComplex(const std::byte* lhs, const std::byte* rhs,
                                     std::byte* out, int64_t count) {
  using Number = element::Complex<T>;
  SHARDKIT_IVDEP
  for (int64_t i = 0; i < count; ++i) {
    const Number product =
        Product::Of(Number{Load<T>(lhs, 2 * i), Load<T>(lhs, 2 * i + 1)},
                    Number{Load<T>(rhs, 2 * i), Load<T>(rhs, 2 * i + 1)});
    Store(out, 2 * i, product.real);
    Store(out, 2 * i + 1, product.imaginary);
  }
}

template <typename T, int kParts = 1>
SHARDKIT_INLINE void Divide(std::byte* values, int64_t count, int64_t divisor) {
  const auto by = static_cast<T>(divisor);
  for (int64_t i = 0; i < count * kParts; ++i) {
    Store(values, i, Load<T>(values, i) / by);
  }
}

template <typename Set>
class KernelTable {
 public:
  static const ReduceKernels* Find(DType dtype, ReduceOp op) {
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
      case DType::kF16:
      case DType::kF32:
        return Float<float>(op);
      case DType::kBF16:
        if (op != Op::kSum && op != Op::kAvg) return Float<float>(op);
        return With<Combine<Sum, float>, Divide<float>, AddBF16>();
      case DType::kF64:
        return Float<double>(op);
      case DType::kC64:
        return Complex<float>(op);
      case DType::kC128:
        return Complex<double>(op);
      default:
        return nullptr;
    }
  }

 private:
  using Op = ReduceOp;

  // The loops are in the order of the struct's members.
  template <auto... kLoops>
  static const ReduceKernels* With() {
    static constexpr ReduceKernels kKernels = {Set::template Run<kLoops>...};
    return &kKernels;
  }

  static const ReduceKernels* Bool(Op op) {
    switch (op) {
      case Op::kSum:
      case Op::kMax:
      case Op::kBitOr:
        return With<CombineBools<BitOr>>();
      case Op::kProduct:
      case Op::kMin:
      case Op::kBitAnd:
        return With<CombineBools<BitAnd>>();
      case Op::kBitXor:
        return With<CombineBools<BitXor>>();
      default:
        return nullptr;
    }
  }

  template <typename T>
  static const ReduceKernels* Integer(Op op) {
    using U = std::make_unsigned_t<T>;
    switch (op) {
      case Op::kSum:
        return With<Combine<Sum, U>>();
      case Op::kProduct:
        return With<Combine<Product, U>>();
      case Op::kMin:
        return With<Combine<Min, T>>();
      case Op::kMax:
        return With<Combine<Max, T>>();
      case Op::kBitAnd:
        return With<Combine<BitAnd, U>>();
      case Op::kBitOr:
        return With<Combine<BitOr, U>>();
      case Op::kBitXor:
        return With<Combine<BitXor, U>>();
      default:
        return nullptr;
    }
  }

  template <typename T>
  static const ReduceKernels* Float(Op op) {
    switch (op) {
      case Op::kSum:
      case Op::kAvg:
        return With<Combine<Sum, T>, Divide<T>>();
      case Op::kProduct:
        return With<Combine<Product, T>, Divide<T>>();
      case Op::kMin:
        return With<Combine<Min, T>, Divide<T>>();
      case Op::kMax:
        return With<Combine<Max, T>, Divide<T>>();
      default:
        return nullptr;
    }
  }

  template <typename T>
  static const ReduceKernels* Complex(Op op) {
    switch (op) {
      case Op::kSum:
      case Op::kAvg:
        return With<Combine<Sum, T, 2>, Divide<T, 2>>();
      case Op::kProduct:
        return With<MultiplyComplex<T>, Divide<T, 2>>();
      default:
        return nullptr;
    }
  }
};

}  // namespace
}  // namespace vector_loop

const ReduceKernels* FindReduceKernels(DType dtype, ReduceOp op,
                                       InstructionSet set) {
  return vector_loop::WithSet(set, [=](auto tag) {
    return vector_loop::KernelTable<decltype(tag)>::Find(dtype, op);
  });
}

}  // namespace shardkit::internal
