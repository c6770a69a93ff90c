// Messages that the receiver pulls out of the sender's memory.

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <functional>
#include <sstream>
#include <string>
#include <thread>
#include <tuple>
#include <vector>

#include "absl/time/time.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/collectives/call/copy_trials.h"
#include "shardkit/tensor/copy.h"
#include "shardkit/tests/faults/job.h"
#include "shardkit/tests/support/allocations.h"
#include "shardkit/tests/support/ranks.h"
#include "shardkit/tests/support/status_matchers.h"
#include "shardkit/tests/support/tensors.h"

namespace {

int pulls_tried = 0;
int pulls_made = 0;

// Runs before each pull, and returns the process to read.
std::function<pid_t(pid_t)>& BeforePull() {
  static auto& hook = *new std::function<pid_t(pid_t)>;
  return hook;
}

}  // namespace

// Takes the place of the C library's, to count pulls and to meddle with them.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" ssize_t process_vm_readv(pid_t process, const iovec* to,
                                    size_t to_count, const iovec* from,
                                    size_t from_count, size_t flags) noexcept {
  ++pulls_tried;
  if (BeforePull()) process = BeforePull()(process);
  const ssize_t copied = syscall(SYS_process_vm_readv, process, to, to_count,
                                 from, from_count, flags);
  if (copied > 0) ++pulls_made;
  return copied;
}

namespace shardkit {
namespace {

using ::absl::StatusCode;
using ::testing::HasSubstr;

constexpr pid_t kNoProcess = 0x7fffffff;
constexpr int64_t kPieceBytes = (3 << 20) + 40;  // More than the ring holds.

// Whether one child of this process may read another's memory.
bool SiblingsMayPull() {
  int word = 0;
  const pid_t owner = fork();
  if (owner == 0) {
    while (true) pause();
  }
  const pid_t reader = fork();
  if (reader == 0) {
    const iovec place = {&word, sizeof(word)};
    _exit(process_vm_readv(owner, &place, 1, &place, 1, 0) > 0 ? 0 : 1);
  }
  int how = -1;
  waitpid(reader, &how, 0);
  kill(owner, SIGKILL);
  waitpid(owner, nullptr, 0);
  return how == 0;
}

class SingleCopyTest : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!SiblingsMayPull()) {
      GTEST_SKIP() << "this system does not permit process_vm_readv";
    }
    setenv("SHARDKIT_SINGLE_COPY", "always", 1);
    BeforePull();  // Allocates.
  }
  void TearDown() override { unsetenv("SHARDKIT_SINGLE_COPY"); }
};

Tensor PieceOf(int from, int to) {
  Tensor piece = Tensor::Empty(DType::kU8, {kPieceBytes}).value();
  for (int64_t at = 0; at < kPieceBytes; at += 1000) {
    std::memset(piece.data() + at, static_cast<int>(at / 999 + from * 7 + to),
                std::min<int64_t>(1000, kPieceBytes - at));
  }
  return piece;
}

Tensor RoomForPiece() {
  return Tensor::Zeros(DType::kU8, {kPieceBytes}).value();
}

void ExpectAllToAllWorks(const ProcessGroup& group) {
  const int rank = group.rank().value();
  std::vector<Tensor> pieces;
  std::vector<Tensor> out;
  for (int peer = 0; peer < group.size(); ++peer) {
    pieces.push_back(PieceOf(rank, peer));
    out.push_back(RoomForPiece());
  }
  const PreparedCall call = group.PrepareAllToAll(pieces, out);
  absl::Status status;
  EXPECT_EQ(CountAllocations([&] { status = call.Run(); }), 0);
  ASSERT_OK(status);
  for (int peer = 0; peer < group.size(); ++peer) {
    EXPECT_TRUE(BitwiseEqual(out[peer], PieceOf(peer, rank))) << peer;
  }
}

// The result of a sum whose bits depend on the order of its addends.
Tensor SumOfFractions(const ProcessGroup& group, int64_t count) {
  Tensor sum = Tensor::Empty(DType::kF32, {count}).value();
  float value = 0.1F + static_cast<float>(group.rank().value()) / 3;
  const absl::Span<float> elements = sum.Values<float>().value();
  for (float& element : elements) element = value += 0.7F;
  EXPECT_OK(group.AllReduce(sum));
  return sum;
}

TEST_F(SingleCopyTest, MovesPiecesWithAnyWindow) {
  for (const int window : {1, 3}) {
    GroupOptions options;
    options.window = window;
    const auto body = [](const ProcessGroup& group) {
      ASSERT_OK(group.Barrier());
      ExpectAllToAllWorks(group);
      EXPECT_GT(pulls_made, 0);
    };
    OnRanks(3, body, options);
  }
}

