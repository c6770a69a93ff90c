// Every kind of output, on file systems that lack calls.

#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "shardkit/collectives/launch/local_ranks.h"
#include "shardkit/shard/checkpoint/convert.h"
#include "shardkit/shard/checkpoint/safetensors.h"
#include "shardkit/shard/checkpoint/save.h"
#include "shardkit/shard/distribute.h"
#include "shardkit/tests/shard/checkpoint/files.h"
#include "shardkit/tests/shard/checkpoint/saving/limited_file_system.h"
#include "shardkit/tests/support/specs.h"

namespace shardkit {
namespace file_systems_test {

namespace fs = std::filesystem;

constexpr unsigned kLeast = kSymbolicLinks | kHardLinks | kRename | kSeeking |
                            kLocks | kSyncingDirectories;
constexpr unsigned kModes[] = {
    0, kSymbolicLinks | kHardLinks, kHardLinks, kRename, kSeeking, kLeast};

enum Output : uint8_t {
  kWrittenFile,
  kConvertedFile,
  kConvertedModel,
  kConvertedParts,
  kConvertedRanks,
  kSavedRanks,
  kSavedParts,
};

TensorDict Model(int64_t first) {
  return {{"regrouped", Iota({16, 2}, first)}, {"rows", Iota({4, 3}, first)}};
}

// Every name under a directory, with the contents of its file.
std::map<std::string, std::string> Tree(const std::string& directory) {
  std::map<std::string, std::string> files;
  for (const auto& entry : fs::recursive_directory_iterator(directory)) {
    files[entry.path().string().substr(directory.size())] =
        entry.is_regular_file() ? Contents(entry.path()) : "";
  }
  return files;
}

class FileSystems : public InScratch {
 protected:
  void SetUp() override {
    InScratch::SetUp();
    LimitedFileSystem::Reset();
    for (const int64_t first : {0, 100})
      ASSERT_OK(WriteSafetensors(InputOf(first), Model(first)));
  }
  void TearDown() override {
    LimitedFileSystem::Reset();
    InScratch::TearDown();
  }

  std::string InputOf(int64_t first) const {
    return absl::StrCat(scratch_, first, ".safetensors");
  }
  std::string PathOf(Output output) const {
    return output <= kConvertedFile ? path_ + "one.safetensors" : path_;
  }

  void Clear() const {
    fs::remove_all(path_);
    fs::create_directory(path_);
    Put(path_ + "notes.txt", "mine");
  }

  absl::Status Convert(Output output, int64_t first, bool replace,
                       std::function<void(int64_t)> progress = nullptr) const {
    if (output == kWrittenFile)
      return WriteSafetensors(PathOf(output), Model(first));
    ConvertOptions options;
    options.replace = replace;
    options.progress = std::move(progress);
    if (output == kConvertedParts) options.max_file_bytes = 1;
    if (output == kConvertedRanks) options.ranks = 3;
    return ConvertCheckpoint(*Checkpoint::Open(InputOf(first)), PathOf(output),
                             options);
  }

  absl::Status Save(Output output, int64_t first, int victim, int call) const {
    const auto save = [&](const ProcessGroup& group) {
      const auto rule = [](const std::string& name, const TensorType&) {
        return OnMesh({2},
                      {name == "rows" ? MeshPlacement(Shard(0))
                                      : MeshPlacement(StridedShard(0, 8))});
      };
      const auto tensors = DistributeTensors(group, Model(first), rule).value();
      SaveOptions options;
      if (output == kSavedParts) options.format = SaveFormat::kHuggingFace;
      options.max_file_bytes = 1;
      if (group.rank().value() == victim) LimitedFileSystem::StrikeAt(call);
      return SaveCheckpoint(group, path_, tensors, options);
    };
    return RunLocalRanks(2, save, {{}, absl::Minutes(1)});
  }

