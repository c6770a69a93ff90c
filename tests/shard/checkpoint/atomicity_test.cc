// Fails, or kills a rank at, each system call by which a save changes the disk.
// The linker's --wrap sends those calls here. It also lets us imitate NFS.

#include <sys/mman.h>
#include <sys/stat.h>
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
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "shardkit/collectives/launch/local_ranks.h"
#include "shardkit/shard/checkpoint/convert.h"
#include "shardkit/shard/checkpoint/format/pytorch/sharding_info.h"
#include "shardkit/shard/checkpoint/io/atomic_file.h"
#include "shardkit/shard/checkpoint/safetensors.h"
#include "shardkit/shard/checkpoint/save.h"
#include "shardkit/shard/checkpoint/write/directory_swap.h"
#include "shardkit/shard/sharding.h"
#include "shardkit/tests/shard/checkpoint/files.h"
#include "shardkit/tests/support/specs.h"

namespace {

enum class Fault : uint8_t { kFullDisk, kKill };

// In memory that the ranks share with the test.
struct Outcome {
  bool struck = false;
  int reports = 0;  // How many ranks returned an error that gives the cause.
  bool said_in_place = false;
  char calls[256] = {};  // The first letter of each of the victim's calls.
};

Outcome* outcome = nullptr;
Fault fault = Fault::kFullDisk;
int strike_at = -1;  // On the victim alone.
int calls_made = 0;

// What the file system lacks.
bool lacks_rename_flags = false;
bool lacks_hard_links = false;

// Another host's NFS client, which has been told that `missing` does not exist.
// It says so until the directory `parent` is opened.
struct NfsClient {
  std::string parent;
  std::string missing;
  bool remembers = false;
  int early_lookups = 0;  // Of `missing`, while it really is.
};
NfsClient* nfs_client = nullptr;

bool IsHiddenByNfs(const char* path) {
  if (nfs_client == nullptr) return false;
  if (path == nfs_client->parent) nfs_client->remembers = false;
  if (!absl::StartsWith(path, nfs_client->missing)) return false;
  if (!std::filesystem::exists(nfs_client->missing))
    ++nfs_client->early_lookups;
  errno = ENOENT;
  return nfs_client->remembers;
}

bool Lacks(bool lacking, int error) {
  if (lacking) errno = error;
  return lacking;
}

bool IsFile(int fd) {
  struct stat info = {};
  return fstat(fd, &info) == 0 && S_ISREG(info.st_mode);
}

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
#define SHARDKIT_WRAP(result, name, fails, parameters, arguments) \
  extern "C" result __real_##name parameters;                     \
  extern "C" result __wrap_##name parameters {                    \
    return (fails) ? -1 : __real_##name arguments;                \
  }

SHARDKIT_WRAP(int, fsync, Strikes('f'), (int a), (a))
SHARDKIT_WRAP(int, linkat, Lacks(lacks_hard_links, EPERM) || Strikes('l'),
              (int a, const char* b, int c, const char* d, int e),
              (a, b, c, d, e))
SHARDKIT_WRAP(int, mkdirat, Strikes('m'), (int a, const char* b, mode_t c),
              (a, b, c))
SHARDKIT_WRAP(ssize_t, pwrite, Strikes('p'),
              (int a, const void* b, size_t c, off_t d), (a, b, c, d))
SHARDKIT_WRAP(ssize_t, write, IsFile(a) && Strikes('w'),
              (int a, const void* b, size_t c), (a, b, c))
SHARDKIT_WRAP(int, renameat, Strikes('r'),
              (int a, const char* b, int c, const char* d), (a, b, c, d))
SHARDKIT_WRAP(int, renameat2, Lacks(lacks_rename_flags, EINVAL) || Strikes('r'),
              (int a, const char* b, int c, const char* d, unsigned e),
              (a, b, c, d, e))
SHARDKIT_WRAP(int, access, IsHiddenByNfs(a), (const char* a, int b), (a, b))
SHARDKIT_WRAP(int, open, IsHiddenByNfs(a), (const char* a, int b, mode_t c),
              (a, b, c))
SHARDKIT_WRAP(int, symlinkat, Strikes('s'),
              (const char* a, int b, const char* c), (a, b, c))
SHARDKIT_WRAP(int, unlinkat, Strikes('u'), (int a, const char* b, int c),
              (a, b, c))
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
              {"w",
               ShardTensor(group, Iota({length_}, first), Chunks(0, holders))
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
          if (absl::StrContains(status.message(), "in place")) {
            __atomic_store_n(&outcome->said_in_place, true, __ATOMIC_SEQ_CST);
          }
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
    const Ints old_values =
        old_holders.empty() ? Ints() : IntsOf(Iota({length_}));
    const Ints new_values = IntsOf(Iota({length_}, 10));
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
                    IsInvalid(begun ? "was interrupted" : "has no weights"));
      } else {
        EXPECT_TRUE(Holds(path_, {{"w", Iota({length_}, values[0])}}));
      }
      if (kind == Fault::kFullDisk) {
        EXPECT_EQ(outcome->said_in_place, switched);
      }
      if (kind == Fault::kFullDisk && !switched) {
        EXPECT_EQ(NamesIn(path_), NamesIn(original));
      }
      // The next save tidies up.
      ASSERT_OK(Save(20, {1, 0}));
      EXPECT_TRUE(Holds(path_, {{"w", Iota({length_}, 20)}}));
      EXPECT_THAT(NamesIn(path_),
                  ElementsAre("notes.txt", RankFile(0), RankFile(1),
                              "shardkit-manifest.json"));
    }
  }

  int64_t length_ = 6;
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

