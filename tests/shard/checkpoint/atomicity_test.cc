// Fails, or kills a rank at, each system call by which a save changes the disk.
// The linker's --wrap sends those calls here.

#include <sys/mman.h>
#include <sys/types.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <new>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "shardkit/collectives/launch/local_ranks.h"
#include "shardkit/shard/checkpoint/format/pytorch/sharding_info.h"
#include "shardkit/shard/checkpoint/safetensors.h"
#include "shardkit/shard/checkpoint/save.h"
#include "shardkit/shard/sharding.h"
#include "shardkit/tests/shard/checkpoint/files.h"
#include "shardkit/tests/support/specs.h"

namespace {

enum class Fault : uint8_t { kFullDisk, kKill };

// In memory that the ranks share with the test.
struct Outcome {
  bool struck = false;
  int reports = 0;  // How many ranks returned an error that gives the cause.
  char calls[256] = {};  // The first letter of each of the victim's calls.
};

Outcome* outcome = nullptr;
Fault fault = Fault::kFullDisk;
int strike_at = -1;  // On the victim alone.
int calls_made = 0;

bool Strikes(char call) {
  if (strike_at < 0) return false;
  outcome->calls[calls_made] = call;
  if (calls_made++ != strike_at) return false;
  outcome->struck = true;
  if (fault == Fault::kKill) raise(SIGKILL);
  errno = ENOSPC;
  return true;
}

}  // namespace

// NOLINTBEGIN(bugprone-*,readability-identifier-naming)
#define SHARDKIT_WRAP(result, name, letter, parameters, arguments) \
  extern "C" result __real_##name parameters;                      \
  extern "C" result __wrap_##name parameters {                     \
    return Strikes(letter) ? -1 : __real_##name arguments;         \
  }

SHARDKIT_WRAP(int, fsync, 'f', (int a), (a))
SHARDKIT_WRAP(int, linkat, 'l',
              (int a, const char* b, int c, const char* d, int e),
              (a, b, c, d, e))
SHARDKIT_WRAP(int, mkdirat, 'm', (int a, const char* b, mode_t c), (a, b, c))
SHARDKIT_WRAP(ssize_t, pwrite, 'p', (int a, const void* b, size_t c, off_t d),
              (a, b, c, d))
SHARDKIT_WRAP(int, renameat, 'r', (int a, const char* b, int c, const char* d),
              (a, b, c, d))
SHARDKIT_WRAP(int, symlinkat, 's', (const char* a, int b, const char* c),
              (a, b, c))
SHARDKIT_WRAP(int, unlinkat, 'u', (int a, const char* b, int c), (a, b, c))
// NOLINTEND(bugprone-*,readability-identifier-naming)

namespace shardkit {
namespace {

namespace fs = std::filesystem;
using ::testing::ContainsRegex;
using ::testing::ElementsAre;

// The values of "w" for a reader that, like PyTorch's, opens every
// *.safetensors and knows of no manifest.
Ints AsPyTorchSees(const std::string& directory) {
  std::multimap<int64_t, Ints> pieces;
  for (const std::string& name : NamesIn(directory)) {
    if (fs::path(name).extension() != ".safetensors") continue;
    SafetensorsFile file = ReadSafetensors(directory + name).value();
    if (file.tensors.empty()) continue;
    const auto info =
        internal::ParseShardingInfo(file.metadata["DCP_SHARDING_INFO"]);
    pieces.emplace(info->at("w")[0], IntsOf(file.tensors.at("w")));
  }
  Ints values;
  for (const auto& [offset, piece] : pieces)
    values.insert(values.end(), piece.begin(), piece.end());
  return values;
}

class Atomicity : public InScratch {
 protected:
  static void SetUpTestSuite() {
    outcome = new (mmap(nullptr, sizeof(Outcome), PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS, -1, 0)) Outcome();
  }

