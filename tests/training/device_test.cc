// A flat shard on a fake GPU, saved in the background and loaded again.

#include <vector>

#include "shardkit/shard/checkpoint/background_saver.h"
#include "shardkit/shard/checkpoint/load.h"
#include "shardkit/shard/flat_layout.h"
#include "shardkit/tensor/copy.h"
#include "shardkit/tests/cuda/gpus.h"
#include "shardkit/tests/shard/checkpoint/files.h"
#include "shardkit/tests/support/ranks.h"

namespace shardkit {
namespace {

using TrainingOnGpus = InScratch;

TEST_F(TrainingOnGpus, ASaveTakesWhatTheCallersStreamHasWritten) {
  OnRanks(2, [&](const ProcessGroup& group) {
    const int rank = group.rank().value();
    const auto flat =
        FlatLayout::Create({{"w", {5, 4}}}, group.ranks()).value();
    const Tensor values = Iota({10}, int64_t{10} * rank);
    const Tensor shard = Placed(Iota({10}, 500), Gpu(rank));
    const auto views = flat.ViewShard(shard, group.global_rank()).value();
    const auto saver = BackgroundSaver::Create(group).value();

    const std::vector<Tensor> pending = WriteLate(values, shard, nullptr);
    const Work work = saver.Start(path_, views);
    ASSERT_OK(FillZero(shard));
    ASSERT_OK(work.Wait());
    ASSERT_OK(LoadCheckpointInto(group, path_, views));
    EXPECT_TRUE(Holds(shard, Gpu(rank), values));
  });
  EXPECT_TRUE(Holds(path_, {{"w", Iota({5, 4})}}));
}

}  // namespace
}  // namespace shardkit
