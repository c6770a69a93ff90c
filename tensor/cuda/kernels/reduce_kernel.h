#ifndef SHARDKIT_TENSOR_CUDA_KERNELS_REDUCE_KERNEL_H_
#define SHARDKIT_TENSOR_CUDA_KERNELS_REDUCE_KERNEL_H_

// The kernel that reduces; see kernels.h for what a kernel has.

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "shardkit/tensor/cuda/kernels/launches.h"
#include "shardkit/tensor/cuda/kernels/words.h"
#include "shardkit/tensor/elements/formats.h"
#include "shardkit/tensor/elements/operations.h"

namespace shardkit::internal::kernel {

// Each kind of addend says how it becomes an accumulator, and back.

template <typename T>
struct PlainAddends {
  using Addend = T;
  using Accumulator = T;
  SHARDKIT_ANYWHERE static T Widen(T value) { return value; }
  SHARDKIT_ANYWHERE static T Narrow(T value) { return value; }
};

struct BoolAddends : PlainAddends<uint8_t> {
  SHARDKIT_ANYWHERE static uint8_t Widen(uint8_t value) { return value != 0; }
};

template <typename Format>
struct HalfAddends {
  using Addend = uint16_t;
  using Accumulator = float;
  SHARDKIT_ANYWHERE static float Widen(uint16_t bits) {
    return Format::ToF32(bits);
  }
  SHARDKIT_ANYWHERE static uint16_t Narrow(float value) {
    return Format::FromF32(value);
  }
};

template <typename Kind>
struct Reduce {
  using Launch = KernelReduce;
  struct Shared {};

  static int64_t Tasks(const Launch& step) {
    return DivideUp(step.count, int64_t{kPackLanes} * kBlockThreads);
  }

  template <typename Block>
  SHARDKIT_ANYWHERE static void Run(const Launch& step, int64_t task,
                                    const Block& block, Shared&) {
    block.ForEachThread([&](int thread) {
      const int64_t first = (task * kBlockThreads + thread) * kPackLanes;
      if (first + kPackLanes <= step.count)
        return Step<kPackLanes>(step, first);
      for (int64_t i = first; i < step.count; ++i) Step<1>(step, i);
    });
  }

 private:
  using Addend = typename Kind::Addend;
  using Accumulator = typename Kind::Accumulator;
  static constexpr int kPackLanes = 16 / sizeof(Addend);

  template <typename Visit>
  SHARDKIT_ANYWHERE static void WithOperation(Launch::Op op, Visit visit) {
    if constexpr (std::is_integral_v<Accumulator>) {
      if (op == Launch::Op::kAnd) return visit(element::BitAnd());
      if (op == Launch::Op::kOr) return visit(element::BitOr());
      if (op == Launch::Op::kXor) return visit(element::BitXor());
    }
    if constexpr (std::is_arithmetic_v<Accumulator>) {
      if (op == Launch::Op::kMin) return visit(element::Min());
      if (op == Launch::Op::kMax) return visit(element::Max());
    }
    if (op == Launch::Op::kProduct) return visit(element::Product());
    visit(element::Sum());
  }

  template <typename T>
  SHARDKIT_ANYWHERE static T Divide(T value, int64_t divisor) {
    if constexpr (std::is_integral_v<T>) {
      return value;
    } else if constexpr (std::is_floating_point_v<T>) {
      return element::Canonical(value / static_cast<T>(divisor));
    } else {
      return {Divide(value.real, divisor), Divide(value.imaginary, divisor)};
    }
  }

  template <int kLanes>
  SHARDKIT_ANYWHERE static Pack<Accumulator, kLanes> LoadAddends(
      const std::byte* array, int64_t first) {
    const auto addends =
        LoadPack<Addend, kLanes>(array + first * sizeof(Addend));
    Pack<Accumulator, kLanes> wide;
    SHARDKIT_UNROLL
    for (int i = 0; i < kLanes; ++i)
      wide.lane[i] = Kind::Widen(addends.lane[i]);
    return wide;
  }

  template <int kLanes>
  SHARDKIT_ANYWHERE static void Step(const Launch& step, int64_t first) {
    const int64_t wide_offset = first * int64_t{sizeof(Accumulator)};
    auto sums = step.lhs_accumulates
                    ? LoadPack<Accumulator, kLanes>(step.lhs + wide_offset)
                    : LoadAddends<kLanes>(step.lhs, first);
    const auto addends = LoadAddends<kLanes>(step.rhs, first);
    WithOperation(step.op, [&](auto operation) {
      SHARDKIT_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        sums.lane[i] = decltype(operation)::Of(sums.lane[i], addends.lane[i]);
      }
    });
    if (step.divisor != 1) {
      SHARDKIT_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        sums.lane[i] = Divide(sums.lane[i], step.divisor);
      }
    }
    if (step.out_accumulates) return StorePack(step.out + wide_offset, sums);
    Pack<Addend, kLanes> results;
    SHARDKIT_UNROLL
    for (int i = 0; i < kLanes; ++i)
      results.lane[i] = Kind::Narrow(sums.lane[i]);
    StorePack(step.out + first * sizeof(Addend), results);
  }
};

// Calls `visit` with the kind of addend that `number` is.
template <typename Visit>
auto WithAddends(Number number, Visit visit) {
  switch (number) {
    case Number::kBool:
      return visit(BoolAddends());
    case Number::kI8:
      return visit(PlainAddends<int8_t>());
    case Number::kU16:
      return visit(PlainAddends<uint16_t>());
    case Number::kI16:
      return visit(PlainAddends<int16_t>());
    case Number::kU32:
      return visit(PlainAddends<uint32_t>());
    case Number::kI32:
      return visit(PlainAddends<int32_t>());
    case Number::kU64:
      return visit(PlainAddends<uint64_t>());
    case Number::kI64:
      return visit(PlainAddends<int64_t>());
    case Number::kF16:
      return visit(HalfAddends<F16Format>());
    case Number::kBF16:
      return visit(HalfAddends<BF16Format>());
    case Number::kF32:
      return visit(PlainAddends<float>());
    case Number::kF64:
      return visit(PlainAddends<double>());
    case Number::kC64:
      return visit(PlainAddends<element::Complex<float>>());
    case Number::kC128:
      return visit(PlainAddends<element::Complex<double>>());
    default:
      return visit(PlainAddends<uint8_t>());
  }
}

}  // namespace shardkit::internal::kernel

#endif  // SHARDKIT_TENSOR_CUDA_KERNELS_REDUCE_KERNEL_H_
