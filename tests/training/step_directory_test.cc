#include "shardkit/shard/checkpoint/step_directory.h"

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>
#include <string>

#include "absl/strings/str_cat.h"
#include "shardkit/collectives/launch/local_ranks.h"
#include "shardkit/shard/checkpoint/training/step_store.h"
#include "shardkit/shard/checkpoint/write/directory_swap.h"
#include "shardkit/tests/shard/checkpoint/files.h"
#include "shardkit/tests/shard/checkpoint/saving/limited_file_system.h"
#include "shardkit/tests/support/ranks.h"
#include "shardkit/tests/training/models.h"

namespace shardkit {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::UnorderedElementsAre;

constexpr unsigned kObjectStore = kSymbolicLinks | kHardLinks | kRename |
                                  kSeeking | kLocks | kSyncingDirectories;

class Steps : public InScratch {
 protected:
  void SetUp() override {
    InScratch::SetUp();
    LimitedFileSystem::Reset();
  }
  void TearDown() override {
    LimitedFileSystem::Reset();
    InScratch::TearDown();
  }

  // Runs `body` on two ranks that have opened the directory.
  void With(absl::FunctionRef<void(const ProcessGroup&, const StepDirectory&)>
                body) const {
    OnRanks(2, [&](const ProcessGroup& group) {
      ASSERT_OK_AND_ASSIGN(const auto steps,
                           StepDirectory::Open(group, path_, options_));
      body(group, steps);
    });
  }

  void Save(std::initializer_list<int64_t> numbers) const {
    With([&](const ProcessGroup& group, const StepDirectory& steps) {
      for (const int64_t step : numbers) {
        ASSERT_OK(steps.Save(step, SpreadModel(group, step)));
      }
    });
  }

  void ExpectLatest(std::optional<int64_t> expected) const {
    With([&](const ProcessGroup&, const StepDirectory& steps) {
      ASSERT_OK_AND_ASSIGN(const auto latest, steps.Latest());
      EXPECT_EQ(latest, expected);
    });
  }

  void Reclaim() const {
    With([](const ProcessGroup&, const StepDirectory& steps) {
      EXPECT_OK(steps.Reclaim());
    });
  }

  std::string Step(int64_t step) const {
    return absl::StrCat(path_, "step-", step, "/");
  }
  void Damage(int64_t step) const {
    fs::resize_file(Step(step) + RankFile(1), 20);
  }

  // What the first rank of another job would use.
  internal::StepStore OtherJob() const { return {path_, 1, absl::Hours(1)}; }

