// The kernels and the pool, within one process, against the host's own bits.

#include <cstdint>
#include <cstring>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/tensor/copy.h"
#include "shardkit/tensor/cuda/copy_queue.h"
#include "shardkit/tensor/cuda/cuda.h"
#include "shardkit/tensor/cuda/device_copy.h"
#include "shardkit/tests/cuda/gpus.h"
#include "shardkit/tests/support/reference_casts.h"
#include "shardkit/tests/support/status_matchers.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit {
namespace {

using GpuKernelTest = GpuTest;
using internal::CopyAnywhere;
using internal::CopyQueue;

// Noise in which the top 16 bits of the elements take every value in turn, so
// that it has each exponent, subnormal numbers, infinities and NaNs.
Tensor EveryExponent(DType dtype, int64_t count, uint64_t seed) {
  Tensor tensor = Noise(dtype, {count}, seed);
  const int64_t size = BitWidth(dtype) / 8;
  for (int64_t i = 0; i < count && size >= 2; ++i) {
    const auto top = static_cast<uint16_t>(i * (2 * seed + 1));
    if (i % 3 == 0) std::memset(tensor.data() + i * size, 0, size);
    std::memcpy(tensor.data() + (i + 1) * size - 2, &top, 2);
  }
  return tensor;
}

// The same elements, `shift` bytes into a block of the first GPU.
Tensor Shifted(const Tensor& tensor, int shift) {
  const Tensor bytes = Noise(DType::kU8, {tensor.num_bytes() + shift}, 0);
  std::memcpy(bytes.data() + shift, tensor.data(), tensor.num_bytes());
  const Tensor placed = Placed(bytes, Gpu(0));
  return Tensor::Borrow(
      *TensorView::Create(placed.data() + shift, tensor.dtype(),
                          tensor.shape().dims(), {}, Gpu(0)),
      [placed] {});
}

TEST_F(GpuKernelTest, CastsWithTheHostsBits) {
  InOneProcess([] {
    for (const DType from : kCastDTypes) {
      const Tensor values = EveryExponent(from, (1 << 16) + 4, 0);
      for (const DType to : kCastDTypes) {
        const Tensor expected = Noise(to, values.shape(), 1);
        ASSERT_OK(CopyAnywhere(values, expected));
        // Whole vectors, an odd count, and unaligned elements.
        for (const auto& [cut, shift] : {std::pair(0, 0), {1, 8}, {0, 3}}) {
          const int64_t count = values.num_elements() - cut;
          const Tensor out = Shifted(Noise(to, {count}, 2), shift);
          ASSERT_OK(
              CopyAnywhere(Shifted(*values.Narrow(0, 0, count), shift), out));
          EXPECT_TRUE(Holds(out, Gpu(0), *expected.Narrow(0, 0, count)))
              << from << " to " << to << ", shifted by " << shift;
        }
      }
    }
  });
}

TEST_F(GpuKernelTest, TransposesInTilesAndCastsOnTheWay) {
  InOneProcess([] {
    for (const auto& [from, to] : {std::pair(DType::kU8, DType::kU8),
                                   {DType::kBF16, DType::kBF16},
                                   {DType::kF32, DType::kF32},
                                   {DType::kI64, DType::kI64},
                                   {DType::kC128, DType::kC128},
                                   {DType::kF32, DType::kBF16},
                                   {DType::kF8E4M3, DType::kF64}}) {
      for (const Dims& shape : {Dims{3, 70, 129}, {1, 257, 260}, {17, 2, 16}}) {
        for (const auto& order : {std::vector{0, 2, 1}, {2, 1, 0}, {1, 2, 0}}) {
          const Tensor values = Noise(from, shape, 3).Permute(order).value();
          const Tensor expected = Noise(to, values.shape(), 4);
          const Tensor out = Placed(expected, Gpu(0));
          ASSERT_OK(CopyAnywhere(values, expected));
          ASSERT_OK(CopyAnywhere(Placed(values, Gpu(0)), out));
          EXPECT_TRUE(Holds(out, Gpu(0), expected)) << from << " to " << to;
        }
      }
    }
  });
}

TEST_F(GpuKernelTest, EveryKernelCastsAtAnyAddress) {
  InOneProcess([] {
    for (const auto& [from, to] : {std::pair(DType::kF32, DType::kBF16),
                                   {DType::kF16, DType::kF64},
                                   {DType::kF64, DType::kF32}}) {
      // Batched and alone, by single elements and by fours.
      for (const int64_t side : {7, 8, 257, 520}) {
        const Tensor values = Noise(from, {side, side}, 1);
        for (const auto& [shift, dim] : {std::pair(1, 0), {1, 1}, {4, 0}}) {
          const Tensor in = Shifted(values, shift).Transpose(0, dim).value();
          const Tensor out = Shifted(Noise(to, {side, side}, 2), shift);
          ASSERT_OK(CopyAnywhere(in, out));
          EXPECT_TRUE(
              Holds(out, Gpu(0), ReferenceCast(*values.Transpose(0, dim), to)))
              << from << " to " << to << ", " << side << ", " << shift;
        }
      }
    }
  });
}

TEST_F(GpuKernelTest, ReadsAndWritesPinnedMemoryWithAnyStrides) {
  InOneProcess([] {
    const Tensor values = Noise(DType::kF32, {300, 200}, 5);
    const Tensor pinned = Tensor::EmptyPinned(DType::kF32, {300, 200}).value();
    ASSERT_OK(Copy(values, pinned));
    for (const Tensor& view :
         {*pinned.Transpose(0, 1), *pinned.Narrow(1, 3, 150),
          *pinned.Narrow(1, 3, 2)}) {
      const Tensor expected = ReferenceCast(view, DType::kF16);
      const Tensor out = Placed(Noise(DType::kF16, view.shape(), 6), Gpu(0));
      ASSERT_OK(CopyAnywhere(view, out));
      EXPECT_TRUE(Holds(out, Gpu(0), expected));
      ASSERT_OK(CopyAnywhere(out, view));
      EXPECT_TRUE(SameBits(view, ReferenceCast(expected, DType::kF32)));
    }
  });
}

// Three steps: the first, one on accumulators, and the last.
void CheckReduction(const internal::Reducer& reducer, int64_t count,
                    int shift) {
  const DType dtype = reducer.dtype();
  const Tensor sums =
      Noise(DType::kU8, {count * reducer.accumulator_bytes()}, 1);
  const Tensor result =
      Noise(reducer.widens() ? DType::kF32 : dtype, {count}, 2);
  std::vector<Tensor> host = {sums, result};
  for (int i = 0; i < 4; ++i)
    host.push_back(EveryExponent(dtype, count, 97 * i));
  std::vector<Tensor> device;
  device.reserve(host.size());
  for (const Tensor& tensor : host) device.push_back(Shifted(tensor, shift));

  CopyQueue queue;
  const auto step = [&](int lhs, int rhs, int out, int64_t divisor) {
    reducer.Step(host[lhs].data(), host[rhs].data(), host[out].data(), count,
                 lhs != 0, out != 0, divisor);
    queue.Reduce(0, internal::PlanReduce(reducer, device[lhs].data(),
                                         device[rhs].data(), device[out].data(),
                                         count, lhs != 0, out != 0, divisor));
    queue.WaitForAll();
    ASSERT_OK(queue.status());
    EXPECT_TRUE(Holds(device[out], Gpu(0), host[out]))
        << reducer.op() << " of " << dtype << ", shifted by " << shift;
  };
  step(2, 3, 0, 3);
  step(0, 4, 0, 3);
  step(0, 5, 1, 3);
  step(2, 4, 1, 1);  // And a whole reduction of two.
}

TEST_F(GpuKernelTest, ReducesWithTheHostsBits) {
  InOneProcess([] {
    int reducers = 0;
    for (const DType dtype :
         {DType::kBool, DType::kU8, DType::kI8, DType::kU16, DType::kI16,
          DType::kU32, DType::kI32, DType::kU64, DType::kI64, DType::kF16,
          DType::kBF16, DType::kF32, DType::kF64, DType::kC64, DType::kC128}) {
      for (int op = 0; op <= static_cast<int>(ReduceOp::kBitXor); ++op) {
        for (const DType result : {dtype, DType::kF32}) {
          const auto reducer = internal::Reducer::Create(
              dtype, static_cast<ReduceOp>(op), result);
          if (!reducer.ok()) continue;
          ++reducers;
          const bool is_float =
              internal::Reducer::Create(dtype, ReduceOp::kAvg).ok();
          CheckReduction(*reducer, is_float ? 65539 : 4099, 0);
          CheckReduction(*reducer, 301, 3);
          CheckReduction(*reducer, 301, 2 << op % 3);
        }
      }
    }
    EXPECT_EQ(reducers, 104);
  });
}

TEST_F(GpuKernelTest, CopiesManySmallTensorsTogether) {
  InOneProcess([] {
    std::vector<Tensor> from, to, expected;
    CopyQueue queue;
    for (int i = 0; i < 130; ++i) {
      const Tensor values = Noise(DType::kF32, {1 + i % 7, 3 * i + 2}, i)
                                .Narrow(1, 1, 3 * i + 1)
                                .value();
      expected.push_back(ReferenceCast(values, kCastDTypes[i % 6]));
      from.push_back(Placed(values, Gpu(0)));
      to.push_back(
          Placed(Noise(kCastDTypes[i % 6], values.shape(), 0), Gpu(0)));
      if (kCastDTypes[i % 6] == DType::kF32) expected.back() = values;
      queue.Copy(from.back(), to.back());
    }
    queue.WaitForAll();
    ASSERT_OK(queue.status());
    for (int i = 0; i < 130; ++i)
      EXPECT_TRUE(Holds(to[i], Gpu(0), expected[i])) << i;
  });
}

TEST_F(GpuKernelTest, CopiesMoreWordsThan32BitsCount) {
  constexpr int64_t kRow = 65537;
  constexpr int64_t kRows = 65540;
  InOneProcess([] {
    const absl::StatusOr<Tensor> out =
        Tensor::Empty(DType::kU8, {kRows, kRow}, Gpu(0));
    if (absl::IsResourceExhausted(out.status())) {
      GTEST_SKIP() << "this GPU has less than 4 GiB to spare";
    }
    // Row i starts at element i.
    const Tensor values = Noise(DType::kU8, {kRows + kRow}, 7);
    const Tensor placed = Placed(values, Gpu(0));
    ASSERT_OK(Copy(*ConstTensorView::Create(placed.data(), DType::kU8,
                                            {kRows, kRow}, {1, 1}, Gpu(0)),
                   *out));
    for (const int64_t row :
         {int64_t{0}, int64_t{32768}, kRows - 5, kRows - 1}) {
      EXPECT_TRUE(Holds(*out->Narrow(0, row, 1)->Reshape({kRow}), Gpu(0),
                        *values.Narrow(0, row, kRow)));
    }
  });
}

TEST_F(GpuKernelTest, ADroppedTensorIsNeitherWaitedForNorReusedTooEarly) {
  InOneProcess([] {
    ASSERT_OK(SetCudaDevice(0));
    ASSERT_OK(Tensor::Zeros(DType::kI64, {1 << 16}, Gpu(0)));
    const Tensor value = Iota({1 << 16}, 1);
    Tensor dropped = Placed(Iota({1 << 16}), Gpu(0));
    const std::byte* const address = dropped.data();
    void* const stream = Runtime().CreateStream().value();
    const auto written = Runtime().CreateEvent().value();
    const std::vector<Tensor> pending = WriteLate(value, dropped, stream);
    ASSERT_OK(Runtime().RecordEvent(written, stream));

    dropped = Tensor();
    const Tensor next = Tensor::Zeros(DType::kI64, {1 << 16}, Gpu(0)).value();
    EXPECT_FALSE(Runtime().QueryEvent(written).value());
    EXPECT_NE(next.data(), address);
    ASSERT_OK(Runtime().SynchronizeStream(stream));
    EXPECT_TRUE(Holds(next, Gpu(0), *Tensor::Zeros(DType::kI64, {1 << 16})));
    ASSERT_OK(SetCudaDevice(CudaDeviceCount().value() - 1));
  });
}

}  // namespace
}  // namespace shardkit
