#include "shardkit/tensor/copy.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/tensor/kernels/aliasing.h"
#include "shardkit/tensor/kernels/byte_view.h"
#include "shardkit/tensor/kernels/uncached_stores.h"
#include "shardkit/tests/support/status_matchers.h"

namespace shardkit {
namespace {

using internal::ByteView;
using internal::MayShareMemory;
using Bytes = std::vector<std::byte>;

// A view into random bytes.
struct Sample {
  Bytes memory;
  TensorView view;
};

// The position of each element, in row-major order: the reference that
// everything here is compared with.
std::vector<int64_t> ElementOffsets(const ConstTensorView& view) {
  std::vector<int64_t> offsets = {0};
  for (int dim = 0; dim < view.ndim(); ++dim) {
    const int64_t size = view.shape()[dim];
    const int64_t stride = view.strides()[dim];
    std::vector<int64_t> finer;
    for (int64_t offset : offsets) {
      for (int64_t i = 0; i < size; ++i) finer.push_back(offset + i * stride);
    }
    offsets.swap(finer);
  }
  return offsets;
}

// Where in `memory` each byte of the view's stream lies.
std::vector<int64_t> BytePositions(const ConstTensorView& view,
                                   const Bytes& memory) {
  const int64_t bits = BitWidth(view.dtype());
  const int64_t start = (view.data() - memory.data()) * 8;
  std::vector<int64_t> positions;
  for (int64_t offset : ElementOffsets(view)) {
    const int64_t first = start + offset * bits;
    for (int64_t bit = (first + 7) / 8 * 8; bit < first + bits; bit += 8) {
      positions.push_back(bit / 8);
    }
  }
  return positions;
}

std::string Describe(const ConstTensorView& view) {
  return TensorType{view.dtype(), view.shape()}.ToString() + " with strides " +
         DimsToString(view.strides());
}

class CopyTest : public testing::Test {
 protected:
  int64_t Between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random_() % (high - low + 1));
  }

  Bytes RandomBytes(int64_t count) {
    Bytes bytes(count);
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(random_() >> 8);
    return bytes;
  }