  StepDirectoryOptions options_ = {/*keep=*/2};
};

TEST_F(Steps, KeepsTheLastFewByNumber) {
  ExpectLatest(std::nullopt);
  EXPECT_FALSE(fs::exists(path_));
  With([&](const ProcessGroup& group, const StepDirectory& steps) {
    Work work;
    for (const int64_t step : {0, 9, 10, 100}) {
      work = steps.StartSave(step, SpreadModel(group, step));
    }
    EXPECT_EQ(steps.Latest().value(), 100);  // It waits for the save.
    EXPECT_OK(work.Wait());
    EXPECT_EQ(steps.Latest(99).value(), 10);
    EXPECT_EQ(steps.Latest(9).value(), std::nullopt);
    EXPECT_TRUE(Holds(steps.PathOf(100), ModelAt(100)));
  });
  EXPECT_THAT(NamesIn(path_), ElementsAre("step-10", "step-100"));
  Save({5, 100, 6, 7});
  EXPECT_THAT(NamesIn(path_),
              ElementsAre("step-10", "step-100", "step-6", "step-7"));
}

TEST_F(Steps, ADamagedStepIsNeitherLatestNorCounted) {
  Save({1, 2});
  Damage(2);
  ExpectLatest(1);
  Save({3});
  EXPECT_THAT(NamesIn(path_), ElementsAre("step-1", "step-2", "step-3"));
  Save({4});
  EXPECT_THAT(NamesIn(path_), ElementsAre("step-3", "step-4"));

  Damage(3);
  fs::remove(Step(4) + "shardkit-manifest.json");
  Reclaim();
  With([](const ProcessGroup&, const StepDirectory& steps) {
    EXPECT_THAT(steps.Latest(),
                Fails(absl::StatusCode::kDataLoss, "no step is whole"));
  });
  LimitedFileSystem::Get().lacking = kObjectStore;
  Save({3, 4});
  EXPECT_TRUE(Holds(Step(3), ModelAt(3)));
  ExpectLatest(4);
}

TEST_F(Steps, AStepOfALaterVersionIsNotSkippedOrDeleted) {
  Save({1, 2});
  Put(Step(2) + "shardkit-manifest.json",
      R"({"format": "shardkit-checkpoint", "version": 2})");
  options_.keep = 1;
  With([](const ProcessGroup& group, const StepDirectory& steps) {
    constexpr auto kCode = absl::StatusCode::kUnimplemented;
    EXPECT_THAT(steps.Latest(), Fails(kCode, "version 2"));
    EXPECT_THAT(steps.Save(3, SpreadModel(group, 3)),
                Fails(kCode, "step 3 is saved", "step-2"));
  });
  EXPECT_TRUE(fs::exists(Step(2) + RankFile(1)));
}

TEST_F(Steps, AFailedSaveDeletesNothingAndLeavesNothing) {
  options_.keep = 1;
  Save({1});
  With([&](const ProcessGroup& group, const StepDirectory& steps) {
    const int rank = group.rank().value();
    const DTensorDict model = SpreadModel(group, 2);
    for (const int64_t step : {1, 2}) {
      EXPECT_THAT(steps.StartSave(step, model, {{{"DCP_", ""}}}).Wait(),
                  IsInvalid("reserved"));
    }
    EXPECT_THAT(steps.Save(2 + rank, model), IsInvalid("disagree on the step"));
    EXPECT_THAT(steps.Save(-1, model), IsInvalid("-1"));
    EXPECT_THAT(steps.Save(2, model, {{}, SaveFormat::kHuggingFace}),
                IsInvalid("kPerRank"));
    SaveOptions with_files;
    with_files.copy_files_from = scratch_;
    EXPECT_THAT(steps.Save(2, model, with_files), IsInvalid("copy_files_from"));
    EXPECT_THAT(StepDirectory::Open(group, path_, {0}), IsInvalid("keep"));
    EXPECT_THAT(StepDirectory::Open(group, path_, {1 + rank}),
                IsInvalid("disagree on `keep`"));
    EXPECT_THAT(StepDirectory::Open(group, path_, {1, absl::ZeroDuration()}),
                IsInvalid("abandoned_after"));
    EXPECT_THAT(StepDirectory::Open(group, ""), IsInvalid("empty"));
  });
  EXPECT_THAT(NamesIn(path_), ElementsAre("step-1"));
  EXPECT_TRUE(Holds(Step(1), ModelAt(1)));
}

TEST_F(Steps, DeletesNothingThatItDidNotWrite) {
  options_.keep = 9;
  Save({10, 11, 12, 13, 14});
  // A user's files inside a step, one with a name like ours.
  Put(Step(10) + "notes.txt", "mine");
  Put(Step(10) + RankFile(7), "mine");
  fs::create_directory(Step(10) + "samples");
  // A file that was moved to another disk, and a step that was.
  fs::rename(Step(11) + RankFile(1), scratch_ + "moved file");
  fs::create_symlink(scratch_ + "moved file", Step(11) + RankFile(1));
  fs::rename(Step(12), scratch_ + "moved step");
  fs::create_directory_symlink(scratch_ + "moved step", path_ + "step-12");
  fs::create_directory_symlink("step-13", path_ + "best");
  // Others with the names of steps.
  fs::copy(Step(14), Step(1));
  fs::create_directory(Step(2));
  Put(path_ + "step-3", "mine");
  fs::create_symlink("nowhere", path_ + "step-4");
  fs::copy(Step(14), path_ + "step-099");
  fs::create_directory(Step(98));
  Put(Step(98) + "model.safetensors", "mine");
  ExpectLatest(14);

  options_.keep = 1;
  With([&](const ProcessGroup& group, const StepDirectory& steps) {
    for (const int64_t step : {1, 3, 4, 12, 98}) {
      EXPECT_THAT(steps.Save(step, SpreadModel(group, 0)),
                  Fails(absl::StatusCode::kAlreadyExists, "step-"));
    }
    ASSERT_OK(steps.Save(20, SpreadModel(group, 20)));
    EXPECT_EQ(steps.Latest(12).value(), 12);
  });
  EXPECT_THAT(NamesIn(path_), UnorderedElementsAre(
                                  "best", "step-1", "step-2", "step-3",
                                  "step-4", "step-10", "step-11", "step-12",
                                  "step-13", "step-20", "step-98", "step-099"));
  EXPECT_THAT(NamesIn(Step(10)),
              UnorderedElementsAre("notes.txt", RankFile(7), "samples"));
  EXPECT_THAT(NamesIn(Step(11)), ElementsAre(RankFile(1)));
  EXPECT_TRUE(fs::exists(scratch_ + "moved file"));
  EXPECT_TRUE(Holds(Step(1), ModelAt(14)));
  EXPECT_TRUE(Holds(Step(12), ModelAt(12)));
  EXPECT_TRUE(Holds(path_ + "best", ModelAt(13)));
}

TEST_F(Steps, LeavesAloneWhatAnotherJobIsSaving) {
  Save({1, 2});
  options_.keep = 1;
  options_.abandoned_after = absl::Nanoseconds(1);
  {
    ASSERT_OK_AND_ASSIGN(const auto replacing, OtherJob().BeginSave(1));
    ASSERT_OK_AND_ASSIGN(const auto adding, OtherJob().BeginSave(3));
    ASSERT_OK_AND_ASSIGN(const auto plain,
                         internal::DirectorySwap::Begin(Step(2)));
    With([](const ProcessGroup& group, const StepDirectory& steps) {
      EXPECT_THAT(steps.Save(3, SpreadModel(group, 3)),
                  Fails(absl::StatusCode::kFailedPrecondition, "another job"));
      EXPECT_OK(steps.Save(4, SpreadModel(group, 4)));
    });
    EXPECT_TRUE(Holds(Step(1), ModelAt(1)));
    EXPECT_TRUE(Holds(Step(2), ModelAt(2)));
    EXPECT_TRUE(fs::exists(Step(3)));
  }
  Reclaim();
  EXPECT_THAT(NamesIn(path_), ElementsAre("step-1", "step-2", "step-4"));
}

TEST_F(Steps, WithoutLocksOnlyALongSilenceShowsThatASaveHasStopped) {
  LimitedFileSystem::Get().lacking = kObjectStore;
  ASSERT_OK(OtherJob().BeginSave(1));
  ASSERT_OK(OtherJob().BeginSave(2));
  const auto backdate = [&] {
    for (const auto& entry : fs::recursive_directory_iterator(path_)) {
      fs::last_write_time(
          entry, fs::file_time_type::clock::now() - std::chrono::hours(7));
    }
  };
  Save({2});  // As after a restart on other hosts.
  EXPECT_EQ(NamesIn(path_).size(), 3);
  Put(Step(1) + "growing", "");
  backdate();
  fs::last_write_time(Step(1) + "growing", fs::file_time_type::clock::now());
  Reclaim();
  EXPECT_EQ(NamesIn(path_).size(), 3);
  fs::remove(Step(1) + "growing");
  backdate();
  Reclaim();
  EXPECT_THAT(NamesIn(path_), ElementsAre("step-2"));
}

TEST_F(Steps, TwoJobsShareADirectory) {
  OnRanks(3, [&](const ProcessGroup& world) {
    std::optional<ProcessGroup> job;
    for (const GlobalRank rank : world.ranks()) {
      if (auto alone = world.Subgroup({rank}).value()) job = alone;
    }
    ASSERT_OK_AND_ASSIGN(const auto steps,
                         StepDirectory::Open(*job, path_, {1}));
    for (int64_t step = world.rank().value(); step < 150; step += 3) {
      ASSERT_OK(steps.Save(step, DTensorDict()));
      ASSERT_GE(steps.Latest().value(), step);
    }
  });
  Save({150});
  EXPECT_THAT(NamesIn(path_), ElementsAre("step-149", "step-150"));
}

// The features that the file system lacks, and whether a strike is a kill.
class StruckSteps
    : public Steps,
      public ::testing::WithParamInterface<std::pair<unsigned, bool>> {};

// Strikes at each call by which the first rank saves step 2 and deletes step 1.
TEST_P(StruckSteps, AlwaysHaveAWholeOneAndAreTidiedLater) {
  const auto [lacking, kills] = GetParam();
  options_ = {1, absl::Nanoseconds(1)};
  const internal::StepStore store(path_, 1, absl::ZeroDuration());
  Save({1});
  fs::rename(path_, scratch_ + "original");
  std::set<int64_t> outcomes;
  for (int call = 0;; ++call) {
    SCOPED_TRACE(call);
    fs::remove_all(path_);
    fs::copy(scratch_ + "original", path_, fs::copy_options::recursive);
    LimitedFileSystem::Reset();
    LimitedFileSystem::Get().lacking = lacking;
    LimitedFileSystem::Get().kills = kills;
    const absl::Status status =
        RunLocalRanks(2,
                      [&](const ProcessGroup& group) {
                        const auto steps =
                            StepDirectory::Open(group, path_, options_).value();
                        if (group.rank() == GroupRank(0))
                          LimitedFileSystem::StrikeAt(call);
                        return steps.StartSave(2, SpreadModel(group, 2)).Wait();
                      },
                      {{}, absl::Minutes(1)});
    if (!LimitedFileSystem::Get().struck) {
      EXPECT_OK(status);
      break;
    }
    const int64_t latest = store.Latest(9).value().value();
    ASSERT_TRUE(Holds(Step(latest), ModelAt(latest)));
    ASSERT_TRUE(latest == 2 || !status.ok());
    outcomes.insert(latest);

    ASSERT_OK(store.Reclaim());
    for (const std::string& name : NamesIn(path_)) {
      ASSERT_TRUE(name == "step-1" || name == "step-2") << name;
      ASSERT_TRUE(Holds(path_ + name, ModelAt(name.back() - '0'))) << name;
      // A full disk may keep a whole step's empty hidden directory there.
      ASSERT_TRUE(!kills || NamesIn(path_ + name).size() == 4) << name;
    }
    ASSERT_EQ(store.Latest(9).value(), latest);
  }
  EXPECT_THAT(outcomes, ElementsAre(1, 2));
}

INSTANTIATE_TEST_SUITE_P(On, StruckSteps,
                         ::testing::Values(std::pair(0U, true),
                                           std::pair(kObjectStore, true),
                                           std::pair(kObjectStore, false)));

}  // namespace
}  // namespace shardkit
