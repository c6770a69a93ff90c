#ifndef SHARDKIT_TESTS_CUDA_GPUS_H_
#define SHARDKIT_TESTS_CUDA_GPUS_H_

// Helpers that work alike on real and fake GPUs, and throw on errors. CUDA does
// not survive fork, so use them only inside OnRanks and its like.

#include <vector>

#include "absl/functional/function_ref.h"
#include "gtest/gtest.h"
#include "shardkit/collectives/group_options.h"
#include "shardkit/tensor/cuda/runtime.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit {

// Skips the test, saying why, if there is no GPU. With SHARDKIT_REQUIRE_GPU in
// the environment it fails instead.
class GpuTest : public ::testing::Test {
 protected:
  void SetUp() override;
};

// Runs `body` in a new process, and checks that it keeps its current device.
void InOneProcess(absl::FunctionRef<void()> body);

// The same, but without a group's threads. One of those could hold a lock of
// AddressSanitizer's allocator at the fork, and the child would wait for ever.
void InOneProcessThatMayFork(absl::FunctionRef<void()> body);

// Lets small tensors take the direct route.
GroupOptions WithRingsFrom16KiB(GroupOptions options = {});

internal::CudaRuntime& Runtime();

// Device `number`, counting round the GPUs that there are.
Device Gpu(int number);

// The cpu for every third number, and otherwise a GPU.
Device AnyDevice(int number);

// The same elements with the same strides, on `device`. The library's copies
// play no part.
Tensor Placed(const ConstTensorView& tensor, Device device);

// Compares as SameBits, and checks where `actual` is.
::testing::AssertionResult Holds(const ConstTensorView& actual, Device device,
                                 const ConstTensorView& expected);

// A write of `value` to the contiguous `target` that is still pending in
// `stream` of its device, behind tens of milliseconds of other work. The result
// must outlive it.
std::vector<Tensor> WriteLate(const ConstTensorView& value,
                              const TensorView& target,
                              internal::CudaStream stream);

}  // namespace shardkit

#endif  // SHARDKIT_TESTS_CUDA_GPUS_H_