  // Unaligned, and ending where its memory does so that sanitizers see
  // overruns.
  Sample MakeSample(DType dtype, const Dims& shape, const Dims& strides) {
    int64_t extent = 1;
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      extent += std::max<int64_t>(shape[dim] - 1, 0) * strides[dim];
    }
    const int64_t skip = Between(0, 9);
    Sample sample{RandomBytes(skip + (extent * BitWidth(dtype) + 7) / 8), {}};
    sample.view =
        TensorView::Create(sample.memory.data() + skip, dtype, shape, strides)
            .value();
    return sample;
  }

  Dims RandomShape(DType dtype) {
    Dims shape(Between(BitWidth(dtype) < 8 ? 1 : 0, 6));
    int64_t room = 600;
    for (int64_t& size : shape) {
      size = Between(0, 60) == 0
                 ? 0
                 : Between(
                       1, std::min<int64_t>(room, Between(0, 2) == 0 ? 70 : 4));
      room /= std::max<int64_t>(size, 1);
    }
    std::shuffle(shape.begin(), shape.end(), random_);
    if (BitWidth(dtype) < 8) shape.back() *= 4;
    return shape;
  }

  // Permuted, padded and stepped at random, and broadcast unless `writable`.
  Sample RandomSample(DType dtype, const Dims& shape, bool writable) {
    const int packed = BitWidth(dtype) < 8 ? 1 : 0;
    std::vector<int> order(shape.size());
    std::iota(order.rbegin(), order.rend(), 0);
    if (Between(0, 1) == 0)
      std::shuffle(order.begin() + packed, order.end(), random_);
    Dims strides(shape.size());
    int64_t stride = packed == 0 && Between(0, 5) == 0 ? 2 : 1;
    for (int dim : order) {
      const bool may_broadcast = !writable && (packed == 0 || dim != order[0]);
      strides[dim] = may_broadcast && Between(0, 7) == 0 ? 0 : stride;
      stride *= std::max<int64_t>(shape[dim], 1);
      if (Between(0, 2) == 0) stride += Between(1, 3) * (packed == 1 ? 4 : 1);
    }
    return MakeSample(dtype, shape, strides);
  }

  Box RandomBox(const Shape& shape) {
    Box box = Box::Whole(shape);
    for (int dim = 0; dim < shape.ndim(); ++dim) {
      if (Between(0, 2) == 0) continue;
      box.offsets[dim] = Between(0, shape[dim] - 1);
      box.sizes[dim] = Between(1, shape[dim] - box.offsets[dim]);
    }
    return box;
  }

  // Also checks that no byte around or between the elements changes.
  static void CheckCopy(const Sample& from, const Sample& to) {
    const std::vector<int64_t> reads = BytePositions(from.view, from.memory);
    const std::vector<int64_t> writes = BytePositions(to.view, to.memory);
    Bytes expected = to.memory;
    for (size_t i = 0; i < reads.size(); ++i)
      expected[writes[i]] = from.memory[reads[i]];
    ASSERT_OK(Copy(from.view, to.view));
    ASSERT_TRUE(to.memory == expected)
        << Describe(from.view) << " to " << Describe(to.view);
    ASSERT_TRUE(BitwiseEqual(from.view, to.view));
  }

  void CheckRange(const Sample& sample) {
    SCOPED_TRACE(Describe(sample.view));
    const std::vector<int64_t> positions =
        BytePositions(sample.view, sample.memory);
    const ByteView stream(sample.view);
    ASSERT_EQ(stream.size(), static_cast<int64_t>(positions.size()));
    if (stream.size() > 0) {
      ASSERT_EQ(stream.contiguous(),
                sample.view.is_contiguous() ? sample.view.data() : nullptr);
    }
    const int64_t begin = Between(0, 3) == 0 ? 0 : Between(0, stream.size());
    const int64_t rest = stream.size() - begin;
    const int64_t count = Between(0, 3) == 0 ? rest : Between(0, rest);

    Bytes packed = RandomBytes(count + 2);
    Bytes expected = packed;
    for (int64_t i = 0; i < count; ++i)
      expected[i + 1] = sample.memory[positions[begin + i]];
    stream.Pack(begin, count, packed.data() + 1);
    ASSERT_TRUE(packed == expected) << count << " bytes from " << begin;

    if (!internal::CheckWritable(sample.view).ok()) return;
    const Bytes incoming = RandomBytes(count);
    expected = sample.memory;
    for (int64_t i = 0; i < count; ++i)
      expected[positions[begin + i]] = incoming[i];
    stream.Unpack(begin, count, incoming.data());
    ASSERT_TRUE(sample.memory == expected) << count << " bytes from " << begin;
  }

 private:
  std::mt19937_64 random_{20240229};
};

TEST_F(CopyTest, RandomLayoutsOfEveryDType) {
  for (DType dtype : AllDTypes()) {
    for (int i = 0; i < 150; ++i) {
      const Dims shape = RandomShape(dtype);
      const Sample from = RandomSample(dtype, shape, /*writable=*/false);
      const Sample to = RandomSample(dtype, shape, /*writable=*/true);
      ASSERT_NO_FATAL_FAILURE(CheckCopy(from, to));
      ASSERT_NO_FATAL_FAILURE(CheckRange(from));
      ASSERT_NO_FATAL_FAILURE(CheckRange(to));
    }
  }
}

TEST_F(CopyTest, EveryRowWidth) {
  for (int64_t width = 1; width <= 300; ++width) {
    const Sample from = MakeSample(DType::kU8, {11, width}, {width + 3, 1});
    const Sample to = MakeSample(DType::kU8, {11, width}, {width + 1, 1});
    ASSERT_NO_FATAL_FAILURE(CheckCopy(from, to));
  }
}

