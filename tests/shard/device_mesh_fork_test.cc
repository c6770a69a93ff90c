#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "gtest/gtest.h"
#include "shardkit/shard/device_mesh.h"
#include "shardkit/tests/support/ranks.h"
#include "shardkit/tests/support/sanitizers.h"
#include "shardkit/tests/support/status_matchers.h"

namespace shardkit {
namespace {

TEST(DeviceMeshAfterFork, TheChildIsRefusedWhateverLockWasHeld) {
  if (!kMayForkWhileAllocating) {
    GTEST_SKIP() << "the sanitiser's own locks may not survive the fork";
  }
  OnRanks(2, [](const ProcessGroup& group) {
    ASSERT_OK_AND_ASSIGN(const DeviceMesh mesh,
                         DeviceMesh::Create(group, {1, 2}));
    ASSERT_OK_AND_ASSIGN(const ProcessGroup whole, mesh.Group());
    std::atomic<bool> stop = false;
    std::thread busy([&] {
      while (!stop) mesh.Group().IgnoreError();
    });
    for (int trial = 0; trial < 10; ++trial) {
      const pid_t child = fork();
      if (child == 0) {
        alarm(60);  // Ends a deadlock.
        const bool refused =
            absl::IsFailedPrecondition(mesh.Group().status()) &&
            absl::IsFailedPrecondition(mesh.Group(0).status());
        _exit(refused ? 0 : 1);
      }
      int status = -1;
      EXPECT_EQ(waitpid(child, &status, 0), child);
      EXPECT_EQ(status, 0);
    }
    stop = true;
    busy.join();
    EXPECT_OK(whole.Barrier());
  });
}

}  // namespace
}  // namespace shardkit
