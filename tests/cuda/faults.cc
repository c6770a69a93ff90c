#include "shardkit/tests/cuda/faults.h"

#include <string>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/tensor/cuda/cuda.h"
#include "shardkit/tests/cuda/fake_runtime.h"
#include "shardkit/tests/cuda/gpus.h"
#include "shardkit/tests/support/status_matchers.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit {

using absl::StatusCode;
using ::testing::HasSubstr;

void FailEachCall(const ProcessGroup& group, bool fatal,
                  absl::FunctionRef<void()> reset,
                  absl::FunctionRef<absl::Status()> call,
                  absl::FunctionRef<void()> check) {
  int failures = 0;
  for (int calls = 0;; ++calls) {
    reset();
    if (group.rank() == GroupRank(1)) fake_gpu::FailAfter(calls, fatal);
    const absl::Status status = call();
    const bool fired = fake_gpu::Disarm();
    EXPECT_EQ(fake_gpu::counters().pending_operations, 0);
    if (!fatal) {
      EXPECT_EQ(Runtime().GetDevice().value(), 0);
    }
    ASSERT_OK(SetCudaDevice(0));
    const Tensor votes =
        *Tensor::FromValues<int64_t>({2}, {fired, !status.ok()});
    ASSERT_OK(group.AllReduce(votes));
    const Ints sums = IntsOf(votes);
    EXPECT_EQ(sums[1], status.ok() ? 0 : group.size()) << "at call " << calls;
    if (status.ok()) {
      check();
    } else {
      ++failures;
      EXPECT_THAT(status,
                  StatusIs(StatusCode::kInternal, HasSubstr("injected")));
      EXPECT_THAT(std::string(status.message()), HasSubstr("rank 1"));
    }
    if (sums[0] == 0) break;
  }
  EXPECT_GT(failures, 10);
  EXPECT_EQ(fake_gpu::counters().misuses, 0);
}

ShardingSpec OnGpus(int dim, int device) {
  return *ChunkShardingSpec::Create(dim,
                                    {Placement(GlobalRank(0), Gpu(device)),
                                     Placement(GlobalRank(1), Gpu(device))});
}

}  // namespace shardkit
