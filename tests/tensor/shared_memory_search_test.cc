// FindSharedMemory, against a comparison of every pair.

#include <algorithm>
#include <cstdint>
#include <random>
#include <vector>

#include "gtest/gtest.h"
#include "shardkit/tensor/kernels/aliasing.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit {
namespace {

// Cuts a tensor into disjoint boxes, along any of its dimensions.
std::vector<TensorView> RandomBoxesOf(const TensorView& whole,
                                      std::mt19937& random) {
  std::vector<TensorView> boxes = {whole};
  for (int cuts = 0; cuts < 60; ++cuts) {
    TensorView& box = boxes[random() % boxes.size()];
    const int dim = static_cast<int>(random() % whole.ndim());
    const int64_t size = box.shape()[dim];
    if (size < 2) continue;
    const int64_t at = 1 + static_cast<int64_t>(random() % (size - 1));
    const TensorView rest = box.Narrow(dim, at, size - at).value();
    box = box.Narrow(dim, 0, at).value();
    boxes.push_back(random() % 4 == 0 ? rest.Transpose(0, 2).value() : rest);
  }
  return boxes;
}

TEST(FindSharedMemoryTest, FindsAPairExactlyWhenThereIsOne) {
  std::mt19937 random(3);
  int with_a_pair = 0;
  for (int round = 0; round < 300; ++round) {
    const Tensor whole = Tensor::Empty(DType::kI16, {5, 7, 11}).value();
    std::vector<TensorView> views = RandomBoxesOf(whole, random);
    std::shuffle(views.begin(), views.end(), random);
    views.resize(views.size() * 2 / 3);
    views.push_back(RandomBoxesOf(whole, random).back());
    std::vector<internal::ArrayUse> uses;
    uses.reserve(views.size());
    for (const TensorView& view : views)
      uses.push_back({&view, random() % 2 == 0});

    const auto clash = [&](size_t a, size_t b) {
      return a != b && (uses[a].written || uses[b].written) &&
             MayShareMemory(views[a], views[b]);
    };
    bool expected = false;
    for (size_t a = 0; a < views.size(); ++a) {
      for (size_t b = 0; b < a; ++b) expected |= clash(a, b);
    }
    const auto found = internal::FindSharedMemory(uses);
    ASSERT_EQ(found.has_value(), expected) << "round " << round;
    if (!found) continue;
    ++with_a_pair;
    EXPECT_TRUE(clash(found->first, found->second));
    EXPECT_LE(views[found->first].data(), views[found->second].data());
  }
  EXPECT_GT(with_a_pair, 50);
  EXPECT_LT(with_a_pair, 250);
}

// Comparing every pair of these would outlast the test's time limit.
TEST(FindSharedMemoryTest, CopesWithVeryManyColumns) {
  constexpr int kColumns = 100'000;
  const Tensor matrix = Tensor::Empty(DType::kU8, {4, kColumns}).value();
  const std::vector<TensorView> columns =
      TensorView(matrix).Chunk(1, kColumns).value();
  std::vector<internal::ArrayUse> uses;
  uses.reserve(kColumns + 1);
  for (const TensorView& column : columns) uses.push_back({&column, true});
  EXPECT_FALSE(internal::FindSharedMemory(uses));
  const Tensor cell = matrix.Slice({{3, 777}, {1, 1}}).value();
  uses.push_back({&cell, false});
  EXPECT_EQ(internal::FindSharedMemory(uses),
            (std::pair<size_t, size_t>(777, kColumns)));
}

}  // namespace
}  // namespace shardkit
