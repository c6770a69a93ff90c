// Started calls on the fake GPUs.

#include <vector>

#include "absl/time/clock.h"
#include "gtest/gtest.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/tensor/cuda/cuda.h"
#include "shardkit/tests/cuda/fake_runtime.h"
#include "shardkit/tests/cuda/gpus.h"
#include "shardkit/tests/faults/job.h"
#include "shardkit/tests/support/ranks.h"
#include "shardkit/tests/support/status_matchers.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit {
namespace {

TEST(StartedStreamTest, TheCallersStreamIsCapturedAtStart) {
  OnRanks(2, [](const ProcessGroup& group) {
    const Device gpu = Gpu(group.rank().value());
    ASSERT_OK(SetCudaDevice(gpu.index()));
    const internal::CudaStream stream = Runtime().CreateStream().value();
    const Tensor tensor = Placed(Iota({3}), gpu);
    const auto pending = WriteLate(Iota({3}, 10), tensor, stream);
    const PreparedCall sum = group.PrepareAllReduce(tensor);
    Work work;
    {
      const CudaStreamScope scope(gpu, stream);
      work = sum.Start();
    }
    ASSERT_TRUE(work.WaitFor(kPromptly));
    ASSERT_OK(work.Wait());
    EXPECT_TRUE(Holds(tensor, gpu,
                      Tensor::FromValues({3}, Ints({20, 22, 24})).value()));
    EXPECT_EQ(fake_gpu::counters().misuses, 0);
  });
}

TEST(StartedStreamTest, AbortEndsTheWaitForAStream) {
  OnRanks(1, [](const ProcessGroup& group) {
    const Tensor tensor = Placed(Iota({3}), Gpu(0));
    const internal::CudaStream stream = Runtime().CreateStream().value();
    const CudaStreamScope scope(Gpu(0), stream);
    fake_gpu::Stall(stream, absl::Minutes(1));
    const Work work = group.PrepareAllReduce(tensor).Start();
    EXPECT_FALSE(work.WaitFor(absl::Milliseconds(20)));
    group.Abort();
    ASSERT_TRUE(work.WaitFor(kPromptly));
    EXPECT_EQ(work.Wait().code(), absl::StatusCode::kAborted);
  });
}

}  // namespace
}  // namespace shardkit
