#include <string>

#include "gtest/gtest.h"
#include "shardkit/shard/sync/publisher.h"
#include "shardkit/shard/sync/subscriber.h"
#include "shardkit/tests/out_of_memory/each_allocation.h"
#include "shardkit/tests/support/ranks.h"
#include "shardkit/tests/sync/sides.h"

namespace shardkit {
namespace {

TEST(SyncOutOfMemoryTest, IsAStatusAndTheGroupGoesOn) {
  const std::string address = FreeAddress();
  OnRanks(1, [&](const ProcessGroup& group) {
    const DTensorDict tensors = TrainerTensors(group);
    const PublishOptions some = {{{"q"}}};
    EXPECT_SURVIVES(Publisher::Create(group, address, tensors));
    EXPECT_SURVIVES(Subscriber::Create(group, address, tensors));
    ASSERT_OK_AND_ASSIGN(const auto publisher,
                         Publisher::Create(group, address, tensors));
    EXPECT_SURVIVES(publisher.Publish(1, some));
    EXPECT_SURVIVES(publisher.Start(2, some).Wait());
    EXPECT_SURVIVES(publisher.AwaitSubscribers(0));
    EXPECT_OK(group.Barrier());
  });
}

}  // namespace
}  // namespace shardkit
