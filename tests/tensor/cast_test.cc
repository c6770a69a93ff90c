#include "shardkit/tensor/kernels/cast.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "gtest/gtest.h"
#include "shardkit/tensor/copy.h"
#include "shardkit/tensor/kernels/byte_view.h"
#include "shardkit/tests/support/reference_casts.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit::internal {
namespace {

void ForEachCast(absl::FunctionRef<void(DType from, DType to)> check) {
  for (const DType from : kCastDTypes) {
    for (const DType to : kCastDTypes) {
      if (from == to) continue;
      SCOPED_TRACE(testing::Message() << from << " to " << to);
      check(from, to);
    }
  }
}

// Every value of 8 or 16 bits. A wider dtype gets each pattern of its top 16
// bits, over lower ones that make a tie, a tie's neighbours or noise.
Tensor CastInputs(DType dtype) {
  const int bits = BitWidth(dtype);
  const int low = std::max(bits - 16, 0);
  const int64_t count = int64_t{low > 0 ? 4 : 1} << (bits - low);
  Tensor inputs = Tensor::Empty(dtype, {count}).value();
  std::mt19937_64 random(3);
  for (int64_t i = 0; i < count; ++i) {
    uint64_t value = i;
    if (low > 0) {
      const uint64_t tie = random() % 16 << (low - 4);
      const uint64_t lows[] = {0, tie, tie + (random() % 2 == 0 ? 1 : -1),
                               random()};
      value = value / 4 << low | (lows[i % 4] & ((uint64_t{1} << low) - 1));
    }
    std::memcpy(inputs.data() + i * bits / 8, &value, bits / 8);
  }
  return inputs;
}

TEST(CastTest, EveryInstructionSetMatchesTheReference) {
  ForEachCast([](DType from, DType to) {
    const Tensor in = CastInputs(from);
    const Tensor expected = ReferenceCast(in, to);
    for (const InstructionSet set : AvailableInstructionSets()) {
      const Tensor out = Noise(to, in.shape().dims(), 1);
      CastElements(from, in.data(), to, out.data(), in.num_elements(), set);
      EXPECT_TRUE(BitwiseEqual(out, expected)) << InstructionSetName(set);
    }
  });
}

TEST(CastTest, TakesAnyLengthAtOddAddressesAndWritesNoMore) {
  ForEachCast([](DType from, DType to) {
    const Tensor values = Noise(from, {140}, 2);
    const std::string in = "x" + BytesOf(values);
    const std::string all = BytesOf(ReferenceCast(values, to));
    for (const InstructionSet set : AvailableInstructionSets()) {
      for (int count = 0; count <= values.num_elements(); ++count) {
        const std::string expected =
            "x" + all.substr(0, count * BitWidth(to) / 8) + "xxxxxxxx";
        std::string out(expected.size(), 'x');
        CastElements(from, reinterpret_cast<const std::byte*>(&in[1]), to,
                     reinterpret_cast<std::byte*>(&out[1]), count, set);
        ASSERT_EQ(out, expected) << count << " on " << InstructionSetName(set);
      }
    }
  });
}

// A rank that relays a cast's elements casts them back, to pass them on.
TEST(CastTest, WhatArrivedSurvivesBeingPassedOn) {
  ForEachCast([](DType from, DType to) {
    if (WireDType(from, to) == to) return;
    const Tensor first = ReferenceCast(CastInputs(from), to);
    EXPECT_TRUE(SameBits(ReferenceCast(ReferenceCast(first, from), to), first));
  });
}

TEST(CastTest, OnlyFloatsOfSixDTypesCast) {
  const auto casts = [](DType dtype) {
    return std::count(std::begin(kCastDTypes), std::end(kCastDTypes), dtype);
  };
  for (const DType from : AllDTypes()) {
    for (const DType to : AllDTypes()) {
      EXPECT_EQ(CanCast(from, to), from == to || (casts(from) && casts(to)));
    }
  }
}

// Noise of that shape, with its dimensions stored in any order, and some gaps.
Tensor NoiseInAnyOrder(DType dtype, const Ints& shape,
                       std::mt19937_64& random) {
  std::vector<int> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  if (random() % 3 != 0) std::shuffle(order.begin(), order.end(), random);
  Ints stored(shape.size());
  for (size_t d = 0; d < shape.size(); ++d) {
    stored[order[d]] = shape[d] + (random() % 4 == 0 ? 2 : 0);
  }
  Tensor tensor = Noise(dtype, stored, random()).Permute(order).value();
  for (int d = 0; d < tensor.ndim(); ++d) {
    tensor = tensor.Narrow(d, 0, shape[d]).value();
  }
  return tensor;
}

TEST(CastTest, TakesAnyStridesWholeOrInSlices) {
  std::mt19937_64 random(5);
  ForEachCast([&](DType from, DType to) {
    for (const Ints& shape :
         {Ints{}, Ints{0, 3}, Ints{150, 131}, Ints{3, 70, 67}, Ints{6000, 3},
          Ints{5, 1, 7, 2}}) {
      const Tensor in = NoiseInAnyOrder(from, shape, random);
      const Tensor expected = ReferenceCast(in, to);
      const Tensor whole = NoiseInAnyOrder(to, shape, random);
      CastCopy(in, whole);
      ASSERT_TRUE(SameBits(whole, expected));

      const Tensor packed = Noise(to, shape, 1);
      const Tensor unpacked = NoiseInAnyOrder(to, shape, random);
      const Tensor contiguous = Clone(in).value();
      for (int64_t begin = 0; begin < in.num_bytes();) {
        const int64_t count =
            std::min<int64_t>(random() % 9000, in.num_bytes() - begin);
        CopySliceUnchecked(in, packed, begin, count);
        CopySliceUnchecked(contiguous, unpacked, begin, count);
        begin += count;
      }
      ASSERT_TRUE(SameBits(packed, expected));
      ASSERT_TRUE(SameBits(unpacked, expected));
    }
  });
}

TEST(CastTest, ReadsARepeatedRow) {
  const Tensor row = Noise(DType::kF32, {50}, 1);
  const ConstTensorView in =
      ConstTensorView::Create(row.data(), DType::kF32, {300, 50}, {0, 1})
          .value();
  const Tensor out = Blank({DType::kBF16, in.shape()});
  CastCopy(in, out);
  EXPECT_TRUE(SameBits(out, ReferenceCast(in, DType::kBF16)));
}

}  // namespace
}  // namespace shardkit::internal