  // Writes Model(first), with a strike at a `call` of the rank `victim`.
  absl::Status Write(Output output, int64_t first, bool replace = false,
                     int call = -1, int victim = 0) const {
    system_.struck = false;
    if (output >= kSavedRanks) return Save(output, first, victim, call);
    if (call < 0) return Convert(output, first, replace);
    const pid_t child = fork();
    if (child == 0) {
      LimitedFileSystem::StrikeAt(call);
      _exit(static_cast<int>(Convert(output, first, replace).code()));
    }
    int status = 0;
    waitpid(child, &status, 0);
    return {WIFEXITED(status)
                ? static_cast<absl::StatusCode>(WEXITSTATUS(status))
                : absl::StatusCode::kAborted,
            "in a child"};
  }

  bool CanReplace(Output output) const {
    return (system_.lacking & (output <= kConvertedFile
                                   ? kRename
                                   : kRename | kSymbolicLinks | kHardLinks)) ==
           0;
  }

  // What a write leaves on an ordinary file system.
  std::map<std::string, std::string> Expected(Output output) const {
    const unsigned lacking = std::exchange(system_.lacking, 0);
    Clear();
    EXPECT_OK(Write(output, 100));
    EXPECT_TRUE(Holds(PathOf(output), Model(100)));
    system_.lacking = lacking;
    return Tree(path_);
  }

  // After a strike the output is whole or does not open, and then a retry gives
  // exactly what an undisturbed write does.
  void StrikeEveryCall(Output output, int victim = 0) {
    const auto expected = Expected(output);
    for (int call = 0;; ++call) {
      SCOPED_TRACE(absl::StrCat("lacking ", system_.lacking, ", output ",
                                output, ", call ", call));
      Clear();
      const absl::Status status = Write(output, 100, false, call, victim);
      if (!system_.struck) {
        EXPECT_OK(status);
        EXPECT_GT(call, 2);
        return;
      }
      const bool opens = Checkpoint::Open(PathOf(output)).ok();
      ASSERT_TRUE(opens || !status.ok());
      if (opens) {
        ASSERT_TRUE(Holds(PathOf(output), Model(100)));
        continue;
      }
      if (!system_.kills) {
        ASSERT_TRUE(absl::IsResourceExhausted(status)) << status;
        ASSERT_THAT(NamesIn(path_), ::testing::ElementsAre("notes.txt"));
      }
      ASSERT_OK(Write(output, 100));
      ASSERT_EQ(Tree(path_), expected);
    }
  }

