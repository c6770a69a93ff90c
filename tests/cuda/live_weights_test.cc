// What only a fake GPU can show of live weights.

#include <string>

#include "absl/functional/function_ref.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/shard/sync/publisher.h"
#include "shardkit/shard/sync/subscriber.h"
#include "shardkit/tensor/cuda/cuda.h"
#include "shardkit/tests/cuda/fake_runtime.h"
#include "shardkit/tests/cuda/gpus.h"
#include "shardkit/tests/faults/job.h"
#include "shardkit/tests/support/status_matchers.h"
#include "shardkit/tests/sync/sides.h"

namespace shardkit {
namespace {

// Sends two versions between jobs of one rank on the second GPU. `publish` is
// given each version's number.
void SendTwoVersions(fake_gpu::Ipc ipc,
                     absl::FunctionRef<void(const Publisher&, int)> publish) {
  constexpr int kRows = 2001;
  const std::string address = FreeAddress();
  Job job;
  job.Run(2, [&](int side) {
    fake_gpu::SetIpc(ipc);
    ASSERT_OK(SetCudaDevice(1));
    GroupOptions options = WithRingsFrom16KiB(PatientOptions());
    options.name = side == 0 ? "trainer" : "engine";
    ASSERT_OK_AND_ASSIGN(const auto group, job.Form(0, 1, options));
    if (side == 0) {
      const DTensorDict tensors = TrainerTensors(group, kRows, Gpu(1));
      ASSERT_OK_AND_ASSIGN(const auto publisher,
                           Publisher::Create(group, address, tensors));
      ASSERT_OK(publisher.AwaitSubscribers(1, kPromptly));
      for (const int version : {1, 2}) {
        Train(tensors, version);
        publish(publisher, version);
      }
    } else {
      const DTensorDict tensors = EngineTensors(group, kRows, Gpu(1));
      ASSERT_OK_AND_ASSIGN(
          const auto subscriber,
          Subscriber::Create(group, address, tensors, EngineMapping()));
      for (const int version : {1, 2}) {
        ASSERT_OK(subscriber.Receive(kPromptly));
        EXPECT_TRUE(Holds(tensors, {version, version, version}));
      }
    }
    EXPECT_FALSE(fake_gpu::HasContext(0));
  });
}

TEST(LiveWeightsTest, AStartedVersionSetsUpNoOtherGpu) {
  SendTwoVersions(fake_gpu::Ipc::kWorks, [](const Publisher& to, int version) {
    PublishReport report;
    const Work work = to.Start(version, {{}, &report});
    // Unlike Wait, this leaves the task to the other thread.
    ASSERT_TRUE(work.WaitFor(kPromptly));
    ASSERT_OK(work.Wait());
    EXPECT_THAT(report.warnings, ::testing::IsEmpty());
  });
}

TEST(LiveWeightsTest, AnEngineThatIsServedThroughTheHostIsWarnedOfOnce) {
  SendTwoVersions(
      fake_gpu::Ipc::kNoImport, [](const Publisher& to, int version) {
        PublishReport report;
        ASSERT_OK(to.Publish(version, {{}, &report}));
        EXPECT_EQ(report.delivered, 1);
        ASSERT_EQ(report.warnings.size(), version == 1 ? 1U : 0U);
        EXPECT_THAT(
            report.warnings,
            ::testing::Each(::testing::HasSubstr("invalid resource handle")));
      });
}

}  // namespace
}  // namespace shardkit
