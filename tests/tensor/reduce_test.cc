#include "shardkit/tensor/kernels/reduce.h"

#include <algorithm>
#include <cmath>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <iterator>
#include <limits>
#include <random>
#include <type_traits>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/tests/support/status_matchers.h"

namespace shardkit::internal {
namespace {

using Bytes = std::vector<std::byte>;
using Op = ReduceOp;

constexpr Op kAllOps[] = {Op::kSum, Op::kAvg,    Op::kProduct, Op::kMin,
                          Op::kMax, Op::kBitAnd, Op::kBitOr,   Op::kBitXor};

template <typename T>
Bytes ToBytes(const std::vector<T>& values) {
  const auto* first = reinterpret_cast<const std::byte*>(values.data());
  return {first, first + values.size() * sizeof(T)};
}

// Folds `inputs` from the left at odd addresses, in place where widths allow.
Bytes Fold(const Reducer& reducer, const std::vector<Bytes>& inputs,
           int64_t divisor, bool into_rhs) {
  const auto count =
      static_cast<int64_t>(inputs[0].size()) / reducer.element_bytes();
  const auto misalign = [](Bytes bytes) {
    bytes.insert(bytes.begin(), std::byte{0});
    return bytes;
  };
  Bytes lhs = misalign(inputs[0]);
  for (size_t i = 1; i < inputs.size(); ++i) {
    const bool last = i + 1 == inputs.size();
    Bytes rhs = misalign(inputs[i]);
    Bytes fresh(1 + count * (last ? reducer.element_bytes()
                                  : reducer.accumulator_bytes()));
    Bytes& preferred = into_rhs ? rhs : lhs;
    Bytes& out = preferred.size() == fresh.size() ? preferred : fresh;
    reducer.Step(lhs.data() + 1, rhs.data() + 1, out.data() + 1, count, i == 1,
                 last, divisor);
    lhs.swap(out);
  }
  return {lhs.begin() + 1, lhs.end()};
}

void ExpectFold(DType dtype, Op op, const std::vector<Bytes>& inputs,
                const Bytes& expected) {
  const auto divisor = static_cast<int64_t>(op == Op::kAvg ? inputs.size() : 1);
  for (InstructionSet set : AvailableInstructionSets()) {
    ASSERT_OK_AND_ASSIGN(const Reducer reducer,
                         Reducer::Create(dtype, op, set));
    for (bool into_rhs : {false, true}) {
      EXPECT_TRUE(Fold(reducer, inputs, divisor, into_rhs) == expected)
          << op << " of " << inputs.size() << " times " << expected.size()
          << " bytes of " << dtype << ", instruction set "
          << InstructionSetName(set);
    }
  }
}

// Compares with `reference`, which reduces the elements at one index.
template <typename T>
void CheckAgainst(DType dtype, absl::Span<const Op> ops,
                  T (*generate)(std::mt19937_64&),
                  T (*reference)(Op, const std::vector<T>&)) {
  std::mt19937_64 random(7);
  for (Op op : ops) {
    for (int count : {0, 1, 37, 1101}) {
      for (int ranks : {2, 3, 5}) {
        std::vector<Bytes> inputs(ranks, Bytes(count * sizeof(T)));
        std::vector<T> expected;
        std::vector<T> column(ranks);
        for (int i = 0; i < count; ++i) {
          for (int rank = 0; rank < ranks; ++rank) {
            column[rank] = generate(random);
            std::memcpy(&inputs[rank][i * sizeof(T)], &column[rank], sizeof(T));
          }
          expected.push_back(reference(op, column));
        }
        ExpectFold(dtype, op, inputs, ToBytes(expected));
      }
    }
  }
}

template <typename T>
T RandomInteger(std::mt19937_64& random) {
  return static_cast<T>(random());
}

template <typename T>
T ReduceIntegers(Op op, const std::vector<T>& values) {
  T total = values[0];
  for (size_t i = 1; i < values.size(); ++i) {
    const T value = values[i];
    if (op == Op::kSum) __builtin_add_overflow(total, value, &total);
    if (op == Op::kProduct) __builtin_mul_overflow(total, value, &total);
    if (op == Op::kMin) total = std::min(total, value);
    if (op == Op::kMax) total = std::max(total, value);
    if (op == Op::kBitAnd) total &= value;
    if (op == Op::kBitOr) total |= value;
    if (op == Op::kBitXor) total ^= value;
  }
  return total;
}

constexpr Op kIntegerOps[] = {Op::kSum,    Op::kProduct, Op::kMin,   Op::kMax,
                              Op::kBitAnd, Op::kBitOr,   Op::kBitXor};

template <typename... T>
void CheckIntegers() {
  (CheckAgainst<T>(DTypeOf<T>(), kIntegerOps, RandomInteger<T>,
                   ReduceIntegers<T>),
   ...);
}

TEST(ReduceTest, IntegersWrap) {
  CheckIntegers<int8_t, uint8_t, int16_t, uint16_t, int32_t, uint32_t, int64_t,
                uint64_t>();
}

template <typename T>
void CheckEveryPairOfBytes() {
  std::vector<T> a, b;
  for (int bits = 0; bits < 0x10000; ++bits) {
    a.push_back(static_cast<T>(bits));
    b.push_back(static_cast<T>(bits >> 8));
  }
  for (Op op : kIntegerOps) {
    std::vector<T> expected(a.size());
    for (size_t i = 0; i < a.size(); ++i) {
      expected[i] = ReduceIntegers<T>(op, {a[i], b[i]});
    }
    ExpectFold(DTypeOf<T>(), op, {ToBytes(a), ToBytes(b)}, ToBytes(expected));
  }
}

TEST(ReduceTest, EveryPairOfBytes) {
  CheckEveryPairOfBytes<int8_t>();
  CheckEveryPairOfBytes<uint8_t>();
}

TEST(ReduceTest, AnyNonZeroBoolIsTrue) {
  CheckAgainst<uint8_t>(
      DType::kBool, kIntegerOps,
      [](std::mt19937_64& random) -> uint8_t {
        return random() % 2 == 0 ? 0 : random();
      },
      [](Op op, const std::vector<uint8_t>& values) -> uint8_t {
        const size_t unset = std::count(values.begin(), values.end(), 0);
        if (op == Op::kBitXor) return (values.size() - unset) % 2;
        const bool any = op == Op::kSum || op == Op::kMax || op == Op::kBitOr;
        return any ? unset < values.size() : unset == 0;
      });
}

template <typename T>
using Accumulator = std::conditional_t<sizeof(T) == 2, float, T>;

template <typename T>
T RandomFloat(std::mt19937_64& random) {
  using Limits = std::numeric_limits<Accumulator<T>>;
  const Accumulator<T> special[] = {Limits::quiet_NaN(),
                                    Limits::infinity(),
                                    Limits::denorm_min(),
                                    Limits::max(),
                                    0,
                                    65504,
                                    0x1p-20};
  const Accumulator<T> magnitude =
      random() % 8 == 0 ? special[random() % std::size(special)]
                        : static_cast<Accumulator<T>>(random() % 100000) / 997;
  return T(random() % 2 == 0 ? magnitude : -magnitude);
}

template <typename T>
T OneNaN(T value) {
  return std::isnan(value) ? std::numeric_limits<T>::quiet_NaN() : value;
}

template <typename T>
T ReduceFloats(Op op, const std::vector<T>& values) {
  auto total = static_cast<Accumulator<T>>(values[0]);
  for (size_t i = 1; i < values.size(); ++i) {
    const auto value = static_cast<Accumulator<T>>(values[i]);
    if (op == Op::kSum || op == Op::kAvg) total += value;
    if (op == Op::kProduct) total *= value;
    if ((op == Op::kMin && value < total) ||
        (op == Op::kMax && value > total) || std::isnan(value)) {
      total = value;
    }
  }
  if (op == Op::kAvg) total /= static_cast<Accumulator<T>>(values.size());
  return T(OneNaN(total));
}

template <typename... T>
void CheckFloats() {
  (CheckAgainst<T>(DTypeOf<T>(),
                   {Op::kSum, Op::kAvg, Op::kProduct, Op::kMin, Op::kMax},
                   RandomFloat<T>, ReduceFloats<T>),
   ...);
}

TEST(ReduceTest, FloatsMatchScalarArithmeticBitForBit) {
  CheckFloats<Float16, BFloat16, float, double>();
}

template <typename T>
void CheckComplex() {
  using Complex = std::complex<T>;
  CheckAgainst<Complex>(
      DTypeOf<Complex>(), {Op::kSum, Op::kAvg, Op::kProduct},
      [](std::mt19937_64& random) {
        return Complex{RandomFloat<T>(random), RandomFloat<T>(random)};
      },
      [](Op op, const std::vector<Complex>& values) {
        Complex total = values[0];
        for (size_t i = 1; i < values.size(); ++i) {
          const Complex by = values[i];
          total =
              op != Op::kProduct
                  ? total + by
                  : Complex(
                        total.real() * by.real() - total.imag() * by.imag(),
                        total.real() * by.imag() + total.imag() * by.real());
        }
        const auto divisor = static_cast<T>(op == Op::kAvg ? values.size() : 1);
        return Complex(OneNaN(total.real() / divisor),
                       OneNaN(total.imag() / divisor));
      });
}

TEST(ReduceTest, ComplexNumbers) {
  CheckComplex<float>();
  CheckComplex<double>();
}

TEST(ReduceTest, HalvesRoundOnlyOnce) {
  const auto one = [](auto value) { return ToBytes(std::vector{value}); };
  const Bytes unit = one(BFloat16(1));
  ExpectFold(DType::kBF16, Op::kSum, {one(BFloat16(256)), unit, unit},
             one(BFloat16(258)));
  const Bytes largest = one(Float16(65504));
  ExpectFold(DType::kF16, Op::kAvg, {largest, largest, largest}, largest);
}

TEST(ReduceTest, HalvesMayKeepTheirF32Sums) {
  constexpr int kCount = 1101;
  for (InstructionSet set : AvailableInstructionSets()) {
    ASSERT_OK_AND_ASSIGN(
        const Reducer reducer,
        Reducer::Create(DType::kBF16, Op::kAvg, DType::kF32, set));
    Bytes out(kCount * sizeof(float));
    reducer.Step(ToBytes(std::vector(kCount, BFloat16(4096))).data(),
                 ToBytes(std::vector(kCount, BFloat16(1))).data(), out.data(),
                 kCount, /*first=*/true, /*last=*/true, /*divisor=*/2);
    EXPECT_TRUE(out == ToBytes(std::vector(kCount, 2048.5F)));
  }
  EXPECT_THAT(Reducer::Create(DType::kBF16, Op::kSum, DType::kF64),
              IsInvalid("BF16 into F64"));
  EXPECT_THAT(Reducer::Create(DType::kI16, Op::kSum, DType::kF32),
              IsInvalid("I16 into F32"));
}

template <typename Half>
void CheckEveryHalf() {
  std::vector<Half> all;
  all.reserve(0x10000);
  for (int bits = 0; bits < 0x10000; ++bits) {
    all.push_back(Half::FromBits(bits));
  }
  // Each meets a constant, its negative, its neighbour, and one at random.
  std::vector<std::vector<Half>> others(4, all);
  std::fill(others[0].begin(), others[0].end(), Half(0.3F));
  std::rotate(others[1].begin(), others[1].begin() + 0x8000, others[1].end());
  std::rotate(others[2].begin(), others[2].begin() + 1, others[2].end());
  std::shuffle(others[3].begin(), others[3].end(), std::mt19937_64(7));
  for (Op op : {Op::kSum, Op::kAvg, Op::kProduct, Op::kMin, Op::kMax}) {
    for (const std::vector<Half>& other : others) {
      std::vector<Half> expected(all.size());
      std::vector<Half> pair(2);
      for (size_t i = 0; i < all.size(); ++i) {
        pair[0] = all[i];
        pair[1] = other[i];
        expected[i] = ReduceFloats(op, pair);
      }
      ExpectFold(DTypeOf<Half>(), op, {ToBytes(all), ToBytes(other)},
                 ToBytes(expected));
    }
  }
}

TEST(ReduceTest, VectorConversionsAgreeOnEveryHalf) {
  CheckEveryHalf<Float16>();
  CheckEveryHalf<BFloat16>();
}

TEST(ReduceTest, RefusesUndefinedPairs) {
  EXPECT_THAT(Reducer::Create(DType::kI32, Op::kAvg),
              IsInvalid("I32 with avg"));
  EXPECT_THAT(Reducer::Create(DType::kBool, Op::kAvg),
              IsInvalid("BOOL with avg"));
  EXPECT_THAT(
      Reducer::Create(DType::kBF16, Op::kBitOr),
      IsInvalid("with bor; expected one of sum, avg, product, min, max"));
  EXPECT_THAT(Reducer::Create(DType::kC64, Op::kMin),
              IsInvalid("C64 with min"));
  EXPECT_THAT(Reducer::Create(DType::kF32, static_cast<Op>(99)),
              IsInvalid("with unknown"));
  for (Op op : kAllOps) {
    for (DType dtype : {DType::kF4, DType::kF6E2M3, DType::kF8E4M3}) {
      EXPECT_THAT(Reducer::Create(dtype, op), IsInvalid("can only be copied"));
    }
  }
}

}  // namespace
}  // namespace shardkit::internal
