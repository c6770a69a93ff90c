#include "shardkit/shard/spec/box_index.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <random>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "shardkit/tensor/box.h"
#include "shardkit/tests/support/sanitizers.h"

namespace shardkit::internal {
namespace {

BoxIndex IndexOf(const std::vector<Box>& boxes) {
  std::vector<const Box*> pointers;
  pointers.reserve(boxes.size());
  for (const Box& box : boxes) pointers.push_back(&box);
  return BoxIndex(std::move(pointers));
}

std::vector<int> Find(const BoxIndex& index, const Box& query) {
  std::vector<int> found;
  index.ForEachOverlap(query, [&](int i) { found.push_back(i); });
  std::sort(found.begin(), found.end());
  return found;
}

TEST(BoxIndex, AgreesWithComparingEveryPair) {
  std::mt19937 random(1);
  const auto below = [&](int limit) {
    return static_cast<int>(random() % limit);
  };
  for (int round = 0; round < 400; ++round) {
    SCOPED_TRACE(round);
    const int ndim = round % 4;
    const int extent = 1 + below(60);
    const auto random_box = [&] {
      Box box;
      for (int dim = 0; dim < ndim; ++dim) {
        box.offsets.push_back(below(extent));
        box.sizes.push_back(below(8));
      }
      return box;
    };
    std::vector<Box> boxes(below(80));
    std::generate(boxes.begin(), boxes.end(), random_box);
    if (ndim > 0 && round % 3 == 0) {  // Stacked, with gaps.
      const int dim = below(ndim);
      int64_t end = 0;
      for (Box& box : boxes) {
        box.offsets[dim] = end + below(2);
        end = box.offsets[dim] + box.sizes[dim];
      }
    }

    const int count = static_cast<int>(boxes.size());
    const BoxIndex index = IndexOf(boxes);
    for (int i = 0; i < 20; ++i) {
      const Box query = random_box();
      std::vector<int> expected;
      for (int j = 0; j < count; ++j) {
        if (Overlaps(boxes[j], query)) expected.push_back(j);
      }
      ASSERT_EQ(Find(index, query), expected);
    }
    std::optional<std::pair<int, int>> first;
    for (int i = 0; i < count; ++i) {
      for (int j = i + 1; j < count && !first; ++j) {
        if (Overlaps(boxes[i], boxes[j])) first = {i, j};
      }
    }
    ASSERT_EQ(index.FindOverlap(), first);
  }
}

// Comparing every pair of these would outlast the test's time limit.
TEST(BoxIndex, ScalesToAHundredThousandBoxes) {
  constexpr int kCount = AtScale(100'000);
  Box (*const tilings[])(int64_t) = {
      [](int64_t i) { return Box{{i, 0}, {1, kCount}}; },
      [](int64_t i) { return Box{{0, i}, {kCount, 1}}; },
      [](int64_t i) { return Box{{i / 400, i % 400 * 999}, {1, 999}}; },
      [](int64_t i) {  // A staircase of alternate rows and columns.
        return i % 2 == 0 ? Box{{i / 2, i / 2}, {1, kCount - i / 2}}
                          : Box{{i / 2 + 1, i / 2}, {kCount - i / 2 - 1, 1}};
      },
  };
  for (const auto box_at : tilings) {
    std::vector<Box> boxes;
    boxes.reserve(kCount);
    for (int64_t i = 0; i < kCount; ++i) {
      boxes.push_back(box_at(i * 7919 % kCount));  // Out of order.
    }
    const BoxIndex index = IndexOf(boxes);
    EXPECT_EQ(index.FindOverlap(), std::nullopt);
    EXPECT_EQ(Find(index, boxes[777]), std::vector<int>{777});
  }
}

}  // namespace
}  // namespace shardkit::internal