TEST_F(SingleCopyTest, FillsAStridedOutput) {
  const Tensor sent = Iota({300, 400});
  OnRanks(2, [&](const ProcessGroup& group) {
    if (group.rank() == GroupRank(0)) {
      ASSERT_OK(group.Send(sent, GroupRank(1)));
      return;
    }
    const Tensor out = Scattered(Iota({300, 400}, -9));
    ASSERT_OK(group.ReceiveInto(out, GroupRank(0)));
    EXPECT_TRUE(BitwiseEqual(out, sent));
    EXPECT_GT(pulls_made, 0);
  });
}

TEST_F(SingleCopyTest, ReducesToTheBitsOfTheRingAndOfTheVote) {
  OnRanks(3, [](const ProcessGroup& world) {
    constexpr int64_t kCount = 250'001;
    const Tensor pulled = SumOfFractions(world, kCount);
    EXPECT_GT(pulls_made, 0);
    // One rank's setting decides for the group.
    if (world.rank() == GroupRank(1))
      setenv("SHARDKIT_SINGLE_COPY", "never", 1);
    const ProcessGroup group = *world.Subgroup(world.ranks()).value();
    pulls_tried = 0;
    EXPECT_TRUE(BitwiseEqual(SumOfFractions(group, kCount), pulled));
    EXPECT_EQ(pulls_tried, 0);
    EXPECT_TRUE(BitwiseEqual(SumOfFractions(group, 999),
                             pulled.Narrow(0, 0, 999).value()));
  });
}

TEST_F(SingleCopyTest, IsTriedUnaskedOnlyOnACallThatIsRepeated) {
  unsetenv("SHARDKIT_SINGLE_COPY");
  OnRanks(2, [](const ProcessGroup& group) {
    ASSERT_OK(group.Barrier());
    ExpectAllToAllWorks(group);
    EXPECT_EQ(pulls_tried, 0);
    for (int run = 0; run < 6; ++run) ExpectAllToAllWorks(group);
    EXPECT_GT(pulls_made, 0);
  });
}

