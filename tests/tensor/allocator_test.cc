#include "shardkit/tensor/memory/allocator.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <random>
#include <thread>
#include <utility>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/tensor/memory/huge_pages.h"
#include "shardkit/tests/support/status_matchers.h"

namespace shardkit::internal {
namespace {

constexpr int64_t kPage = kHugePageBytes;

uintptr_t Address(const Block& block) {
  return reinterpret_cast<uintptr_t>(block.get());
}

int64_t MappedBytes(std::byte* first, int64_t pages) {
  int64_t bytes = 0;
  for (int64_t i = 0; i < pages; ++i) {
    unsigned char resident = 0;
    if (mincore(first + i * kPage, 1, &resident) == 0) bytes += kPage;
  }
  return bytes;
}

TEST(AllocatorTest, BlocksAreAlignedAndWritable) {
  for (int64_t bytes : {int64_t{0}, int64_t{1}, kPage - 1, kPage, kPage + 1}) {
    ASSERT_OK_AND_ASSIGN(const Block block, Allocate(bytes));
    ASSERT_NE(block.get(), nullptr);
    const bool mapped = AllocatorMapsPages() && bytes >= kPage;
    EXPECT_EQ(Address(block) % (mapped ? kPage : kBlockAlignment), 0U);
    std::memset(block.get(), 1, bytes);
  }
}

TEST(AllocatorTest, AbsurdSizesAreErrors) {
  const auto exhausted = StatusIs(absl::StatusCode::kResourceExhausted,
                                  testing::HasSubstr("cannot allocate"));
  // The first passes the allocator's own bound, so the system has to refuse it.
  for (int64_t bytes :
       {int64_t{1} << 47, std::numeric_limits<int64_t>::max(), int64_t{-1}}) {
    EXPECT_THAT(Allocate(bytes), exhausted);
    EXPECT_THAT(AllocateMany({bytes}), exhausted);
    EXPECT_THAT(AllocateMany({8, bytes, bytes}), exhausted);
  }
}

// Marks blocks and frees them in a random order, while new ones reuse the
// pages.
void Churn(int seed) {
  std::mt19937 random(seed);
  struct Marked {
    Block block;
    int64_t size;
    std::byte mark;
  };
  std::vector<Marked> live;
  for (int round = 0; round < 30; ++round) {
    std::vector<int64_t> sizes(1 + random() % 8);
    for (int64_t& size : sizes) {
      size = 1 + static_cast<int64_t>(random() %
                                      (random() % 2 == 0 ? 100 : 3 * kPage));
    }
    ASSERT_OK_AND_ASSIGN(std::vector<Block> blocks, AllocateMany(sizes));
    for (size_t i = 0; i < sizes.size(); ++i) {
      ASSERT_EQ(Address(blocks[i]) % kBlockAlignment, 0U);
      const auto mark = static_cast<std::byte>(random());
      std::memset(blocks[i].get(), std::to_integer<int>(mark), sizes[i]);
      live.push_back({std::move(blocks[i]), sizes[i], mark});
    }
    std::shuffle(live.begin(), live.end(), random);
    for (; live.size() > 6; live.pop_back()) {
      const Marked& old = live.back();
      for (int64_t i = 0; i < old.size; i += kPage / 4)
        ASSERT_EQ(old.block.get()[i], old.mark);
      ASSERT_EQ(old.block.get()[old.size - 1], old.mark);
    }
  }
}

TEST(AllocatorTest, LiveBlocksNeverShareMemory) {
  std::thread other(Churn, 1);
  Churn(2);
  other.join();
}

class MappedPagesTest : public testing::Test {
 protected:
  void SetUp() override {
    if (!AllocatorMapsPages()) GTEST_SKIP() << "every block is from the heap";
  }
};

TEST_F(MappedPagesTest, FreedPagesAreReusedWithTheirContents) {
  Block block = Allocate(3 * kPage).value();
  block.get()[kPage] = std::byte{7};
  block.reset();
  EXPECT_EQ(Allocate(3 * kPage).value().get()[kPage], std::byte{7});
}

TEST_F(MappedPagesTest, TheCacheIsBounded) {
  std::vector<Block> blocks;
  std::vector<std::byte*> addresses;
  for (int i = 0; i < 20; ++i) {
    blocks.push_back(Allocate(3 * kPage).value());
    addresses.push_back(blocks.back().get());
  }
  blocks.clear();
  int64_t mapped = 0;
  for (std::byte* address : addresses) mapped += MappedBytes(address, 3);
  EXPECT_EQ(mapped, int64_t{16} << 20);
}

TEST_F(MappedPagesTest, OneSurvivorKeepsOnlyItsOwnPage) {
  std::vector<int64_t> sizes(200, kPage / 2 + 64);
  sizes[77] = 10;
  sizes[78] = 0;
  ASSERT_OK_AND_ASSIGN(std::vector<Block> blocks, AllocateMany(sizes));
  std::byte* const base = blocks[0].get();
  EXPECT_EQ(blocks[1].get(), base + sizes[0]);
  ASSERT_EQ(MappedBytes(base, 100), 100 * kPage);

  Block survivor = blocks[77];
  *survivor = std::byte{7};
  blocks.clear();
  EXPECT_EQ(MappedBytes(base, 100), kMaxCachedBytes + kPage);
  EXPECT_EQ(*survivor, std::byte{7});
  survivor.reset();
  EXPECT_EQ(MappedBytes(base, 100), kMaxCachedBytes);
}

TEST_F(MappedPagesTest, AChildForkedAtAnyMomentCanAllocate) {
  std::atomic<bool> stop = false;
  std::thread busy([&] {
    while (!stop) ReleaseHugePages(AcquireHugePages(1), 1);
  });
  for (int i = 0; i < 50; ++i) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(10);
      std::byte* const page = AcquireHugePages(1);
      *page = std::byte{1};
      ReleaseHugePages(page, 1);
      _exit(0);
    }
    int status = -1;
    if (child > 0) waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
    if (status != 0) break;
  }
  stop = true;
  busy.join();
}

}  // namespace
}  // namespace shardkit::internal
