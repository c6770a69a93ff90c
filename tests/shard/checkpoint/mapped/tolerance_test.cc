#include <cmath>
#include <limits>
#include <optional>
#include <vector>

#include "shardkit/shard/checkpoint/compare.h"
#include "shardkit/tests/shard/checkpoint/mapped/stored.h"

namespace shardkit {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

class Tolerance : public InScratch {
 protected:
  static Tensor Floats(const std::vector<float>& values) {
    return Tensor::FromValues({static_cast<int64_t>(values.size())}, values)
        .value();
  }

  // The difference that counts, if any. One that does not goes to `tolerated_`.
  std::optional<TensorDifference> Differ(const Tensor& a, const Tensor& b,
                                         std::optional<double> atol = {},
                                         std::optional<double> rtol = {}) {
    tolerated_.reset();
    const std::vector<TensorDifference> found =
        CompareCheckpoints(
            Stored(scratch_ + "a", {{"w", a}}),
            Stored(scratch_ + "b", {{"w", b}}),
            {nullptr, atol, rtol,
             [&](const TensorDifference& near) { tolerated_ = near; }})
            .value();
    if (found.empty()) return std::nullopt;
    return found.front();
  }

  std::optional<TensorDifference> tolerated_;
};

TEST_F(Tolerance, IsAbsolutePlusRelativeToTheSecond) {
  const Tensor a = Floats({1, 100, 3, 0.5});
  const Tensor b = Floats({1.25, 104, 3, 0});
  TensorDifference found = Differ(a, b).value();
  EXPECT_EQ(found.count, 3);
  EXPECT_EQ(found.index, Dims{0});
  EXPECT_EQ(found.largest->index, Dims{1});
  EXPECT_EQ(found.largest->first, 100);
  EXPECT_EQ(found.largest->second, 104);
  EXPECT_EQ(found.largest->distance, 4);

  // The largest that fails, though a larger one passes.
  found = Differ(a, b, {}, 0.25).value();
  EXPECT_EQ(found.count, 1);
  EXPECT_EQ(found.index, Dims{3});
  EXPECT_EQ(found.largest->distance, 0.5);

  EXPECT_FALSE(Differ(a, b, 0.5, 0.034));
  EXPECT_EQ(tolerated_.value().largest->distance, 4);
  EXPECT_TRUE(Differ(b, a, 0.5, 0.034));
  EXPECT_FALSE(Differ(a, a, 0));
  EXPECT_FALSE(tolerated_);
}

TEST_F(Tolerance, NaNsAndInfinitiesMatchOnlyThemselves) {
  const std::vector<float> values = {1, kNaN, kInfinity, -kInfinity};
  for (size_t i = 0; i < values.size(); ++i) {
    for (size_t j = 0; j < values.size(); ++j) {
      const auto found = Differ(Floats({values[i], 1}), Floats({values[j], 2}),
                                kInfinity, kInfinity);
      ASSERT_EQ(found.has_value(), i != j) << values[i] << " " << values[j];
      if (found) {
        EXPECT_TRUE(std::isinf(found->largest->distance));
      }
    }
  }
  EXPECT_FALSE(Differ(Floats({1}), Floats({0}), 1, kInfinity));
  const Tensor plus = Floats({0, kNaN});
  const Tensor minus = Floats({-0.0F, -kNaN});
  EXPECT_EQ(Differ(plus, minus).value().count, 2);
  EXPECT_FALSE(Differ(plus, minus, 0));
}

TEST_F(Tolerance, SpansSlabsAndFloatingDTypesButNotIntegers) {
  const Tensor wide = Tensor::Zeros(DType::kF64, {700, 1000}).value();
  const Tensor narrow = Tensor::Zeros(DType::kBF16, {700, 1000}).value();
  wide.Values<double>()->at(5) = 0.25;
  wide.Values<double>()->at(699'998) = -2;
  EXPECT_FALSE(Differ(wide, narrow).value().index);
  for (const TensorDifference& found :
       {Differ(wide, narrow, 0.1).value(), Differ(narrow, wide, 0.1).value()}) {
    EXPECT_EQ(found.count, 2);
    EXPECT_EQ(found.index, (Dims{0, 5}));
    EXPECT_EQ(found.largest->index, (Dims{699, 998}));
  }
  EXPECT_FALSE(Differ(wide, narrow, 2));
  EXPECT_EQ(Differ(Iota({3}), Iota({3}, 1), 5).value().index, Dims{0});

  const Checkpoint any = Stored(scratch_ + "c", {});
  for (const double bad : {-1.0, double{kNaN}})
    EXPECT_THAT(CompareCheckpoints(any, any, {nullptr, bad}),
                IsInvalid("atol"));
}

}  // namespace
}  // namespace shardkit
