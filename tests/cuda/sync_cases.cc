// Live weights between device tensors.

#include <string>

#include "gtest/gtest.h"
#include "shardkit/shard/sync/publisher.h"
#include "shardkit/shard/sync/subscriber.h"
#include "shardkit/tensor/cuda/cuda.h"
#include "shardkit/tests/cuda/gpus.h"
#include "shardkit/tests/faults/job.h"
#include "shardkit/tests/support/mixed_transports.h"
#include "shardkit/tests/support/status_matchers.h"
#include "shardkit/tests/support/tensors.h"
#include "shardkit/tests/sync/sides.h"

namespace shardkit {
namespace {

using GpuSyncTest = GpuTest;

constexpr int64_t kSyncedRows = 2001;

void PublishFromGpu(const ProcessGroup& group, const std::string& address) {
  const DTensorDict tensors = TrainerTensors(group, kSyncedRows, Gpu(0));
  ASSERT_OK_AND_ASSIGN(const auto publisher,
                       Publisher::Create(group, address, tensors));
  ASSERT_OK(publisher.AwaitSubscribers(1, kPromptly));
  Train(tensors, 1);
  ASSERT_OK(publisher.Publish(1));
  // The second version is still being written when it is started.
  const DTensorDict next = TrainerTensors(group, kSyncedRows);
  Train(next, 2);
  const auto pending = WriteLate(next.at("q").local(), tensors.at("q").local(),
                                 internal::CallerStream(0));
  ASSERT_OK(publisher.Start(2, {{{"q"}}}).Wait());
}

void ReceiveOn(Device device, const ProcessGroup& group,
               const std::string& address) {
  const DTensorDict tensors = EngineTensors(group, kSyncedRows, device);
  ASSERT_OK_AND_ASSIGN(
      const auto subscriber,
      Subscriber::Create(group, address, tensors, EngineMapping()));
  for (const int version : {1, 2}) {
    ASSERT_OK(subscriber.Receive(kPromptly));
    EXPECT_EQ(subscriber.version(), version) << subscriber.last_obstacle();
    EXPECT_TRUE(Holds(tensors, {version, 1, 1}));
  }
}

TEST_F(GpuSyncTest, UpdatesFollowTheTrainersStream) {
  for (const bool engine_on_gpu : {true, false}) {
    const std::string address = FreeAddress();
    Job job;
    job.Run(4, [&](int index) {
      if (index == 0) EnterFirstHost();
      GroupOptions options = WithRingsFrom16KiB(PatientOptions());
      options.name = index < 2 ? "trainer" : "engine";
      ASSERT_OK_AND_ASSIGN(const auto group, job.Form(index % 2, 2, options));
      if (index < 2) return PublishFromGpu(group, address);
      ReceiveOn(engine_on_gpu ? Gpu(1) : Device(), group, address);
    });
  }
}

}  // namespace
}  // namespace shardkit
