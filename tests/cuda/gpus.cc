#include "shardkit/tests/cuda/gpus.h"

#include <cstdlib>
#include <cstring>
#include <iostream>
#include <stdexcept>

#include "shardkit/collectives/launch/local_ranks.h"
#include "shardkit/tensor/cuda/cuda.h"
#include "shardkit/tests/faults/job.h"
#include "shardkit/tests/support/ranks.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit {
namespace {

using internal::CudaRuntime;

void Check(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

// Copies between pinned memory and `device`, and waits.
void CopyNow(Device device, const std::byte* from, std::byte* to,
             int64_t size) {
  Check(internal::OnDevice(device.index(), [&](CudaRuntime& runtime) {
    // Not the default stream, whose pending work must stay pending.
    const internal::CudaStream stream = runtime.CreateStream().value();
    Check(runtime.Copy(from, to, size, stream));
    return runtime.SynchronizeStream(stream);
  }));
}

void OnTheLastDevice(absl::FunctionRef<void()> body) {
  const int last = CudaDeviceCount().value() - 1;
  Check(SetCudaDevice(last));
  body();
  EXPECT_EQ(Runtime().GetDevice().value(), last);
}

}  // namespace

void GpuTest::SetUp() {
  static const absl::Status found = RunLocalRanks(1, [](const ProcessGroup&) {
    const absl::StatusOr<int> count = CudaDeviceCount();
    if (count.value_or(0) == 1)
      std::cout << "With one GPU, nothing between two is tested.\n";
    return count.status();
  });
  if (found.ok()) return;
  if (std::getenv("SHARDKIT_REQUIRE_GPU") != nullptr) FAIL() << found;
  GTEST_SKIP() << "no GPU can be used: " << found;
}

void InOneProcess(absl::FunctionRef<void()> body) {
  OnRanks(1, [&](const ProcessGroup&) { OnTheLastDevice(body); });
}

void InOneProcessThatMayFork(absl::FunctionRef<void()> body) {
  Job().Run(1, [&](int /*index*/) { OnTheLastDevice(body); });
}

GroupOptions WithRingsFrom16KiB(GroupOptions options) {
  options.chunk_bytes = 64 << 10;
  return options;
}

CudaRuntime& Runtime() { return *internal::GetCudaRuntime().value(); }

Device Gpu(int number) {
  return Device::Cuda(number % CudaDeviceCount().value());
}

Device AnyDevice(int number) {
  return number % 3 == 2 ? Device() : Gpu(number % 3);
}

Tensor Placed(const ConstTensorView& tensor, Device device) {
  const int64_t size = tensor.num_elements() > 0 ? SpanBytes(tensor) : 0;
  const Tensor storage = Tensor::Empty(DType::kU8, {size}, device).value();
  if (size > 0) {
    const Tensor pinned = Tensor::EmptyPinned(DType::kU8, {size}).value();
    if (tensor.device().is_cuda()) {
      CopyNow(tensor.device(), tensor.data(), pinned.data(), size);
    } else {
      std::memcpy(pinned.data(), tensor.data(), size);
    }
    if (device.is_cuda()) {
      CopyNow(device, pinned.data(), storage.data(), size);
    } else {
      std::memcpy(storage.data(), pinned.data(), size);
    }
  }
  return Tensor::Borrow(
      TensorView::Create(storage.data(), tensor.dtype(), tensor.shape().dims(),
                         tensor.strides(), device)
          .value(),
      [storage] {});
}

::testing::AssertionResult Holds(const ConstTensorView& actual, Device device,
                                 const ConstTensorView& expected) {
  if (actual.device() != device) {
    return ::testing::AssertionFailure()
           << "it is on " << actual.device() << "; expected " << device;
  }
  return SameBits(Placed(actual, Device()), expected);
}

std::vector<Tensor> WriteLate(const ConstTensorView& value,
                              const TensorView& target,
                              internal::CudaStream stream) {
  constexpr int kDelays = 250;
  constexpr int64_t kDelayBytes = 4 << 20;
  const int64_t size = value.num_bytes();
  const Tensor pinned =
      Tensor::EmptyPinned(DType::kU8, {size + kDelayBytes}).value();
  const Tensor sink =
      Tensor::Empty(DType::kU8, {kDelayBytes}, target.device()).value();
  std::memcpy(pinned.data(), value.data(), size);
  Check(internal::OnDevice(target.device().index(), [&](CudaRuntime& runtime) {
    const CudaRuntime::Event written = runtime.CreateEvent().value();
    for (int i = 0; i < kDelays; ++i) {
      Check(runtime.Copy(pinned.data(), sink.data(), kDelayBytes, stream));
    }
    Check(runtime.Copy(pinned.data(), target.data(), size, stream));
    Check(runtime.RecordEvent(written, stream));
    EXPECT_FALSE(runtime.QueryEvent(written).value())
        << "the delay is too short";
    return absl::OkStatus();
  }));
  return {pinned, sink};
}

}  // namespace shardkit