TEST_F(Atomicity, FirstRankFailsWhileRegrouping) {
  length_ = 16;
  std::vector<int> holders(length_);
  for (size_t i = 1; i < holders.size(); i += 2) holders[i] = 1;
  StrikeEveryCall(Fault::kFullDisk, 0, {0, 1}, holders);
}

TEST_F(Atomicity, ConversionsSayInPlaceOnlyOfWhatIs) {
  ASSERT_OK(Save(0, {0}));
  ASSERT_OK_AND_ASSIGN(const Checkpoint input, Checkpoint::Open(path_));
  fault = Fault::kFullDisk;
  for (const std::string& output :
       {scratch_ + "one.safetensors", scratch_ + "hf"}) {
    for (int call = 0;; ++call) {
      fs::remove_all(output);
      *outcome = {};
      calls_made = 0;
      strike_at = call;
      const absl::Status status = ConvertCheckpoint(input, output);
      strike_at = -1;
      calls_made = 0;
      if (!outcome->struck) {
        EXPECT_OK(status);
        EXPECT_GT(call, 4);
        break;
      }
      EXPECT_TRUE(absl::IsResourceExhausted(status)) << status;
      EXPECT_EQ(absl::StrContains(status.message(), "in place"),
                ReadWhole(output).ok())
          << status;
    }
  }
}

TEST_F(Atomicity, ANameThatIsTakenAtTheLastMomentIsKept) {
  for (const int lacking : {0, 1, 2}) {
    SCOPED_TRACE(lacking);
    lacks_rename_flags = lacking >= 1;
    lacks_hard_links = lacking >= 2;
    for (const bool taken : {false, true}) {
      fs::remove_all(path_);
      ASSERT_OK_AND_ASSIGN(auto swap, internal::DirectorySwap::Begin(path_));
      Put(path_ + swap->subdirectory() + "b", "ours");
      ASSERT_OK_AND_ASSIGN(
          auto file, internal::AtomicFile::Create(
                         path_ + "a", internal::AtomicFile::Mode::kCreate));
      ASSERT_OK(file.Append("ours", 4));
      if (taken) {
        for (const char* name : {"a", "b"}) Put(path_ + name, "theirs");
      }
      const auto code =
          taken ? absl::StatusCode::kAlreadyExists : absl::StatusCode::kOk;
      EXPECT_EQ(internal::AtomicFile(std::move(file)).Commit().code(), code);
      EXPECT_EQ(swap->Commit({}, {"b"}).code(), code);
      EXPECT_THAT(NamesIn(path_), ElementsAre("a", "b"));
      for (const char* name : {"a", "b"}) {
        EXPECT_EQ(Contents(path_ + name), taken ? "theirs" : "ours");
      }
    }
  }
  lacks_rename_flags = lacks_hard_links = false;
}

// A job looks for a checkpoint to resume from, finds none, and later saves one.
TEST_F(Atomicity, SavesThoughNfsRemembersThatThePathWasMissing) {
  const auto save = [&](const ProcessGroup& group) {
    const ShardedTensorDict tensors = {
        {"w", ShardTensor(group, Iota({6}), Chunks(0, {0, 1})).value()}};
    NfsClient client = {scratch_, scratch_ + "checkpoint"};
    client.remembers = group.rank() != GroupRank(0);
    nfs_client = &client;
    absl::Status status = SaveCheckpoint(group, path_, tensors);
    nfs_client = nullptr;
    if (client.early_lookups > 0)
      return absl::InternalError("looked too early");
    if (client.remembers) return absl::InternalError("never asked the server");
    return status;
  };
  EXPECT_OK(RunLocalRanks(2, save, {{}, absl::Minutes(1)}));
  EXPECT_TRUE(Holds(path_, {{"w", Iota({6})}}));
}

// A power cut keeps only what was synced.
TEST_F(Atomicity, EachStepIsSyncedBeforeTheNext) {
  ASSERT_OK(Save(0, {0, 1}));
  ASSERT_OK(Save(10, {0, 1}, 0, 1000));
  EXPECT_THAT(outcome->calls,
              ContainsRegex("^m+ssrl+wp"  // The probes.
                            "w+pff"       // A shard.
                            "(wff){2}"    // The manifest, a stand-in.
                            "l+srf+"      // The old side, and the switch.
                            "(sr){3}f"    // The links through it.
                            "srf"         // The commit.
                            "r{3}f$"));   // The files take their names.
}

}  // namespace
}  // namespace shardkit
