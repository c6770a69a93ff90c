// Runs examples/trainer as a user would, and kills it.

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <optional>
#include <random>
#include <string>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "shardkit/shard/checkpoint/training_state.h"
#include "shardkit/tests/shard/checkpoint/files.h"

namespace shardkit {
namespace {

struct Kill {
  int after_lines;
  absl::Duration delay;
};

// Returns what the trainer printed, once all its processes have gone.
std::string Train(const std::string& directory, int ranks, int steps,
                  std::optional<Kill> kill = {}) {
  // The shell prints its own id, which the trainer then takes over.
  const std::string command = absl::StrCat(
      "echo $$; exec examples/trainer --save_every=10 --ranks=", ranks,
      " --steps=", steps, " '", directory, "' 2>&1");
  // NOLINTNEXTLINE(bugprone-command-processor)
  FILE* const pipe = popen(command.c_str(), "r");
  char line[1000];
  pid_t process = 0;
  if (pipe == nullptr || fgets(line, sizeof(line), pipe) == nullptr ||
      !absl::SimpleAtoi(line, &process)) {
    return "cannot start a shell";
  }
  std::string output;
  for (int lines = 0;; ++lines) {
    if (kill && lines == kill->after_lines) {
      absl::SleepFor(kill->delay);
      ::kill(process, SIGKILL);  // Its ranks are killed with it.
    }
    if (fgets(line, sizeof(line), pipe) == nullptr) break;
    output += line;
  }
  const int status = pclose(pipe);
  EXPECT_TRUE(status == 0 || (kill && WIFSIGNALED(status))) << output;
  return output;
}

double LossAt(const std::string& output, int step) {
  const std::string label = absl::StrCat("step ", step, ": loss ");
  const size_t at = output.find(label);
  EXPECT_NE(at, std::string::npos) << output;
  return at == std::string::npos ? -1
                                 : std::stod(output.substr(at + label.size()));
}

using Trainer = InScratch;

TEST_F(Trainer, EndsWithTheSameBitsHoweverItIsKilled) {
  constexpr int kRanks = 2;
  constexpr int kSteps = 300;
  const absl::Time start = absl::Now();
  const std::string unbroken = Train(scratch_ + "unbroken", kRanks, kSteps);
  const absl::Duration per_save = (absl::Now() - start) / (kSteps / 10);
  EXPECT_LT(LossAt(unbroken, kSteps), LossAt(unbroken, 10) / 5);

  std::mt19937 random(7);
  int resumed_and_killed = 0;
  for (int run = 0; run < 16; ++run) {
    const std::string output = Train(
        path_, kRanks, kSteps,
        Kill{static_cast<int>(random() % 4), per_save * (random() % 100) / 70});
    if (absl::StrContains(output, "resumed") &&
        !absl::StrContains(output, absl::StrCat("step ", kSteps))) {
      ++resumed_and_killed;
    }
  }
  EXPECT_GE(resumed_and_killed, 1);
  Train(path_, kRanks, kSteps);

  ASSERT_OK_AND_ASSIGN(const auto expected,
                       Checkpoint::Open(scratch_ + "unbroken/step-300"));
  ASSERT_OK_AND_ASSIGN(const auto actual, Checkpoint::Open(path_ + "step-300"));
  EXPECT_EQ(actual.tensors().size(), 4 * 2 * 3);
  EXPECT_TRUE(Holds(path_ + "step-300", expected.ReadAll().value()));
  EXPECT_EQ(actual.values(), expected.values());
  for (const GroupRank rank : {GroupRank(0), GroupRank(1)}) {
    EXPECT_EQ(ReadRankState(actual, rank).value(),
              ReadRankState(expected, rank).value());
  }
  // One more save clears up after every kill.
  Train(path_, kRanks, kSteps + 10);
  EXPECT_THAT(NamesIn(path_),
              ::testing::ElementsAre("step-290", "step-300", "step-310"));
}

TEST_F(Trainer, ResumesOnOtherNumbersOfRanks) {
  const double early = LossAt(Train(path_, 2, 100), 10);
  const std::string on_three = Train(path_, 3, 110);
  EXPECT_THAT(on_three, ::testing::StartsWith(
                            "resumed from step 100\nit was saved on 2 ranks"));
  EXPECT_LT(LossAt(on_three, 110), early * 0.7);
  EXPECT_LT(LossAt(Train(path_, 1, 120), 120), early * 0.7);
}

}  // namespace
}  // namespace shardkit