  LimitedFileSystem& system_ = LimitedFileSystem::Get();
};

TEST_F(FileSystems, NewOutputIsTheSameAndReplacingIsAtomicOrRefused) {
  for (int kind = kWrittenFile; kind <= kSavedParts; ++kind) {
    const auto output = static_cast<Output>(kind);
    const auto expected = Expected(output);
    for (const unsigned lacking : kModes) {
      for (const int error : {EOPNOTSUPP, EPERM, ENOSYS, EINVAL, EIO}) {
        // From a sync, EIO is a real failure.
        if (error == EIO ? lacking == kLeast
                         : output >= kSavedRanks && lacking != kLeast) {
          continue;
        }
        SCOPED_TRACE(absl::StrCat("lacking ", lacking, ", output ", output,
                                  ", errno ", error));
        system_.lacking = lacking;
        system_.error = error;
        Clear();
        ASSERT_OK(Write(output, 100));
        ASSERT_EQ(Tree(path_), expected);

        system_.bytes_written = 0;
        const absl::Status status = Write(output, 0, /*replace=*/true);
        if (CanReplace(output)) {
          EXPECT_OK(status);
          EXPECT_TRUE(Holds(PathOf(output), Model(0)));
        } else {
          EXPECT_THAT(status, Fails(absl::StatusCode::kFailedPrecondition,
                                    "the file system refuses", "new name"));
          EXPECT_EQ(system_.bytes_written, 0);
          EXPECT_EQ(Tree(path_), expected);
        }
      }
    }
  }
}

TEST_F(FileSystems, OneProcessIsKilledOrFailsAtEveryCall) {
  for (const unsigned lacking : kModes) {
    system_.lacking = lacking;
    for (int output = kWrittenFile; output <= kConvertedRanks; ++output) {
      for (const bool kills : {true, false}) {
        system_.kills = kills;
        StrikeEveryCall(static_cast<Output>(output));
      }
    }
  }
}

TEST_F(FileSystems, EitherRankIsKilledAtEveryCall) {
  system_.lacking = kLeast;
  for (const Output output : {kSavedRanks, kSavedParts}) {
    for (const int victim : {0, 1}) StrikeEveryCall(output, victim);
  }
}

TEST_F(FileSystems, ReplacingWithoutSeekingIsKilledAtEveryCall) {
  system_.lacking = kSeeking | kLocks | kSyncingDirectories;
  bool switched = false;
  for (int call = 0; call == 0 || system_.struck; ++call) {
    Clear();
    ASSERT_OK(Write(kConvertedParts, 0));
    Write(kConvertedRanks, 100, /*replace=*/true, call).IgnoreError();
    switched = switched || Holds(path_, Model(100));
    ASSERT_TRUE(Holds(path_, Model(switched ? 100 : 0))) << call;
  }
  EXPECT_TRUE(switched);
}

TEST_F(FileSystems, ARetryThatIsKilledCanBeRetried) {
  system_.lacking = kLeast;
  for (const Output output : {kConvertedFile, kConvertedRanks}) {
    const auto expected = Expected(output);
    for (int call = 0; call < 12; ++call) {
      Clear();
      if (fork() == 0) {
        Convert(output, 0, false, [](int64_t) { _exit(0); }).IgnoreError();
        _exit(1);
      }
      wait(nullptr);
      Write(output, 100, false, call).IgnoreError();
      if (Holds(PathOf(output), Model(100))) continue;
      ASSERT_FALSE(Checkpoint::Open(PathOf(output)).ok()) << call;
      ASSERT_OK(Write(output, 100)) << call;
      ASSERT_EQ(Tree(path_), expected) << call;
    }
  }
}

TEST_F(FileSystems, WhatIsPutOverAKilledWriteIsKept) {
  system_.lacking = kLeast;
  const std::string small = scratch_ + "small.safetensors";
  ASSERT_OK(WriteSafetensors(small, {{"x", Iota({1})}}));
  for (const Output output : {kConvertedFile, kConvertedModel}) {
    Clear();
    if (fork() == 0) {
      Convert(output, 0, false, [](int64_t) { _exit(0); }).IgnoreError();
      _exit(1);
    }
    wait(nullptr);
    const std::string file =
        output == kConvertedFile ? PathOf(output) : path_ + "model.safetensors";
    ASSERT_TRUE(fs::exists(file));
    Put(file, Contents(small));
    EXPECT_TRUE(absl::IsAlreadyExists(Write(output, 100)));
    EXPECT_TRUE(Holds(PathOf(output), {{"x", Iota({1})}}));
  }
}

TEST_F(FileSystems, WithoutLocksTheLaterOfTwoWritersWins) {
  system_.lacking = kLeast;
  for (const Output output :
       {kConvertedFile, kConvertedModel, kConvertedRanks}) {
    const auto expected = Expected(output);
    Clear();
    bool first = true;
    const auto intrude = [&](int64_t) {
      if (!std::exchange(first, false)) return;
      EXPECT_OK(Write(output, 100));
    };
    EXPECT_FALSE(Convert(output, 0, false, intrude).ok());
    EXPECT_EQ(Tree(path_), expected) << output;
  }
}

TEST_F(FileSystems, NothingNeedsToBeRemoved) {
  system_.lacking = kLeast | kRemoving;
  for (const Output output : {kWrittenFile, kConvertedParts, kSavedRanks}) {
    Clear();
    ASSERT_OK(Write(output, 100));
    EXPECT_TRUE(Holds(PathOf(output), Model(100)));
  }
}

TEST_F(FileSystems, ProgressCountsEachByteOnceThoughItIsHashedFirst) {
  system_.lacking = kSeeking;
  int64_t total = 0;
  ASSERT_OK(Convert(kConvertedRanks, 0, false,
                    [&](int64_t bytes) { total += bytes; }));
  EXPECT_EQ(total, Iota({32 + 12}).num_bytes());
}

}  // namespace file_systems_test
}  // namespace shardkit