  // Two ranks save w = first, first + 1, ... in as many pieces as `holders`.
  absl::Status Save(int64_t first, const std::vector<int>& holders,
                    int victim = -1, int call = -1) const {
    *outcome = {};
    return RunLocalRanks(
        2,
        [&](const ProcessGroup& group) {
          const ShardedTensorDict tensors = {
              {"w", ShardTensor(group, Iota({6}, first), Chunks(0, holders))
                        .value()}};
          if (group.rank().value() == victim) strike_at = call;
          const absl::Status status = SaveCheckpoint(group, path_, tensors);
          const bool gives_cause =
              fault == Fault::kKill
                  ? absl::IsUnavailable(status)
                  : ::testing::Value(
                        status,
                        Fails(absl::StatusCode::kResourceExhausted,
                              "No space left", absl::StrCat("rank ", victim)));
          if (gives_cause)
            __atomic_add_fetch(&outcome->reports, 1, __ATOMIC_SEQ_CST);
          return gives_cause ? absl::OkStatus() : status;
        },
        {{}, absl::Minutes(1)});
  }

  // With no `old_holders` there is no old checkpoint.
  void StrikeEveryCall(Fault kind, int victim,
                       const std::vector<int>& old_holders,
                       const std::vector<int>& new_holders) {
    fault = kind;
    const Ints old_values = old_holders.empty() ? Ints() : IntsOf(Iota({6}));
    const Ints new_values = IntsOf(Iota({6}, 10));
    const std::string original = scratch_ + "original";
    fs::create_directory(path_);
    Put(path_ + "notes.txt", "mine");
    if (!old_holders.empty()) {
      ASSERT_OK(Save(0, old_holders));
    }
    fs::rename(path_, original);

    bool switched = false;
    for (int call = 0;; ++call) {
      SCOPED_TRACE(absl::StrCat("call ", call));
      fs::remove_all(path_);
      fs::copy(original, path_);
      const absl::Status status = Save(10, new_holders, victim, call);
      if (!outcome->struck) {
        EXPECT_OK(status);
        EXPECT_GT(call, 4);
        EXPECT_EQ(switched, victim == 0);
        break;
      }
      EXPECT_EQ(outcome->reports, kind == Fault::kKill ? 1 : 2) << status;
      const Ints values = AsPyTorchSees(path_);
      switched = switched || values == new_values;
      ASSERT_EQ(values, switched ? new_values : old_values);
      if (values.empty()) {
        const bool begun =
            absl::StartsWith(*NamesIn(path_).begin(), ".shardkit-save-");
        EXPECT_THAT(Checkpoint::Open(path_),
                    IsInvalid(begun ? "was interrupted" : "no *.safetensors"));
      } else {
        EXPECT_TRUE(Holds(path_, {{"w", Iota({6}, values[0])}}));
      }
      if (kind == Fault::kFullDisk && !switched) {
        EXPECT_EQ(NamesIn(path_), NamesIn(original));
      }
      // The next save tidies up.
      ASSERT_OK(Save(20, {1, 0}));
      EXPECT_TRUE(Holds(path_, {{"w", Iota({6}, 20)}}));
      EXPECT_THAT(NamesIn(path_),
                  ElementsAre("notes.txt", RankFile(0), RankFile(1),
                              "shardkit-manifest.json"));
    }
  }
};

TEST_F(Atomicity, FirstRankKilledOverMoreFiles) {
  StrikeEveryCall(Fault::kKill, 0, {0, 1}, {0});
}
TEST_F(Atomicity, FirstRankKilledOverNothing) {
  StrikeEveryCall(Fault::kKill, 0, {}, {0, 1});
}
TEST_F(Atomicity, OtherRankKilled) {
  StrikeEveryCall(Fault::kKill, 1, {0, 1}, {0, 1});
}
TEST_F(Atomicity, FirstRankFailsOverFewerFiles) {
  StrikeEveryCall(Fault::kFullDisk, 0, {0}, {0, 1});
}
TEST_F(Atomicity, OtherRankFails) {
  StrikeEveryCall(Fault::kFullDisk, 1, {0, 1}, {0, 1});
}

// A power cut keeps only what was synced.
TEST_F(Atomicity, EachStepIsSyncedBeforeTheNext) {
  ASSERT_OK(Save(0, {0, 1}));
  ASSERT_OK(Save(10, {0, 1}, 0, 1000));
  EXPECT_THAT(
      outcome->calls,
      ContainsRegex("^m+(p+frf){3}"  // A shard, the manifest, a stand-in.
                    "l+srf+"         // The old side, and the switch.
                    "(sr){3}f"       // The links through it.
                    "srf"            // The commit.
                    "r{3}f$"));      // The files take their names.
}

}  // namespace
}  // namespace shardkit