bool ForbidPulls() {
  std::array<sock_filter, 4> rules = {
      {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
       BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog program = {rules.size(), rules.data()};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

TEST_F(SingleCopyTest, GivesWayToTheRingWhereItIsForbidden) {
  OnRanks(3, [](const ProcessGroup& group) {
    const bool confined = group.rank() == GroupRank(1);
    if (confined) {
      ASSERT_TRUE(ForbidPulls());
    }
    ASSERT_OK(group.Barrier());
    for (int run = 0; run < 2; ++run) ExpectAllToAllWorks(group);
    EXPECT_EQ(pulls_made > 0, !confined);
    if (confined) {
      EXPECT_EQ(pulls_tried, 2);  // Once for each peer.
    }
  });
}

TEST_F(SingleCopyTest, GivesWayToTheRingInTheMiddleOfACall) {
  OnRanks(3, [](const ProcessGroup& world) {
    const Tensor expected = SumOfFractions(world, 600'000);
    for (const int failing : {2, 3, 5}) {
      BeforePull() = [=](pid_t process) {
        return pulls_tried == failing ? kNoProcess : process;
      };
      for (const bool reduces : {false, true}) {
        const ProcessGroup group = *world.Subgroup(world.ranks()).value();
        ASSERT_OK(group.Barrier());
        pulls_tried = pulls_made = 0;
        if (reduces) {
          EXPECT_TRUE(BitwiseEqual(SumOfFractions(group, 600'000), expected));
        } else {
          ExpectAllToAllWorks(group);
        }
        EXPECT_EQ(pulls_made, pulls_tried - 1);
      }
    }
  });
}

std::vector<iovec> MappedSegments() {
  std::vector<iovec> segments;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find("memfd:shardkit-") == std::string::npos) continue;
    void* begin = nullptr;
    void* end = nullptr;
    char dash = 0;
    std::istringstream(line) >> begin >> dash >> end;
    segments.push_back({begin, static_cast<size_t>(static_cast<char*>(end) -
                                                   static_cast<char*>(begin))});
  }
  return segments;
}

// The sender's id comes to name a process that has readable memory at all the
// sender's addresses, but with other bytes.
TEST_F(SingleCopyTest, TakesNothingFromAProcessThatIsNotTheSender) {
  const Tensor sent = PieceOf(0, 1);
  Counter impostor;
  OnRanks(2, [&](const ProcessGroup& group) {
    ASSERT_OK(group.Barrier());
    if (group.rank() == GroupRank(1)) {
      BeforePull() = [&](pid_t) { return impostor.value(); };
      const Tensor out = RoomForPiece();
      ASSERT_OK(group.ReceiveInto(out, GroupRank(0)));
      EXPECT_EQ(pulls_made, 1);
      EXPECT_TRUE(BitwiseEqual(out, sent));
      return;
    }
    const std::vector<iovec> segments = MappedSegments();
    const pid_t child = fork();
    if (child == 0) {
      std::memset(sent.data(), 1, kPieceBytes);
      for (const iovec& segment : segments) {
        std::ignore = mmap(segment.iov_base, segment.iov_len, PROT_READ,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
      }
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      impostor.Add(getpid());
      while (true) pause();
    }
    impostor.AwaitAtLeast(1);
    EXPECT_OK(group.Send(sent, GroupRank(1)));
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
  });
}

// The sender gives up, and reuses its memory, just as a pull begins.
TEST_F(SingleCopyTest, NeverAcceptsMemoryThatItsSenderHasTakenBack) {
  Counter pulling;
  Counter reused;
  Job().RunThenRegroup(2, PatientOptions(), [&](const ProcessGroup& group) {
    constexpr int64_t kOneMessage = 200 << 10;
    const Tensor zeros =
        Tensor::Zeros(DType::kU8, {200, kOneMessage / 200}).value();
    if (group.rank() == GroupRank(1)) {
      BeforePull() = [&](pid_t process) {
        pulling.Add();
        reused.AwaitAtLeast(1);
        return process;
      };
      // An output with gaps is written only once a pull has been accepted.
      const Tensor out = Scattered(zeros);
      EXPECT_THAT(group.ReceiveInto(out, GroupRank(0)),
                  StatusIs(StatusCode::kAborted, HasSubstr("called Abort")));
      EXPECT_EQ(pulls_made, 1);
      EXPECT_TRUE(BitwiseEqual(out, zeros));
      return;
    }
    std::thread aborter([&] {
      pulling.AwaitAtLeast(1);
      group.Abort();
    });
    EXPECT_TRUE(absl::IsAborted(group.Send(zeros, GroupRank(1))));
    std::memset(zeros.data(), 1, kOneMessage);
    reused.Add();
    aborter.join();
  });
}

TEST_F(SingleCopyTest, CatchesAMismatchBeforeAnyPull) {
  OnRanks(2, [](const ProcessGroup& group) {
    const Tensor tensor = Iota({100'000 + group.rank().value()});
    EXPECT_THAT(group.AllReduce(tensor), IsInvalid("disagree on the shape"));
    EXPECT_EQ(pulls_tried, 0);
  });
}

TEST_F(SingleCopyTest, CatchesAKillOrAStopOfEitherEnd) {
  GroupOptions options = PatientOptions();
  options.progress_timeout = absl::Seconds(2);
  for (const int signal : {SIGKILL, SIGSTOP}) {
    for (const int victim : {0, 1}) {
      Job job;
      const auto body = [&](const ProcessGroup& group) {
        BeforePull() = [&](pid_t process) {
          if (pulls_tried == 2) job.Signal(victim, signal);
          return process;
        };
        const Tensor sent = PieceOf(0, 1);
        const Tensor out = RoomForPiece();
        const bool sends = group.rank() == GroupRank(0);
        absl::Status status;
        while ((status = sends ? group.Send(sent, GroupRank(1))
                               : group.ReceiveInto(out, GroupRank(0)))
                   .ok()) {
          EXPECT_TRUE(sends || BitwiseEqual(out, sent));
        }
        EXPECT_THAT(status,
                    signal == SIGKILL
                        ? StatusIs(StatusCode::kUnavailable, HasSubstr("died"))
                        : StatusIs(StatusCode::kDeadlineExceeded,
                                   HasSubstr("stopped")));
      };
      job.RunThenRegroup(2, options, body, victim);
    }
  }
}

TEST(SingleCopySettingTest, AnUnknownValueIsAnErrorOnEveryRank) {
  Job job;
  job.Run(2, [&](int rank) {
    if (rank == 1) setenv("SHARDKIT_SINGLE_COPY", "yes", 1);
    EXPECT_THAT(job.Form(rank, 2),
                IsInvalid("rank 1: SHARDKIT_SINGLE_COPY is 'yes'"));
  });
}

// How many of 1,000 runs use the single copy, if it takes that long and the
// ring takes 100 ns.
int SingleCopiesAt(internal::CopyTrials& trials, uint64_t key, int time) {
  int count = 0;
  for (int run = 0; run < 1000; ++run) {
    const bool single = trials.AcceptsSingleCopy(key);
    trials.Record(key, single, std::chrono::nanoseconds(single ? time : 100));
    count += single ? 1 : 0;
  }
  return count;
}

TEST(CopyTrialsTest, SettleOnTheFasterWayAndNoticeAChange) {
  internal::CopyTrials trials;
  EXPECT_GT(SingleCopiesAt(trials, /*key=*/1, /*time=*/80), 990);
  EXPECT_LT(SingleCopiesAt(trials, /*key=*/2, /*time=*/120), 10);
  EXPECT_TRUE(trials.AcceptsSingleCopy(1));
  EXPECT_GT(SingleCopiesAt(trials, /*key=*/2, /*time=*/80), 900);
}

}  // namespace
}  // namespace shardkit
