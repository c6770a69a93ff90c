// The runtime that the build chose, on a machine where it cannot work; and the
// kernel's arithmetic beyond the sizes that a test could allocate.

#include <cstdint>
#include <cstdlib>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/shard/sharding.h"
#include "shardkit/tensor/cuda/cuda.h"
#include "shardkit/tensor/cuda/kernels/kernels.h"
#include "shardkit/tensor/cuda/kernels/planning.h"
#include "shardkit/tests/support/ranks.h"
#include "shardkit/tests/support/specs.h"
#include "shardkit/tests/support/status_matchers.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit::internal {
namespace {

using ::testing::HasSubstr;

auto IsUnavailable() {
#ifdef SHARDKIT_TEST_CUDA_BUILD
  return StatusIs(absl::StatusCode::kFailedPrecondition,
                  HasSubstr("needs a GPU and a driver"));
#else
  return StatusIs(absl::StatusCode::kUnimplemented, HasSubstr("--config=cuda"));
#endif
}

TEST(WithoutGpuTest, UsingAPlacementTellsEveryRankWhatIsMissing) {
  setenv("CUDA_VISIBLE_DEVICES", "-1", 1);
  OnRanks(2, [](const ProcessGroup& group) {
    EXPECT_THAT(CudaDeviceCount(), IsUnavailable());
    EXPECT_THAT(SetCudaDevice(0), IsUnavailable());
    const Tensor tensor = Iota({4});
    EXPECT_FALSE(IsPinned(tensor.data()));
    const auto spec = ChunkShardingSpec::Create(
        0,
        {Placement(GlobalRank(0)), Placement(GlobalRank(1), Device::Cuda(1))});
    EXPECT_THAT(ShardTensor(group, tensor, *spec), IsUnavailable());
    const Device device =
        group.rank() == GroupRank(0) ? Device::Cuda(0) : Device();
    EXPECT_THAT(group.AllReduce(*TensorView::Create(tensor.data(), DType::kI64,
                                                    {4}, {}, device)),
                IsUnavailable());
    EXPECT_THAT(ShardedTensor::Empty(group, Chunks(0, {0}), tensor.shape(),
                                     {DType::kI64, false, /*pin_memory=*/true}),
                IsUnavailable());
    EXPECT_OK(ShardTensor(group, tensor, Chunks(0, {0, 1})));
  });
}

KernelCopy OnlyKernel(const CopyLoop& loop, int misalignment = 0) {
  alignas(32) static std::byte memory[64];
  std::vector<KernelCopy> kernels;
  PlanCopy(loop, {}, memory + misalignment, memory + 32,
           [&](KernelCopy& copy) { kernels.push_back(copy); });
  EXPECT_EQ(kernels.size(), 1);
  return kernels.at(0);
}

TEST(KernelTest, TakesTheWidestWordThatAllAddressesAllow) {
  EXPECT_EQ(OnlyKernel({{{3, 128, 64}}, 64}).width, 16);
  EXPECT_EQ(OnlyKernel({{{3, 136, 64}}, 64}).width, 8);
  EXPECT_EQ(OnlyKernel({{{3, 128, 64}}, 20}).width, 4);
  EXPECT_EQ(OnlyKernel({{{3, 128, 66}}, 64}).width, 2);
  EXPECT_EQ(OnlyKernel({{{3, 128, 64}}, 64}, 5).width, 1);
}

TEST(KernelTest, LocatesWordsOnBothSidesOf32Bits) {
  constexpr int64_t kRow = 65537;
  for (const int64_t rows : {65535, 65536, 1 << 24}) {
    const KernelCopy copy = OnlyKernel({{{rows, 3 * kRow, kRow}}, kRow});
    ASSERT_EQ(copy.words, rows * kRow);
    EXPECT_EQ(copy.wide_index, rows != 65535);
    for (const int64_t word :
         {int64_t{0}, kRow, int64_t{1} << 31, copy.words - 1}) {
      const kernel::WordOffsets at =
          copy.wide_index
              ? kernel::LocateWord(copy, static_cast<uint64_t>(word))
              : kernel::LocateWord(copy, static_cast<uint32_t>(word));
      EXPECT_EQ(at.from, word / kRow * 3 * kRow + word % kRow);
      EXPECT_EQ(at.to, word);
    }
  }
}

struct OneThreadAtATime {
  template <typename Work>
  void ForEachThread(Work work) const {
    for (int thread = 0; thread < kernel::kBlockThreads; ++thread) work(thread);
  }
};

TEST(KernelTest, BlocksLoopOverWhatTheGridDoesNotCover) {
  using Kernel = kernel::Flat<kernel::Copier<uint64_t>, uint32_t>;
  const Tensor from = Iota({9000, 2});
  const Tensor to = Noise(DType::kI64, {9000}, 0);
  PlanCopy({{{9000, 16, 8}}, 8}, {}, from.data(), to.data(),
           [](KernelCopy& copy) {
             ASSERT_GT(Kernel::Tasks(copy), 4);
             Kernel::Shared shared;
             for (int block = 0; block < 2; ++block) {
               kernel::RunBlock<Kernel>(copy, Kernel::Tasks(copy), block, 2,
                                        OneThreadAtATime(), shared);
             }
           });
  EXPECT_EQ(IntsOf(to), IntsOf(*from.Narrow(1, 0, 1)));
}

}  // namespace
}  // namespace shardkit::internal
