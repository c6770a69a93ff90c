// Reductions and casts give the same bits whatever the caller's floating-point
// mode.

#include <cfenv>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "shardkit/tensor/float16.h"
#include "shardkit/tensor/kernels/cast.h"
#include "shardkit/tensor/kernels/reduce.h"
#include "shardkit/tests/support/reference_casts.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit {
namespace {

// Each returns false if this processor lacks the mode.
bool FlushSubnormalsToZero() {
#if defined(__x86_64__)
  __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#elif defined(__aarch64__)
  asm volatile("msr fpcr, %0" : : "r"(uint64_t{1} << 24));
#else
  return false;
#endif
  return true;
}
bool RoundUpwards() { return std::fesetround(FE_UPWARD) == 0; }
bool RoundTowardsZero() { return std::fesetround(FE_TOWARDZERO) == 0; }

// Expects the same result in each mode, and that the mode is left as it was.
void ExpectSameInEveryMode(const std::function<std::string()>& compute) {
  const std::string expected = compute();
  for (const auto set :
       {FlushSubnormalsToZero, RoundUpwards, RoundTowardsZero}) {
    std::fenv_t original;
    std::fegetenv(&original);
    if (!set()) continue;
    const auto probe = [] {
      const volatile float tiny = 1e-40F;
      const volatile float third = 1.0F / 3;
      return internal::FloatToBits(tiny * 1.5F) ^
             internal::FloatToBits(third * third);
    };
    const volatile uint32_t before = probe();
    const std::string actual = compute();
    const volatile uint32_t after = probe();
    std::fesetenv(&original);
    EXPECT_TRUE(actual == expected);
    EXPECT_TRUE(before == after);
  }
}

TEST(FloatModeTest, DoesNotChangeReductions) {
  constexpr int64_t kCount = 20000;
  for (const DType dtype :
       {DType::kF16, DType::kBF16, DType::kF32, DType::kF64, DType::kC64}) {
    for (const ReduceOp op :
         {ReduceOp::kSum, ReduceOp::kAvg, ReduceOp::kProduct, ReduceOp::kMax}) {
      const auto reducer = internal::Reducer::Create(dtype, op);
      if (!reducer.ok()) continue;  // Complex numbers have no order.
      SCOPED_TRACE(std::string(DTypeName(dtype)) + " " +
                   std::string(ReduceOpName(op)));
      const Tensor a = Noise(dtype, {kCount}, 1);
      const Tensor b = Noise(dtype, {kCount}, 2);
      // The first half is subnormal: its elements' top two bytes are nearly 0.
      const int bytes = dtype == DType::kC64 ? 4 : reducer->element_bytes();
      for (int64_t i = bytes; i <= a.num_bytes() / 2; i += bytes) {
        for (const Tensor& tensor : {a, b}) {
          tensor.data()[i - 1] = std::byte{0};
          tensor.data()[i - 2] &= std::byte{0x0f};
        }
      }
      ExpectSameInEveryMode([&] {
        std::string out(a.num_bytes(), '\0');
        reducer->Step(a.data(), b.data(),
                      reinterpret_cast<std::byte*>(out.data()), kCount,
                      /*first=*/true, /*last=*/true,
                      op == ReduceOp::kAvg ? 3 : 1);
        return out;
      });
    }
  }
}

TEST(FloatModeTest, DoesNotChangeCastsOfTensors) {
  for (const DType from : kCastDTypes) {
    // Noise in F64 would nearly all lie outside the others' ranges.
    const Tensor in = ReferenceCast(Noise(DType::kF32, {5000}, 1), from);
    for (const DType to : kCastDTypes) {
      SCOPED_TRACE(testing::Message() << from << " to " << to);
      const Tensor out = Noise(to, {5000}, 2);
      ExpectSameInEveryMode([&] {
        internal::CastCopy(in, out);
        return std::string(reinterpret_cast<const char*>(out.data()),
                           out.num_bytes());
      });
    }
  }
}

TEST(FloatModeTest, DoesNotChangeCasts) {
  ExpectSameInEveryMode([] {
    std::vector<uint32_t> results;
    for (uint32_t bits = 0; bits < 0x48000000; bits += 0x7ff1) {
      const volatile float value = internal::BitsToFloat(bits);
      results.push_back(Float16(value).bits << 16 | BFloat16(value).bits);
      results.push_back(
          internal::FloatToBits(static_cast<float>(Float16::FromBits(bits))));
    }
    return std::string(reinterpret_cast<const char*>(results.data()),
                       4 * results.size());
  });
}

}  // namespace
}  // namespace shardkit
