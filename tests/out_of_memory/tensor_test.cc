// The calls of tensor/*.h and tensor/cuda/cuda.h, the latter on fake GPUs.

#include "shardkit/tensor/tensor.h"

#include <unistd.h>

#include <cstdint>
#include <fstream>
#include <vector>

#include "gtest/gtest.h"
#include "shardkit/tensor/copy.h"
#include "shardkit/tensor/cuda/cuda.h"
#include "shardkit/tensor/dlpack.h"
#include "shardkit/tensor/memory/allocator.h"
#include "shardkit/tests/cuda/fake_runtime.h"
#include "shardkit/tests/out_of_memory/each_allocation.h"

namespace shardkit {
namespace {

// With five dimensions, sizes and strides are on the heap.
constexpr int64_t kFiveDims[] = {2, 3, 2, 3, 2};

Tensor FiveDimensional(Device device = {}) {
  return Tensor::Zeros(DType::kF32, kFiveDims, device).value();
}

Tensor Scrambled(Device device = {}) {
  return FiveDimensional(device).Permute({4, 3, 2, 1, 0}).value();
}

TEST(TensorOutOfMemoryTest, Values) {
  const Shape shape = Shape::Create(kFiveDims).value();
  EXPECT_SURVIVES(Shape::Create(kFiveDims));
  EXPECT_SURVIVES_WITH(kInvalidArgument, Shape::Create({-1}));
  EXPECT_SURVIVES_WITH(kInvalidArgument, shape.NormalizeDim(5));
  EXPECT_SURVIVES_WITH(kInvalidArgument, ByteSize(DType::kF4, Shape()));
  EXPECT_SURVIVES_WITH(kInvalidArgument, Device::Parse("gpu"));
  EXPECT_SURVIVES_WITH(kInvalidArgument, ParseDType("float"));
}

template <typename View>
void ExpectMethodsSurvive(const View& view) {
  const Box box = Box::Whole(view.shape());
  EXPECT_SURVIVES(view.Narrow(1, 1, 2));
  EXPECT_SURVIVES(view.Slice(box));
  EXPECT_SURVIVES(view.Chunk(1, 2));
  EXPECT_SURVIVES(view.Transpose(0, 1));
  EXPECT_SURVIVES(view.Permute({4, 3, 2, 1, 0}));
  EXPECT_SURVIVES(view.Reshape({1, 2, 2, 3, -1}));
  EXPECT_SURVIVES_WITH(kInvalidArgument, view.Reshape({7}));
  EXPECT_SURVIVES_WITH(kInvalidArgument, view.template Values<int>());
  EXPECT_SURVIVES_WITH(kInvalidArgument, view.template At<float>({9}));
}

TEST(TensorOutOfMemoryTest, Views) {
  const Tensor tensor = FiveDimensional();
  ExpectMethodsSurvive(tensor);
  ExpectMethodsSurvive<TensorView>(tensor);
  ExpectMethodsSurvive<ConstTensorView>(tensor);
  std::vector<float> values(72);
  EXPECT_SURVIVES(TensorView::Of(values, kFiveDims));
  EXPECT_SURVIVES(TensorView::Create(values.data(), DType::kF32, kFiveDims));
  EXPECT_SURVIVES(
      ConstTensorView::Create(values.data(), DType::kF32, kFiveDims));
}

TEST(TensorOutOfMemoryTest, Factories) {
  const std::vector<float> values(72);
  const std::vector<TensorType> types(3,
                                      {DType::kU8, FiveDimensional().shape()});
  EXPECT_SURVIVES(Tensor::Empty(DType::kF32, kFiveDims));
  EXPECT_SURVIVES(Tensor::Zeros(DType::kU8, {3 << 20}));
  EXPECT_SURVIVES(Tensor::EmptyMany(types));
  EXPECT_SURVIVES(Tensor::FromValues(kFiveDims, values));
  EXPECT_SURVIVES(Tensor::FromValues<int>({2}, {1, 2}));
  EXPECT_SURVIVES_WITH(kInvalidArgument, Tensor::FromValues<int>({3}, {1, 2}));
  const Device meta = Device::Parse("meta").value();
  EXPECT_SURVIVES_WITH(kUnimplemented, Tensor::Zeros(DType::kU8, {1}, meta));
}

TEST(TensorOutOfMemoryTest, EmptyManyKeepsNoPages) {
  if (!internal::AllocatorMapsPages()) GTEST_SKIP() << "the heap is in use";
  const auto mapped_pages = [] {
    int64_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    return pages;
  };
  constexpr int64_t kBytes = (64 << 20) + 1;
  const std::vector<TensorType> types(3,
                                      {DType::kU8, *Shape::Create({kBytes})});
  const int64_t before = mapped_pages();
  EXPECT_SURVIVES(Tensor::EmptyMany(types));
  EXPECT_LT((mapped_pages() - before) * getpagesize(), kBytes / 2);
}

void ExpectCopiesSurvive(Device source, Device target) {
  const Tensor scrambled = Scrambled(source);
  const Tensor dense = FiveDimensional(target);
  // Converting these in the call would be an allocation of the caller's.
  const TensorView from = scrambled;
  const ConstTensorView read_only = from;
  const TensorView to = dense;
  const TensorView overlapping = from.Transpose(0, 2).value();
  const Tensor one = Tensor::FromValues<float>({}, {1}).value();
  // Within the host, this one allocates nothing.
  if (source != target) EXPECT_SURVIVES(Copy(read_only, to));
  EXPECT_SURVIVES(Copy(read_only, overlapping));
  EXPECT_SURVIVES(Clone(read_only));
  EXPECT_SURVIVES(Clone(read_only, target));
  EXPECT_SURVIVES(scrambled.Contiguous());
  EXPECT_SURVIVES(Fill(from, one));
  EXPECT_SURVIVES(FillZero(from));
  EXPECT_SURVIVES_WITH(kInvalidArgument, Copy(one, to));
  ASSERT_OK(Fill(from, one));
  ASSERT_OK(Copy(from, to));
  EXPECT_TRUE(BitwiseEqual(from, to));
}

TEST(TensorOutOfMemoryTest, Copies) { ExpectCopiesSurvive({}, {}); }

TEST(TensorOutOfMemoryTest, Cuda) {
  const Device gpu = Device::Cuda(1);
  EXPECT_SURVIVES(Tensor::Zeros(DType::kF32, kFiveDims, gpu));
  EXPECT_SURVIVES(Tensor::EmptyPinned(DType::kF32, kFiveDims));
  EXPECT_SURVIVES_WITH(kInvalidArgument, SetCudaDevice(7));
  fake_gpu::FailAfter(0, /*fatal=*/true);
  EXPECT_SURVIVES_WITH(kInternal, CudaDeviceCount());
  EXPECT_TRUE(FailAllocation(0, [&] { EXPECT_FALSE(IsPinned(&gpu)); }));
  fake_gpu::Disarm();
  ExpectCopiesSurvive({}, gpu);
  ExpectCopiesSurvive(gpu, {});
  ExpectCopiesSurvive(gpu, Device::Cuda(0));
  EXPECT_EQ(fake_gpu::counters().misuses, 0);
  EXPECT_EQ(fake_gpu::counters().pending_operations, 0);
}

// After an error the tensor is still the caller's, so it must still be there.
template <typename Export, typename Import>
void ExpectRoundTripSurvives(Export to_dlpack, Import from_dlpack) {
  const Tensor memory = FiveDimensional();
  bool deleted = false;
  auto* const managed =
      to_dlpack(Tensor::Borrow(memory, [&] { deleted = true; })).value();
  absl::StatusOr<Tensor> imported;
  FailEachAllocationOf(
      "import", absl::StatusCode::kOk,
      [&] { return (imported = from_dlpack(managed)).status(); },
      [&] { ASSERT_FALSE(deleted); });
  absl::StatusOr<decltype(+managed)> again;
  EXPECT_SURVIVES(again = to_dlpack(*imported));
  imported = Tensor();
  EXPECT_FALSE(deleted);
  EXPECT_OK(from_dlpack(*again));
  EXPECT_TRUE(deleted);
}

TEST(TensorOutOfMemoryTest, DLPack) {
  ExpectRoundTripSurvives(ToDLPack, FromDLPack);
  ExpectRoundTripSurvives(ToDLPackVersioned, FromDLPackVersioned);
  DLManagedTensorVersioned* const managed =
      ToDLPackVersioned(FiveDimensional()).value();
  EXPECT_SURVIVES(ViewFromDLPackVersioned(managed));
  EXPECT_OK(FromDLPackVersioned(managed));
}

}  // namespace
}  // namespace shardkit
