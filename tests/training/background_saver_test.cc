#include "shardkit/shard/checkpoint/background_saver.h"

#include <sys/wait.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "shardkit/collectives/launch/local_ranks.h"
#include "shardkit/shard/checkpoint/training/snapshot.h"
#include "shardkit/shard/checkpoint/training_state.h"
#include "shardkit/tensor/copy.h"
#include "shardkit/tests/shard/checkpoint/files.h"
#include "shardkit/tests/support/ranks.h"
#include "shardkit/tests/training/models.h"

namespace shardkit {
namespace {

class BackgroundSave : public InScratch {
 protected:
  // Rank 0 runs `meanwhile` during a save that cannot end, since the others
  // start theirs only afterwards.
  template <typename Function>
  Work StartHeldUp(const ProcessGroup& group, const BackgroundSaver& saver,
                   Function meanwhile, SaveOptions options = {}) const {
    DTensorDict model = SpreadModel(group, 1);
    const bool first = group.rank() == GroupRank(0);
    if (!first) {
      EXPECT_OK(group.Barrier());
    }
    options.rank_state = "state";
    Work work = saver.Start(path_, model, options);
    for (const auto& [name, tensor] : model)
      EXPECT_OK(FillZero(tensor.local()));
    options.rank_state = "other";
    if (!first) return work;
    EXPECT_FALSE(work.IsDone());
    meanwhile(work);
    EXPECT_OK(group.Barrier());
    return work;
  }
};

TEST_F(BackgroundSave, ReturnsAtOnceAndSavesWhatWasThere) {
  OnRanks(3, [&](const ProcessGroup& group) {
    ASSERT_OK_AND_ASSIGN(const auto saver, BackgroundSaver::Create(group));
    const Work work = StartHeldUp(group, saver, [](Work&) {});
    for (int i = 0; i < 20; ++i) ASSERT_OK(group.AllReduce(Iota({5000})));
    ASSERT_OK(work.Wait());
    EXPECT_TRUE(Holds(path_, ModelAt(1)));
    EXPECT_EQ(LoadTrainingState(group, path_)->rank_state.value(), "state");
  });
}

TEST_F(BackgroundSave, WritesTheFilesOfABlockingSave) {
  OnRanks(3, [&](const ProcessGroup& group) {
    const DTensorDict model = SpreadModel(group, 1);
    ASSERT_OK_AND_ASSIGN(const auto saver, BackgroundSaver::Create(group));
    for (const auto format : {SaveFormat::kPerRank, SaveFormat::kHuggingFace}) {
      const SaveOptions options = {{{"note", "x"}}, format, 1};
      const std::string twin = scratch_ + "twin/";
      ASSERT_OK(SaveCheckpoint(group, twin, model, options));
      ASSERT_OK(saver.Start(path_, model, options).Wait());
      ASSERT_EQ(NamesIn(path_), NamesIn(twin));
      for (const std::string& name : NamesIn(twin)) {
        EXPECT_EQ(Contents(path_ + name), Contents(twin + name)) << name;
      }
    }
  });
}

TEST_F(BackgroundSave, CopiesEachReplicaOnceIntoTheSameBuffer) {
  OnRanks(4, [&](const ProcessGroup& group) {
    const TensorDict whole = {{"a", Iota({16, 4})}, {"b", Iota({64})}};
    const auto rule = [](const std::string&, const TensorType&) {
      return OnMesh({2, 2}, {Replicate(), StridedShard(0, 8)});
    };
    const DTensorDict model = DistributeTensors(group, whole, rule).value();
    internal::Snapshot snapshot;
    std::vector<const std::byte*> addresses;
    for (int i = 0; i < 2; ++i) {
      ASSERT_OK(snapshot.Take(group, model));
      int64_t elements = 0;
      for (const auto& [name, tensor] : snapshot.tensors()) {
        for (const Tensor& local : tensor.local_tensors()) {
          elements += local.num_elements();
        }
      }
      EXPECT_EQ(elements, 128 / 4);
      addresses.push_back(snapshot.tensors().at("a").local_tensors()[0].data());
    }
    EXPECT_EQ(addresses[0], addresses[1]);
    ASSERT_OK(SaveCheckpoint(group, path_, snapshot.tensors()));
    EXPECT_TRUE(Holds(path_, whole));
  });
}

TEST_F(BackgroundSave, ASecondWaitsForTheFirstAndEachKeepsItsResult) {
  OnRanks(2, [&](const ProcessGroup& group) {
    ASSERT_OK_AND_ASSIGN(const auto saver, BackgroundSaver::Create(group));
    const auto rule = [](const std::string&, const TensorType&) {
      return OnMesh({2}, {Partial()});
    };
    const std::vector<DTensorDict> models = {
        SpreadModel(group, 0), SpreadModel(group, 1),
        DistributeTensors(group, ModelAt(2), rule).value(),
        SpreadModel(group, 3)};
    std::vector<Work> works;
    for (int i = 0; i < 4; ++i) {
      // The second has a bad path on only one rank.
      const bool bad = i == 1 && group.rank() == GroupRank(1);
      works.push_back(
          saver.Start(bad ? "" : absl::StrCat(scratch_, i), models[i]));
      EXPECT_TRUE(i == 0 || works[i - 1].IsDone());
    }
    EXPECT_OK(works[3].Wait());
    EXPECT_THAT(works[2].Wait(), IsInvalid("Partial"));
    EXPECT_THAT(works[1].Wait(), IsInvalid("path is empty"));
    EXPECT_OK(works[0].Wait());
  });
  EXPECT_THAT(NamesIn(scratch_), ::testing::ElementsAre("0", "3"));
  EXPECT_TRUE(Holds(scratch_ + "0", ModelAt(0)));
  EXPECT_TRUE(Holds(scratch_ + "3", ModelAt(3)));
}

TEST_F(BackgroundSave, DroppingTheWorkOrTheSaverWaits) {
  OnRanks(2, [&](const ProcessGroup& group) {
    std::optional<BackgroundSaver> saver = *BackgroundSaver::Create(group);
    saver->Start(scratch_ + "a", SpreadModel(group, 1));
    EXPECT_TRUE(Holds(scratch_ + "a", ModelAt(1)));
    const Work work = saver->Start(scratch_ + "b", SpreadModel(group, 2));
    saver.reset();
    EXPECT_TRUE(work.IsDone());
    EXPECT_TRUE(Holds(scratch_ + "b", ModelAt(2)));
  });
}

TEST_F(BackgroundSave, ARelativePathIsTakenWhenItStarts) {
  const std::string whole = std::exchange(path_, "checkpoint");
  std::filesystem::create_directory(scratch_ + "model");
  Put(scratch_ + "model/config.json", "{}");
  SaveOptions options;
  options.copy_files_from = "model";
  OnRanks(2, [&](const ProcessGroup& group) {
    std::filesystem::current_path(scratch_);
    ASSERT_OK_AND_ASSIGN(const auto saver, BackgroundSaver::Create(group));
    const auto leave = [&](Work&) {
      std::filesystem::create_directory("elsewhere");
      std::filesystem::current_path("elsewhere");
    };
    EXPECT_OK(StartHeldUp(group, saver, leave, options).Wait());
  });
  EXPECT_EQ(Contents(whole + "config.json"), "{}");
  EXPECT_TRUE(Holds(whole, ModelAt(1)));
}

TEST_F(BackgroundSave, AForkedChildNeitherHangsNorDisturbsIt) {
  OnRanks(2, [&](const ProcessGroup& group) {
    std::optional<BackgroundSaver> saver = *BackgroundSaver::Create(group);
    const auto fork_a_child = [&](Work& work) {
      const pid_t child = fork();
      if (child == 0) {
        const bool refused =
            absl::IsFailedPrecondition(work.Wait()) &&
            absl::IsFailedPrecondition(saver->Start("x", DTensorDict()).Wait());
        work = Work();
        saver.reset();
        _exit(refused ? 0 : 1);
      }
      int status = -1;
      waitpid(child, &status, 0);
      EXPECT_EQ(status, 0);
    };
    EXPECT_OK(StartHeldUp(group, *saver, fork_a_child).Wait());
  });
  EXPECT_TRUE(Holds(path_, ModelAt(1)));
}

TEST_F(BackgroundSave, ExitingInTheMiddleLeavesOneWholeCheckpoint) {
  for (const int microseconds : {0, 500, 3000}) {
    const auto run = [&](const ProcessGroup& group) {
      SHARDKIT_ASSIGN_OR_RETURN(auto saver, BackgroundSaver::Create(group));
      SHARDKIT_RETURN_IF_ERROR(
          saver.Start(path_, SpreadModel(group, 1)).Wait());
      const DTensorDict next = SpreadModel(group, 2);
      SHARDKIT_RETURN_IF_ERROR(group.Barrier());
      const Work work = saver.Start(path_, next);
      if (group.rank() == GroupRank(0)) {
        usleep(microseconds);
        std::exit(42);
      }
      work.Wait().IgnoreError();
      return absl::OkStatus();
    };
    EXPECT_THAT(
        std::string(RunLocalRanks(2, run, {{}, absl::Minutes(1)}).message()),
        ::testing::HasSubstr("42"));
    EXPECT_TRUE(Holds(path_, ModelAt(1)) || Holds(path_, ModelAt(2)));
  }
}

}  // namespace
}  // namespace shardkit