TEST_F(CopyTest, TransposesAroundTileEdges) {
  for (DType dtype :
       {DType::kU8, DType::kF16, DType::kF32, DType::kF64, DType::kC128}) {
    for (const Dims& shape :
         {Dims{16, 16}, Dims{17, 31}, Dims{129, 65}, Dims{63, 259},
          Dims{515, 18}, Dims{3, 1100}, Dims{1100, 3}}) {
      const Sample from = MakeSample(dtype, shape, {1, shape[0] + 1});
      const Sample to = MakeSample(dtype, shape, {shape[1] + 2, 1});
      ASSERT_NO_FATAL_FAILURE(CheckCopy(from, to));
      ASSERT_NO_FATAL_FAILURE(CheckRange(from));
    }
  }
}

TEST_F(CopyTest, CopiesLargeEnoughToBypassTheCaches) {
  for (int64_t width :
       {int64_t{300}, int64_t{4099}, internal::kMinUncachedBytes + 77}) {
    const int64_t rows = internal::kMinUncachedBytes / width + 1;
    const int64_t pitch = width + 2;
    const Tensor from = Tensor::Empty(DType::kU8, {rows, width}).value();
    const Bytes pattern = RandomBytes(65521);
    for (int64_t i = 0; i < from.num_bytes(); i += 65521) {
      std::memcpy(from.data() + i, pattern.data(),
                  std::min<int64_t>(65521, from.num_bytes() - i));
    }
    const Tensor to = Tensor::Zeros(DType::kU8, {rows, pitch}).value();
    ASSERT_OK(Copy(from, to.Narrow(1, 1, width).value()));
    for (int64_t row = 0; row < rows; ++row) {
      const std::byte* written = to.data() + row * pitch;
      ASSERT_EQ(std::memcmp(written + 1, from.data() + row * width, width), 0);
      ASSERT_EQ(written[0] | written[pitch - 1], std::byte{0});
    }
  }
}

TEST_F(CopyTest, PackedRowsMayEndInsideAByteIfTheyAreAdjacent) {
  const Sample from = MakeSample(DType::kF4, {3, 2, 3}, {8, 3, 1});
  CheckCopy(from, MakeSample(DType::kF4, {3, 2, 3}, {6, 3, 1}));
  CheckRange(from);
}

TEST_F(CopyTest, OverlappingViewsReadTheOldValues) {
  for (int i = 0; i < 300; ++i) {
    const Sample whole = MakeSample(DType::kU16, {9, 9}, {9, 1});
    const Box box = RandomBox(whole.view.shape());
    const TensorView to = whole.view.Slice(box).value();
    const TensorView from = whole.view.Transpose(0, i % 2)
                                .value()
                                .Slice({{0, 0}, box.sizes})
                                .value();
    const Tensor before = Clone(from).value();
    ASSERT_OK(Copy(from, to));
    ASSERT_TRUE(BitwiseEqual(before, to)) << box;
  }
}

TEST_F(CopyTest, RefusesMismatchesAndBadTargets) {
  Sample a = MakeSample(DType::kF32, {2, 3}, {3, 1});
  EXPECT_THAT(Copy(a.view, a.view.Transpose(0, 1).value()),
              IsInvalid("F32[2, 3] to F32[3, 2]"));
  EXPECT_THAT(Copy(a.view, MakeSample(DType::kI32, {2, 3}, {3, 1}).view),
              IsInvalid("to I32[2, 3]"));
  for (const Dims& strides : {Dims{0, 1}, Dims{2, 1}, Dims{1, 1}}) {
    const Sample aliased = MakeSample(DType::kF32, {2, 3}, strides);
    EXPECT_THAT(Copy(a.view, aliased.view), IsInvalid("overlap each other"));
    EXPECT_THAT(FillZero(aliased.view), IsInvalid("overlap each other"));
  }
  const TensorView gpu = TensorView::Create(a.view.data(), DType::kF32, {2, 3},
                                            {}, Device::Parse("hip:0").value())
                             .value();
  const auto refused =
      StatusIs(absl::StatusCode::kUnimplemented, testing::HasSubstr("hip:0"));
  EXPECT_THAT(Copy(gpu, a.view), refused);
  EXPECT_THAT(Copy(a.view, gpu), refused);
  EXPECT_THAT(Clone(gpu), refused);
  EXPECT_FALSE(BitwiseEqual(gpu, gpu));
  EXPECT_THAT(Fill(a.view, a.view), IsInvalid("one element of F32"));
  EXPECT_THAT(Fill(a.view, MakeSample(DType::kI32, {}, {}).view),
              IsInvalid("fill with I32[]"));
}

