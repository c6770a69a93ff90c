#include "shardkit/shard/checkpoint/training_state.h"

#include <filesystem>
#include <map>
#include <string>

#include "shardkit/shard/checkpoint/save.h"
#include "shardkit/tests/shard/checkpoint/files.h"
#include "shardkit/tests/support/ranks.h"
#include "shardkit/tests/training/models.h"

namespace shardkit {
namespace {

using Code = absl::StatusCode;

class SavedState : public InScratch {
 protected:
  // Rank 1 has none, and rank 2 has several blocks.
  static std::string BytesOfRank(int rank) {
    return BytesOf(Noise(DType::kU8, {rank == 2 ? 200'000 : 9 - 9 * rank}, 5));
  }

  void SaveOnThree() const {
    OnRanks(3, [&](const ProcessGroup& group) {
      SaveOptions options;
      options.values = values_;
      options.rank_state = BytesOfRank(group.rank().value());
      ASSERT_OK(SaveCheckpoint(group, path_, SpreadModel(group, 1), options));
    });
  }

  const std::map<std::string, PlainValue> values_ = {
      {"step", 12345}, {"betas", PlainValue::Tuple({0.9, 0.999})}};
};

TEST_F(SavedState, ComesBackOnTheSameRanksAndIsNotATensor) {
  SaveOnThree();
  OnRanks(3, [&](const ProcessGroup& group) {
    ASSERT_OK_AND_ASSIGN(const auto state, LoadTrainingState(group, path_));
    EXPECT_EQ(state.values, values_);
    EXPECT_EQ(state.saved_ranks, 3);
    EXPECT_EQ(state.rank_state.value(), BytesOfRank(group.rank().value()));
  });
  EXPECT_TRUE(Holds(path_, ModelAt(1)));
  EXPECT_EQ(Checkpoint::Open(path_)->values(), values_);
  EXPECT_EQ(Checkpoint::Open(path_)->metadata().size(), 1);  // "format"
}

TEST_F(SavedState, SaysThatTheNumberOfRanksHasChanged) {
  SaveOnThree();
  OnRanks(2, [&](const ProcessGroup& group) {
    ASSERT_OK_AND_ASSIGN(const auto state, LoadTrainingState(group, path_));
    EXPECT_EQ(state.values, values_);
    EXPECT_EQ(state.saved_ranks, 3);
    EXPECT_THAT(state.rank_state, Fails(Code::kFailedPrecondition, "group of 3",
                                        "has 2", "ReadRankState"));
  });
  ASSERT_OK_AND_ASSIGN(const auto checkpoint, Checkpoint::Open(path_));
  EXPECT_EQ(ReadRankState(checkpoint, GroupRank(2)).value(), BytesOfRank(2));
  for (const int rank : {-1, 3}) {
    EXPECT_THAT(ReadRankState(checkpoint, GroupRank(rank)),
                Fails(Code::kOutOfRange, "0 to 2"));
  }
}

TEST_F(SavedState, IsReplacedWithTheTensorsAndMayBeEmpty) {
  SaveOnThree();
  OnRanks(2, [&](const ProcessGroup& group) {
    ASSERT_OK(SaveCheckpoint(group, path_, SpreadModel(group, 2)));
    ASSERT_OK_AND_ASSIGN(auto state, LoadTrainingState(group, path_));
    EXPECT_TRUE(state.values.empty());
    EXPECT_EQ(state.saved_ranks, 0);
    EXPECT_THAT(state.rank_state, Fails(Code::kNotFound, "rank_state"));

    SaveOptions options;
    options.rank_state = "";
    ASSERT_OK(SaveCheckpoint(group, path_, DTensorDict(), options));
    ASSERT_OK_AND_ASSIGN(state, LoadTrainingState(group, path_));
    EXPECT_EQ(state.rank_state.value(), "");
  });
}

TEST_F(SavedState, FollowsGroupRanksInASubgroup) {
  OnRanks(3, [&](const ProcessGroup& world) {
    ASSERT_OK_AND_ASSIGN(const auto group, world.Subgroup(Ranks({2, 0})));
    if (!group) return;
    SaveOptions options;
    options.rank_state = std::to_string(world.rank().value());
    ASSERT_OK(SaveCheckpoint(*group, path_, DTensorDict(), options));
  });
  EXPECT_EQ(ReadRankState(*Checkpoint::Open(path_), GroupRank(0)).value(), "2");
}

TEST_F(SavedState, RefusesRanksThatDisagreeAndKeepsTheOldCheckpoint) {
  SaveOnThree();
  OnRanks(2, [&](const ProcessGroup& group) {
    const bool second = group.rank() == GroupRank(1);
    DTensorDict model = SpreadModel(group, 2);
    const auto save = [&](const SaveOptions& options) {
      return SaveCheckpoint(group, path_, model, options);
    };
    SaveOptions options;
    options.values["step"] = second ? 8 : 7;
    EXPECT_THAT(save(options),
                Fails(Code::kInvalidArgument, "disagree", "step", "7", "8"));
    EXPECT_THAT(save(second ? options : SaveOptions()), IsInvalid("disagree"));
    // A message would cut these short before they differ.
    options.values["step"] = std::string(5000, 'x') + (second ? "a" : "b");
    EXPECT_THAT(save(options), IsInvalid("disagree"));
    options.values["step"] = second ? "\xff" : "";
    EXPECT_THAT(save(options), IsInvalid("UTF-8"));

    options = {};
    if (second) options.rank_state = "mine";
    EXPECT_THAT(save(options), IsInvalid("rank_state"));
    options.rank_state = "mine";
    options.format = SaveFormat::kHuggingFace;
    EXPECT_THAT(save(options), IsInvalid("kPerRank"));
    options.format = SaveFormat::kPerRank;
    model.emplace("__shardkit_rank_states__", model.at("rows"));
    EXPECT_THAT(save(options), IsInvalid("two tensors"));
  });
  EXPECT_TRUE(Holds(path_, ModelAt(1)));
  EXPECT_EQ(Checkpoint::Open(path_)->values(), values_);
}

TEST_F(SavedState, DamageReachesEveryRank) {
  SaveOnThree();
  const auto flip = [&](int rank, const std::string& text) {
    std::string file = Contents(path_ + RankFile(rank));
    file.at(file.find(text)) ^= 1;
    Put(path_ + RankFile(rank), file);
    OnRanks(3, [&](const ProcessGroup& group) {
      EXPECT_THAT(LoadTrainingState(group, path_),
                  Fails(Code::kDataLoss, RankFile(rank), "checksum"));
    });
  };
  flip(2, BytesOfRank(2).substr(150'000, 50));
  flip(0, "12345");
}

}  // namespace
}  // namespace shardkit
