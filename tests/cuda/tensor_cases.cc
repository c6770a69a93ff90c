// Device tensors within one process.

#include <cstdint>
#include <numeric>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/collectives/launch/local_ranks.h"
#include "shardkit/tensor/copy.h"
#include "shardkit/tensor/cuda/cuda.h"
#include "shardkit/tensor/dlpack.h"
#include "shardkit/tests/cuda/gpus.h"
#include "shardkit/tests/support/status_matchers.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit {
namespace {

using absl::StatusCode;
using ::testing::HasSubstr;
using GpuTensorTest = GpuTest;

// Views of one shape in `storage`, a U8 tensor with room for any of them.
enum class Form : uint8_t { kDense, kMisaligned, kPaddedRows, kTransposed };

TensorView ViewIn(const Tensor& storage, Form form, const TensorType& type) {
  const int64_t rows = type.shape[0];
  const int64_t columns = type.shape[1];
  const Dims strides = form == Form::kPaddedRows   ? Dims{columns + 4, 1}
                       : form == Form::kTransposed ? Dims{1, rows}
                                                   : Dims{columns, 1};
  return TensorView::Create(
             storage.data() + (form == Form::kMisaligned ? 3 : 0), type.dtype,
             type.shape.dims(), strides, storage.device())
      .value();
}

// Also checks that no byte around or between the target's is written.
void CheckCopy(const TensorType& type, Form from_form, Device from_device,
               Form to_form, Device to_device) {
  const int64_t size =
      type.shape[0] * (type.shape[1] + 4) * BitWidth(type.dtype) / 8 + 3;
  const Tensor source = Noise(DType::kU8, {size}, 1);
  const Tensor expected = Noise(DType::kU8, {size}, 2);
  const Tensor from = Placed(source, from_device);
  const Tensor to = Placed(expected, to_device);
  ASSERT_OK(
      Copy(ViewIn(source, from_form, type), ViewIn(expected, to_form, type)));
  ASSERT_OK(Copy(ViewIn(from, from_form, type), ViewIn(to, to_form, type)));
  EXPECT_TRUE(Holds(to, to_device, expected))
      << type << " from form " << static_cast<int>(from_form) << " on "
      << from_device << " to form " << static_cast<int>(to_form);
}

TEST_F(GpuTensorTest, CopiesAnyStridesBetweenAnyDevices) {
  InOneProcess([] {
    constexpr Form kForms[] = {Form::kDense, Form::kMisaligned,
                               Form::kPaddedRows, Form::kTransposed};
    for (const TensorType& type : {TensorType{DType::kU8, ShapeOf({7, 5})},
                                   {DType::kBF16, ShapeOf({1, 1})},
                                   {DType::kF32, ShapeOf({9, 300})},
                                   {DType::kC128, ShapeOf({6, 3})}}) {
      for (int pair = 0; pair < 8; ++pair) {
        for (const Form from : kForms) {
          for (const Form to : kForms) {
            CheckCopy(type, from, AnyDevice(pair / 3), to, AnyDevice(pair));
          }
        }
      }
    }
  });
}

TEST_F(GpuTensorTest, CopiesMoreThanItsPinnedChunksHold) {
  InOneProcess([] {
    for (int pair = 0; pair < 8; ++pair) {
      CheckCopy({DType::kF32, ShapeOf({1201, 1100})}, Form::kPaddedRows,
                AnyDevice(pair / 3), Form::kPaddedRows, AnyDevice(pair));
    }
  });
}

TEST_F(GpuTensorTest, CopiesWideGapsRepeatsAndManyDimensions) {
  InOneProcess([] {
    const Tensor wide =
        Noise(DType::kU8, {3, 2 << 20}, 3).Narrow(1, 16, 1024).value();
    const Tensor row = Noise(DType::kU8, {1024}, 4);
    const auto repeated =
        ConstTensorView::Create(row.data(), DType::kU8, {5, 1024}, {0, 1})
            .value();
    std::vector<int> reversed(11);
    std::iota(reversed.rbegin(), reversed.rend(), 0);
    const Tensor deep =
        Noise(DType::kI16, Dims(11, 2), 5).Permute(reversed).value();
    const Tensor packed = Noise(DType::kF4, {6, 8}, 6).Narrow(1, 2, 4).value();
    for (const ConstTensorView& view :
         {ConstTensorView(wide), repeated, ConstTensorView(deep),
          ConstTensorView(packed)}) {
      const Tensor placed = Placed(view, Gpu(0));
      const Tensor expected = Clone(view).value();
      EXPECT_TRUE(Holds(Clone(placed).value(), Gpu(0), expected));
      EXPECT_TRUE(Holds(placed.Contiguous().value(), Gpu(0), expected));
      EXPECT_TRUE(Holds(Clone(placed, Device()).value(), Device(), expected));
      EXPECT_TRUE(BitwiseEqual(expected, placed));
    }
    EXPECT_FALSE(
        BitwiseEqual(Placed(Iota({3}), Gpu(0)), Placed(Iota({3}, 1), Gpu(1))));
  });
}

TEST_F(GpuTensorTest, CopiesWithinOneTensor) {
  InOneProcess([] {
    const Tensor tensor = Placed(Iota({6}), Gpu(0));
    ASSERT_OK(Copy(*tensor.Narrow(0, 0, 4), *tensor.Narrow(0, 2, 4)));
    EXPECT_EQ(IntsOf(Placed(tensor, Device())), Ints({0, 1, 0, 1, 2, 3}));
  });
}

TEST_F(GpuTensorTest, FillsAnyStrides) {
  InOneProcess([] {
    for (const DType dtype :
         {DType::kU8, DType::kF16, DType::kF64, DType::kC128}) {
      for (const Form form : {Form::kDense, Form::kMisaligned,
                              Form::kPaddedRows, Form::kTransposed}) {
        const TensorType type{dtype, ShapeOf({5, 12})};
        const Tensor scalar = Noise(dtype, {}, 7);
        const Tensor expected = Noise(DType::kU8, {2000}, 8);
        const Tensor storage = Placed(expected, Gpu(0));
        ASSERT_OK(Fill(ViewIn(expected, form, type), scalar));
        ASSERT_OK(Fill(ViewIn(storage, form, type), Placed(scalar, Gpu(1))));
        EXPECT_TRUE(Holds(storage, Gpu(0), expected)) << type;
        ASSERT_OK(FillZero(ViewIn(expected, form, type)));
        ASSERT_OK(FillZero(ViewIn(storage, form, type)));
        EXPECT_TRUE(Holds(storage, Gpu(0), expected)) << type;
      }
    }
    EXPECT_TRUE(Holds(Tensor::Zeros(DType::kI32, {33}, Gpu(0)).value(), Gpu(0),
                      Tensor::Zeros(DType::kI32, {33}).value()));
  });
}

TEST_F(GpuTensorTest, AllocatesPinnedMemoryAndOnTheCurrentDevice) {
  InOneProcess([] {
    const Device current = Device::Cuda(CudaDeviceCount().value() - 1);
    EXPECT_EQ(Tensor::Empty(DType::kU8, {0}, Device::Cuda())->device(),
              current);
    const Tensor pinned = Tensor::EmptyPinned(DType::kI64, {100}).value();
    EXPECT_TRUE(IsPinned(pinned.data()));
    EXPECT_FALSE(IsPinned(Iota({100}).data()));
    ASSERT_OK(Copy(Placed(Iota({100}), Gpu(0)), pinned));
    EXPECT_TRUE(Holds(pinned, Device(), Iota({100})));
    EXPECT_TRUE(Holds(Clone(pinned, Gpu(1)).value(), Gpu(1), Iota({100})));
  });
}

TEST_F(GpuTensorTest, GoesThroughDLPackWithoutACopy) {
  InOneProcess([] {
    const Tensor tensor = Placed(Iota({2, 3}), Gpu(1));
    DLManagedTensor* const managed = ToDLPack(tensor).value();
    EXPECT_EQ(managed->dl_tensor.device.device_type, kDLCUDA);
    const Tensor back = FromDLPack(managed).value();
    EXPECT_EQ(back.data(), tensor.data());
    EXPECT_TRUE(Holds(Clone(back).value(), Gpu(1), Iota({2, 3})));
  });
}

TEST_F(GpuTensorTest, FollowsTheCallersStream) {
  InOneProcess([] {
    const Device device = Device::Cuda(Runtime().GetDevice().value());
    const Tensor value = Iota({1 << 16});
    for (void* const stream :
         {Runtime().CreateStream().value(), static_cast<void*>(nullptr)}) {
      const CudaStreamScope scope(Device::Cuda(), stream);
      const CudaStreamScope of_another(Device::Cuda(99), nullptr);
      const Tensor tensor = Placed(Iota({1 << 16}, 5), device);
      ASSERT_OK(Clone(tensor, Gpu(0)));  // Its first use of CUDA is slow.
      const auto input = WriteLate(value, tensor, stream);
      EXPECT_TRUE(SameBits(Clone(tensor, Device()).value(), value));
      const auto output = WriteLate(value, tensor, stream);
      ASSERT_OK(FillZero(tensor));
      ASSERT_OK(Runtime().SynchronizeStream(stream));
      EXPECT_TRUE(
          Holds(tensor, device, Tensor::Zeros(DType::kI64, {1 << 16}).value()));
    }
  });
}

TEST_F(GpuTensorTest, RefusesWhatIsNotOnTheDeviceItNames) {
  InOneProcess([] {
    const Tensor host = Iota({4});
    const Tensor placed = Placed(host, Gpu(0));
    const auto clone_as = [](const Tensor& tensor, Device device) {
      return Clone(*ConstTensorView::Create(tensor.data(), DType::kI64, {4}, {},
                                            device));
    };
    EXPECT_THAT(clone_as(host, Gpu(0)),
                IsInvalid("not in the memory of any GPU"));
    EXPECT_THAT(clone_as(placed, Device::Cuda()), IsInvalid("needs an index"));
    EXPECT_THAT(clone_as(placed, Device::Cuda(4096)),
                IsInvalid("no such device"));
    if (Gpu(1) != Gpu(0)) {
      EXPECT_THAT(clone_as(placed, Gpu(1)), IsInvalid("is on cuda:0"));
    }
    EXPECT_THAT(SetCudaDevice(4096), IsInvalid("cuda:4096"));
    EXPECT_THAT(SetCudaDevice(-1), IsInvalid("-1"));
    EXPECT_THAT(placed.At<int64_t>({0}),
                StatusIs(StatusCode::kUnimplemented, HasSubstr("Clone it")));
    EXPECT_THAT(Tensor::Empty(DType::kU8, {int64_t{1} << 46}, Gpu(0)),
                StatusIs(StatusCode::kResourceExhausted, HasSubstr("cuda:0")));
    EXPECT_TRUE(Holds(Clone(placed).value(), Gpu(0), host));
  });
}

TEST_F(GpuTensorTest, RanksForkedAfterCudaWasUsedGetAnErrorAndKeepTheHost) {
  InOneProcessThatMayFork([] {
    Tensor tensor = Placed(Iota({4}), Gpu(0));
    const auto rank = [&](const ProcessGroup& group) {
      const absl::Status refused = group.AllReduce(tensor);
      tensor = Iota({4});  // Lets go of the parent's device memory.
      const absl::Status on_host = group.AllReduce(tensor);
      return on_host.ok() ? refused : on_host;
    };
    EXPECT_THAT(RunLocalRanks(2, rank),
                StatusIs(StatusCode::kFailedPrecondition,
                         HasSubstr("does not survive fork")));
    EXPECT_TRUE(Holds(Clone(tensor).value(), Gpu(0), Iota({4})));
  });
}

}  // namespace
}  // namespace shardkit