TEST_F(CopyTest, FillsExactlyTheElements) {
  for (DType dtype : AllDTypes()) {
    for (int i = 0; i < 20; ++i) {
      const Sample to =
          i == 0 ? MakeSample(dtype, {20004}, {1})
                 : RandomSample(dtype, RandomShape(dtype), /*writable=*/true);
      const std::vector<int64_t> positions = BytePositions(to.view, to.memory);
      Bytes expected = to.memory;
      for (int64_t position : positions) expected[position] = std::byte{0};
      ASSERT_OK(FillZero(to.view));
      ASSERT_TRUE(to.memory == expected) << Describe(to.view);

      if (BitWidth(dtype) < 8) continue;
      const Bytes value = RandomBytes(BitWidth(dtype) / 8);
      for (size_t j = 0; j < positions.size(); ++j)
        expected[positions[j]] = value[j % value.size()];
      ASSERT_OK(Fill(to.view,
                     ConstTensorView::Create(value.data(), dtype, {}).value()));
      ASSERT_TRUE(to.memory == expected) << Describe(to.view);
    }
  }
}

TEST_F(CopyTest, BitwiseEqualSeesOneBit) {
  const Sample sample = MakeSample(DType::kF32, {100, 90}, {1, 101});
  const Tensor clone = Clone(sample.view).value();
  for (int64_t position : {int64_t{0}, int64_t{20000}, clone.num_bytes() - 1}) {
    EXPECT_TRUE(BitwiseEqual(sample.view, clone));
    clone.data()[position] ^= std::byte{1};
    EXPECT_FALSE(BitwiseEqual(sample.view, clone));
    clone.data()[position] ^= std::byte{1};
  }
  EXPECT_FALSE(BitwiseEqual(clone, clone.Reshape({-1}).value()));
}

TEST_F(CopyTest, SharingIsExactForBoxesOfOneTensor) {
  const Tensor tensor = Tensor::Empty(DType::kF32, {5000, 3, 7, 5}).value();
  for (int i = 0; i < 3000; ++i) {
    const Box a = RandomBox(tensor.shape());
    const Box b = RandomBox(tensor.shape());
    ASSERT_EQ(
        MayShareMemory(tensor.Slice(a).value(),
                       tensor.Slice(b).value().Transpose(0, i % 4).value()),
        internal::Overlaps(a, b))
        << a << " and " << b;
  }
}

TEST_F(CopyTest, SharingIsNeverMissed) {
  Bytes memory(1024);
  const auto random_view = [&] {
    return ConstTensorView::Create(
               &memory[Between(0, 60)],
               Between(0, 1) == 0 ? DType::kU8 : DType::kF32,
               {Between(1, 4), Between(1, 4)}, {Between(0, 20), Between(0, 20)})
        .value();
  };
  for (int i = 0; i < 3000; ++i) {
    const ConstTensorView a = random_view();
    const ConstTensorView b = random_view();
    const std::vector<int64_t> in_a = BytePositions(a, memory);
    const std::vector<int64_t> in_b = BytePositions(b, memory);
    if (std::find_first_of(in_a.begin(), in_a.end(), in_b.begin(),
                           in_b.end()) != in_a.end()) {
      ASSERT_TRUE(MayShareMemory(a, b)) << Describe(a) << ", " << Describe(b);
    }
  }
}

}  // namespace
}  // namespace shardkit
