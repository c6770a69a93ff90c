#include <complex>
#include <cstdint>
#include <limits>
#include <string>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/tensor/box.h"
#include "shardkit/tensor/device.h"
#include "shardkit/tensor/dtype.h"
#include "shardkit/tensor/shape.h"
#include "shardkit/tests/support/status_matchers.h"

namespace shardkit {
namespace {

using internal::ChunkInterval;
using internal::Intersect;
using internal::Interval;
using internal::Overlaps;

constexpr int64_t kInt64Max = std::numeric_limits<int64_t>::max();

Shape ShapeOf(absl::Span<const int64_t> dims) {
  return Shape::Create(dims).value();
}

static_assert(DTypeOf<bool>() == DType::kBool);
static_assert(DTypeOf<const uint16_t>() == DType::kU16);
static_assert(DTypeOf<int64_t>() == DType::kI64);
static_assert(DTypeOf<BFloat16>() == DType::kBF16);
static_assert(DTypeOf<std::complex<float>>() == DType::kC64);

TEST(DTypeTest, NamesRoundTripAndStateTheWidth) {
  EXPECT_EQ(AllDTypes().size(), 23U);
  for (DType dtype : AllDTypes()) {
    const std::string name(DTypeName(dtype));
    EXPECT_EQ(ParseDType(name).value(), dtype);
    const size_t digit = name.find_first_of("123456789");
    EXPECT_EQ(BitWidth(dtype),
              name == "BOOL" ? 8 : std::stoi(name.substr(digit)));
  }
  EXPECT_EQ(DTypeName(DType::kF6E3M2), "F6_E3M2");
  EXPECT_EQ(DTypeName(DType::kF8E5M2Fnuz), "F8_E5M2FNUZ");
  EXPECT_THAT(ParseDType("f32"), IsInvalid("unknown dtype \"f32\""));
}

TEST(DeviceTest, ParsesAndPrints) {
  for (const char* text :
       {"cpu", "cpu:0", "cuda", "cuda:2147483647", "privateuseone:10"}) {
    EXPECT_EQ(Device::Parse(text).value().ToString(), text);
  }
  ASSERT_OK_AND_ASSIGN(const Device gpu, Device::Parse("cuda:300"));
  EXPECT_EQ(gpu.type(), "cuda");
  EXPECT_EQ(gpu.index(), 300);
  EXPECT_FALSE(gpu.is_cpu());
  EXPECT_EQ(Device::Parse("cpu").value(), Device());
  EXPECT_NE(Device::Parse("cpu:0").value(), Device());
  EXPECT_TRUE(Device::Parse("cpu:0").value().is_cpu());
}

TEST(DeviceTest, RefusesWhatPyTorchRefuses) {
  for (const char* text : {"", "gpu", "CPU", " cpu", ":0"}) {
    EXPECT_THAT(Device::Parse(text), IsInvalid("unknown type")) << text;
  }
  for (const char* text : {"cuda:", "cuda:01", "cuda:-1", "cuda:+1", "cuda:1 ",
                           "cuda:0:0", "cuda:2147483648"}) {
    EXPECT_THAT(Device::Parse(text), IsInvalid("bad index")) << text;
  }
}

TEST(ShapeTest, CountsElements) {
  EXPECT_EQ(Shape().num_elements(), 1);
  EXPECT_EQ(ShapeOf({2, 0, 3}).num_elements(), 0);
  EXPECT_EQ(ShapeOf({kInt64Max}).num_elements(), kInt64Max);
  EXPECT_EQ(ShapeOf({2, 3}).ToString(), "[2, 3]");
}

TEST(ShapeTest, RefusesImpossibleSizes) {
  EXPECT_THAT(Shape::Create({2, -1}), IsInvalid("negative"));
  EXPECT_THAT(Shape::Create({kInt64Max, 2}), IsInvalid("overflows"));
  EXPECT_THAT(Shape::Create({0, kInt64Max, 2}), IsInvalid("overflows"));
  EXPECT_OK(Shape::Create(Dims(64, 1)));
  EXPECT_THAT(Shape::Create(Dims(65, 1)), IsInvalid("65 dimensions"));
}

TEST(ShapeTest, NormalizesDims) {
  const Shape shape = ShapeOf({2, 3});
  EXPECT_EQ(shape.NormalizeDim(-2).value(), 0);
  EXPECT_EQ(shape.NormalizeDim(1).value(), 1);
  EXPECT_THAT(shape.NormalizeDim(2), IsInvalid("expected -2 to 1"));
  EXPECT_THAT(shape.NormalizeDim(-3), IsInvalid("dim -3"));
  EXPECT_THAT(Shape().NormalizeDim(0), IsInvalid("no dimensions"));
}

TEST(ByteSizeTest, IsExactOrAnError) {
  EXPECT_EQ(ByteSize(DType::kC128, Shape()).value(), 16);
  EXPECT_EQ(ByteSize(DType::kF4, ShapeOf({2, 3})).value(), 3);
  EXPECT_EQ(ByteSize(DType::kF6E2M3, ShapeOf({12})).value(), 9);
  EXPECT_EQ(ByteSize(DType::kU8, ShapeOf({kInt64Max})).value(), kInt64Max);
  EXPECT_EQ(ByteSize(DType::kF4, ShapeOf({kInt64Max - 1})).value(),
            kInt64Max / 2);
  EXPECT_THAT(ByteSize(DType::kF6E2M3, ShapeOf({6})),
              IsInvalid("inside a byte"));
  EXPECT_THAT(ByteSize(DType::kU16, ShapeOf({kInt64Max / 2 + 1})),
              IsInvalid("overflows"));
  EXPECT_THAT(ByteSize(static_cast<DType>(200), Shape()), IsInvalid("200"));
}

TEST(ChunkIntervalTest, FollowsTorchChunk) {
  EXPECT_EQ(ChunkInterval(5, 4, 1), (Interval{2, 2}));
  EXPECT_EQ(ChunkInterval(5, 4, 2), (Interval{4, 1}));
  EXPECT_EQ(ChunkInterval(5, 4, 3), (Interval{5, 0}));
  EXPECT_EQ(ChunkInterval(0, 4, 3), (Interval{0, 0}));
  EXPECT_EQ(ChunkInterval(5, 0, 0), (Interval{0, 0}));
  EXPECT_EQ(ChunkInterval(kInt64Max, 2, 1),
            (Interval{kInt64Max / 2 + 1, kInt64Max / 2}));
  EXPECT_EQ(ChunkInterval(kInt64Max, kInt64Max - 1, kInt64Max - 2),
            (Interval{kInt64Max, 0}));
}

TEST(BoxTest, Intersects) {
  const Box box{{1, 2}, {3, 4}};
  EXPECT_EQ(Intersect(box, {{2, 0}, {9, 3}}), (Box{{2, 2}, {2, 1}}));
  EXPECT_TRUE(Overlaps(box, {{3, 5}, {1, 1}}));
  for (const Box& apart :
       {Box{{4, 2}, {1, 4}}, Box{{2, 3}, {0, 1}}, Box{{1, 0}, {3, 1}}}) {
    EXPECT_FALSE(Overlaps(box, apart)) << apart;
    EXPECT_TRUE(Intersect(box, apart).empty()) << apart;
  }
}

TEST(BoxTest, HandlesZeroDimensionsAndHugeValues) {
  const Box point = Box::Whole(Shape());
  EXPECT_EQ(point.num_elements(), 1);
  EXPECT_TRUE(Overlaps(point, point));
  EXPECT_EQ(Intersect({{kInt64Max - 1}, {kInt64Max}}, {{5}, {kInt64Max}}),
            (Box{{kInt64Max - 1}, {6}}));
  EXPECT_EQ((Box{{0, 0}, {kInt64Max, 2}}).num_elements(), kInt64Max);
  EXPECT_EQ((Box{{0, 0, 0}, {kInt64Max, 2, 0}}).num_elements(), 0);
}

}  // namespace
}  // namespace shardkit
