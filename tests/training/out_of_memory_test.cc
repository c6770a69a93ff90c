// Fails each allocation in turn in the calls that a trainer makes.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "shardkit/shard/checkpoint/background_saver.h"
#include "shardkit/shard/checkpoint/step_directory.h"
#include "shardkit/shard/checkpoint/training_state.h"
#include "shardkit/shard/flat_layout.h"
#include "shardkit/tests/out_of_memory/each_allocation.h"
#include "shardkit/tests/shard/checkpoint/files.h"
#include "shardkit/tests/support/ranks.h"
#include "shardkit/tests/training/models.h"

namespace shardkit {
namespace {

TEST(FlatLayoutOutOfMemory, IsAnError) {
  const std::vector<std::pair<std::string, Dims>> list = {
      {"a name that is long", {2, 2, 2, 2, 3}}, {"empty", {0}}};
  const auto ranks = Ranks({0, 1, 2, 3, 4});
  EXPECT_SURVIVES(FlatLayout::Create(list, ranks));
  const FlatLayout flat = FlatLayout::Create(list, ranks).value();
  const Tensor shard = Iota({flat.shard_size()});
  const Tensor whole = Iota({flat.size()});
  EXPECT_SURVIVES(flat.ViewShard(shard, ranks[1], "prefix."));
  EXPECT_SURVIVES(flat.ViewWhole(whole));
}

// The parameter is the rank that runs out.
class TrainingOutOfMemory : public InScratch,
                            public ::testing::WithParamInterface<int> {
 protected:
  // Repeats the collective `call`, failing the victim's first allocation, then
  // its second, and so on. `check` gets each result, which must be OK on both
  // ranks or ResourceExhausted on both.
  static void FailEach(
      const ProcessGroup& group, absl::FunctionRef<absl::Status()> call,
      absl::FunctionRef<void(const absl::Status&)> check =
          [](const absl::Status&) {}) {
    const bool victim = group.rank().value() == GetParam();
    bool exhausted = false;
    for (int64_t index = 0; !HasFailure(); ++index) {
      SCOPED_TRACE(index);
      absl::Status status;
      const bool struck =
          FailAllocation(victim ? index : -1, [&] { status = call(); });
      std::vector<int64_t> sums = {struck, status.ok()};
      ASSERT_OK(group.AllReduce(*TensorView::Of(sums))) << status;
      ASSERT_EQ(sums[1], status.ok() ? 2 : 0) << status;
      ASSERT_TRUE(status.ok() ||
                  (sums[0] > 0 && absl::IsResourceExhausted(status)))
          << status;
      exhausted = exhausted || !status.ok();
      check(status);
      if (sums[0] == 0) break;
    }
    EXPECT_TRUE(exhausted);
  }

  static SaveOptions WithState() {
    SaveOptions options;
    options.values = {{"a name that is long", PlainValue::List({0.5, "x"})}};
    options.rank_state = "bytes that need an allocation";
    return options;
  }
};

TEST_P(TrainingOutOfMemory, StartingABackgroundSave) {
  OnRanks(2, [&](const ProcessGroup& group) {
    const DTensorDict model = SpreadModel(group, 1);
    const SaveOptions options = WithState();
    FailEach(group, [&] {
      SHARDKIT_ASSIGN_OR_RETURN(auto saver, BackgroundSaver::Create(group));
      const Work work = saver.Start(path_, model, options);
      // Wait itself might do the save, whose allocations the next test fails.
      while (!work.WaitFor(absl::Seconds(1))) {
      }
      return work.Wait();
    });
  });
  EXPECT_TRUE(Holds(path_, ModelAt(1)));
}

TEST_P(TrainingOutOfMemory, SavingAndFindingSteps) {
  OnRanks(2, [&](const ProcessGroup& group) {
    const StepDirectoryOptions keep_one = {1};
    FailEach(group, [&] {
      return StepDirectory::Open(group, path_, keep_one).status();
    });
    const auto steps = StepDirectory::Open(group, path_, keep_one).value();
    const DTensorDict nothing;
    const SaveOptions options = WithState();
    int64_t step = 1000;
    int64_t saved = step;
    ASSERT_OK(steps.Save(step, nothing, options));
    FailEach(
        group, [&] { return steps.Save(++step, nothing, options); },
        [&](const absl::Status& status) {
          const int64_t latest = steps.Latest().value().value();
          ASSERT_TRUE(latest == step || (latest == saved && !status.ok()));
          saved = latest;
          // So that each round starts alike.
          if (latest == step) {
            ASSERT_OK(steps.Save(step, nothing, options));
          }
          ASSERT_OK(steps.Reclaim());
          ASSERT_EQ(NamesIn(path_).size(), 1);
          ASSERT_OK(group.Barrier());
        });
    const std::string path = steps.PathOf(step);
    FailEach(group, [&] {
      SHARDKIT_ASSIGN_OR_RETURN(const auto latest, steps.Latest());
      if (latest != step) return absl::UnknownError("another step");
      return LoadTrainingState(group, path).status();
    });
  });
}

INSTANTIATE_TEST_SUITE_P(OnRank, TrainingOutOfMemory, ::testing::Values(0, 1));

}  // namespace
}  // namespace shardkit
