// A conversion that is killed, or whose output another program writes
// meanwhile.

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <set>
#include <string>
#include <utility>

#include "shardkit/shard/checkpoint/convert.h"
#include "shardkit/shard/checkpoint/safetensors.h"
#include "shardkit/tests/shard/checkpoint/files.h"

namespace shardkit {
namespace interference_test {

using ::testing::ElementsAre;
using ::testing::SizeIs;

class Interference : public InScratch {
 protected:
  // Converts a small model, and calls `midway` once some of it is written.
  static absl::Status Convert(const std::string& path, int ranks,
                              std::function<void()> midway = nullptr,
                              bool replace = false) {
    ConvertOptions options;
    options.ranks = ranks;
    options.replace = replace;
    options.progress = [&](int64_t) {
      if (midway) std::exchange(midway, nullptr)();
    };
    return ConvertCheckpoint(*Checkpoint::Open(Fixture("single")), path,
                             options);
  }

  static void ConvertAndGetKilled(const std::string& path, int ranks) {
    const pid_t child = fork();
    ASSERT_GE(child, 0);
    if (child == 0) {
      Convert(path, ranks, [] { raise(SIGKILL); }).IgnoreError();
      _exit(0);
    }
    int status = 0;
    ASSERT_EQ(waitpid(child, &status, 0), child);
    ASSERT_TRUE(WIFSIGNALED(status));
  }

  const TensorDict model_ = ReadWhole(Fixture("single")).value();
};

TEST_F(Interference, ARetryRemovesWhatAKilledConversionToAFileLeft) {
  const std::string path = scratch_ + "out.safetensors";
  ConvertAndGetKilled(path, 0);
  const std::set<std::string> first = NamesIn(scratch_);
  ASSERT_THAT(first, SizeIs(1));
  // The space is free before the retry needs it.
  ConvertAndGetKilled(path, 0);
  EXPECT_THAT(NamesIn(scratch_), SizeIs(1));
  EXPECT_NE(NamesIn(scratch_), first);
  ASSERT_OK(Convert(path, 0));
  EXPECT_THAT(NamesIn(scratch_), ElementsAre("out.safetensors"));

  std::filesystem::remove(path);
  ConvertAndGetKilled(path, 0);
  ASSERT_OK(WriteSafetensors(path, model_));
  EXPECT_THAT(NamesIn(scratch_), ElementsAre("out.safetensors"));
}

TEST_F(Interference, ARetryRemovesWhatAKilledConversionToADirectoryLeft) {
  for (const int ranks : {0, 1}) {
    std::filesystem::remove_all(path_);
    ConvertAndGetKilled(path_, ranks);
    ConvertAndGetKilled(path_, ranks);
    EXPECT_THAT(NamesIn(path_), SizeIs(1));
    ASSERT_OK(Convert(path_, ranks));
    EXPECT_THAT(NamesIn(path_), SizeIs(ranks == 0 ? 1 : 2));
    EXPECT_TRUE(Holds(path_, model_));
  }
}

TEST_F(Interference, TheFileOfALiveWriterIsLeftAlone) {
  const std::string path = scratch_ + "out.safetensors";
  const auto write = [&] { EXPECT_OK(WriteSafetensors(path, {})); };
  EXPECT_OK(Convert(path, 0, write, /*replace=*/true));
  EXPECT_TRUE(Holds(path, model_));
  EXPECT_THAT(NamesIn(scratch_), ElementsAre("out.safetensors"));
}

TEST_F(Interference, AFileThatAppearsMeanwhileIsNotReplaced) {
  const std::string path = scratch_ + "out.safetensors";
  EXPECT_THAT(Convert(path, 0, [&] { Put(path, "precious"); }),
              Fails(absl::StatusCode::kAlreadyExists, "out.safetensors"));
  EXPECT_EQ(Contents(path), "precious");
  EXPECT_THAT(NamesIn(scratch_), ElementsAre("out.safetensors"));
}

TEST_F(Interference, ACheckpointThatAppearsMeanwhileIsReplacedOnlyOnRequest) {
  for (const int ranks : {0, 1}) {
    for (const std::string& name :
         {std::string("model.safetensors"), RankFile(0)}) {
      std::filesystem::remove_all(path_);
      const auto intrude = [&] { Put(path_ + name, "precious"); };
      EXPECT_THAT(Convert(path_, ranks, intrude),
                  Fails(absl::StatusCode::kAlreadyExists, name));
      EXPECT_EQ(Contents(path_ + name), "precious");
      EXPECT_THAT(NamesIn(path_), ElementsAre(name));

      std::filesystem::remove_all(path_);
      EXPECT_OK(Convert(path_, ranks, intrude, /*replace=*/true));
      EXPECT_THAT(NamesIn(path_), SizeIs(ranks == 0 ? 1 : 2));
      EXPECT_TRUE(Holds(path_, model_));
    }
  }
}

}  // namespace interference_test
}  // namespace shardkit
