// Which transport a group uses, and what shared memory costs and leaves behind.

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/collectives/transport/same_host/segment.h"
#include "shardkit/tensor/copy.h"
#include "shardkit/tests/faults/job.h"
#include "shardkit/tests/support/ranks.h"
#include "shardkit/tests/support/status_matchers.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit {
namespace {

using ::testing::HasSubstr;

void ExpectPeers(const ProcessGroup& group, int shared, int tcp,
                 const std::string& note) {
  const GroupTransports transports = group.transports();
  EXPECT_EQ(transports.shared_memory_peers, shared);
  EXPECT_EQ(transports.tcp_peers, tcp);
  EXPECT_EQ(transports.note.empty(), note.empty());
  EXPECT_THAT(transports.note, HasSubstr(note));
  ExpectWorks(group);
}

int CountSegments() {
  std::ifstream maps("/proc/self/maps");
  int count = 0;
  for (std::string line; std::getline(maps, line);) {
    count += absl::StrContains(line, "memfd:shardkit-") ? 1 : 0;
  }
  return count;
}

TEST(ChoiceTest, IsSharedMemoryOnOneHost) {
  OnRanks(3, [](const ProcessGroup& group) { ExpectPeers(group, 2, 0, ""); });
}

TEST(ChoiceTest, IsTcpIfTheOptionSaysSo) {
  GroupOptions options;
  options.transport = TransportChoice::kTcp;
  const auto body = [](const ProcessGroup& group) {
    ExpectPeers(group, 0, 2, "kTcp");
    EXPECT_EQ(CountSegments(), 0);
  };
  OnRanks(3, body, options);
}

TEST(ChoiceTest, IsMadeForEachPeer) {
  Job job;
  job.Run(3, [&](int rank) {
    if (rank == 1) setenv("SHARDKIT_TRANSPORT", "tcp", 1);
    ASSERT_OK_AND_ASSIGN(const ProcessGroup group, job.Form(rank, 3));
    if (rank == 1) {
      ExpectPeers(group, 0, 2, "SHARDKIT_TRANSPORT is tcp");
    } else {
      ExpectPeers(group, 1, 1, "rank 1 on this host cannot");
    }
    ASSERT_OK_AND_ASSIGN(const auto pair, group.Subgroup(Ranks({2, 0})));
    if (pair) ExpectPeers(*pair, 1, 0, "rank 1");
  });
}

TEST(ChoiceTest, IsTcpIfASegmentWouldBeTooLarge) {
  Job job;
  job.Run(2, [&](int rank) {
    const rlimit limit{1 << 20, 1 << 20};
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
    ASSERT_OK_AND_ASSIGN(const ProcessGroup group, job.Form(rank, 2));
    ExpectPeers(group, 0, 1, "ulimit -f allows 1048576");
  });
}

// Each rank's part is several messages, so all must cut their addends alike.
void ExpectLargeSumWorks(const ProcessGroup& group) {
  constexpr int64_t kCount = 300'001;
  const Tensor tensor = Iota({kCount}, group.rank().value());
  ASSERT_OK(group.AllReduce(tensor));
  Ints sums(kCount);
  const int size = group.size();
  for (int64_t i = 0; i < kCount; ++i) {
    sums[i] = size * i + size * (size - 1) / 2;
  }
  EXPECT_TRUE(BitwiseEqual(tensor, Tensor::FromValues({kCount}, sums).value()));
}

TEST(ChoiceTest, IsTcpWhereASubgroupCannotGetASegment) {
  OnRanks(3, [](const ProcessGroup& world) {
    const bool poor = world.rank() == GroupRank(1);
    const ProcessGroup group = *world.Subgroup(Ranks({1, 2, 0})).value();
    rlimit before{};
    getrlimit(RLIMIT_FSIZE, &before);
    const rlimit small{1 << 20, before.rlim_max};
    if (poor) setrlimit(RLIMIT_FSIZE, &small);
    ExpectLargeSumWorks(group);
    setrlimit(RLIMIT_FSIZE, &before);
    const std::string note =
        poor ? "group of ranks 1, 2, 0: a segment needs"
             : "group of ranks 1, 2, 0: rank 1 on this host cannot";
    ExpectPeers(group, poor ? 0 : 1, poor ? 2 : 1, note);
    ExpectPeers(world, 2, 0, note);
    const ProcessGroup later = *world.Subgroup(world.ranks()).value();
    ExpectLargeSumWorks(later);
    ExpectPeers(later, 2, 0, note);
  });
}

TEST(ChoiceTest, IsMadeAgainForACallThatWasPreparedBeforeAFallback) {
  OnRanks(2, [](const ProcessGroup& world) {
    const ProcessGroup group = *world.Subgroup(world.ranks()).value();
    const Tensor tensor = Scattered(Iota({300, 300}));
    const PreparedCall sum = group.PrepareAllReduce(tensor);
    rlimit before{};
    getrlimit(RLIMIT_FSIZE, &before);
    const rlimit small{1 << 20, before.rlim_max};
    setrlimit(RLIMIT_FSIZE, &small);
    EXPECT_OK(sum.Run());
    setrlimit(RLIMIT_FSIZE, &before);
    EXPECT_EQ(tensor.At<int64_t>({299, 299}).value(), 2 * 89999);
    ExpectPeers(group, 0, 1, "a segment needs");
  });
}

// Makes the segments that this process still offers impossible to attach to.
void HideSegments() {
  const internal::Descriptor nothing(open("/dev/null", O_RDONLY));
  for (const auto& fd : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code ignored;
    const std::string target = std::filesystem::read_symlink(fd, ignored);
    if (absl::StartsWith(target, "/memfd:shardkit-") &&
        !absl::StrContains(target, "store")) {
      dup2(nothing.get(), std::stoi(fd.path().filename()));
    }
  }
}

TEST(ChoiceTest, IsTcpWhereASubgroupCannotAttach) {
  OnRanks(3, [](const ProcessGroup& world) {
    const int rank = world.rank().value();
    const ProcessGroup group = *world.Subgroup(world.ranks()).value();
    // Ranks 0 and 1 meet before rank 2 meets either.
    if (rank == 0) {
      ASSERT_OK(group.Send(Iota({3}), GroupRank(1)));
      HideSegments();
    } else if (rank == 1) {
      ASSERT_OK(group.Receive(GroupRank(0)));
    }
    ExpectLargeSumWorks(group);
    if (rank == 2) {
      ExpectPeers(group, 0, 2, "cannot read the memory of rank 0");
    } else {
      ExpectPeers(group, 1, 1, "rank 2 on this host cannot");
    }
  });
}

TEST(ChoiceTest, AnUnknownNameIsAnErrorOnEveryRank) {
  Job job;
  job.Run(2, [&](int rank) {
    if (rank == 1) setenv("SHARDKIT_TRANSPORT", "TCP", 1);
    EXPECT_THAT(job.Form(rank, 2),
                IsInvalid("rank 1: SHARDKIT_TRANSPORT is 'TCP'"));
  });
}

TEST(SegmentTest, IsPrivateAndAttachesOnlyWithItsToken) {
  ASSERT_OK_AND_ASSIGN(auto owned, internal::Segment::Create(4096));
  struct stat info{};
  ASSERT_EQ(fstat(static_cast<int>(owned.handle().fd), &info), 0);
  EXPECT_EQ(info.st_mode & 0777, 0400U);
  EXPECT_EQ(info.st_nlink, 0U);

  internal::Segment::Handle wrong = owned.handle();
  ++wrong.token;
  EXPECT_THAT(
      internal::Segment::Attach(wrong),
      StatusIs(absl::StatusCode::kNotFound, HasSubstr("another process")));

  ASSERT_OK_AND_ASSIGN(const auto attached,
                       internal::Segment::Attach(owned.handle()));
  owned.data()[4095] = std::byte{9};
  owned = {};
  EXPECT_EQ(attached.data()[4095], std::byte{9});
}

TEST(SegmentTest, TakesItsPagesAtOnceOnlyIfToldTo) {
  constexpr int64_t kBytes = (1 << 20) + 64;
  for (const bool reserve : {false, true}) {
    ASSERT_OK_AND_ASSIGN(const auto segment,
                         internal::Segment::Create(kBytes, reserve));
    struct stat info{};
    ASSERT_EQ(fstat(static_cast<int>(segment.handle().fd), &info), 0);
    EXPECT_EQ(info.st_size, kBytes);
    EXPECT_EQ(info.st_blocks * 512 >= kBytes, reserve);
  }
}

TEST(SharedMemoryTest, SubgroupsKeepNoDescriptorAndLeaveNoMapping) {
  OnRanks(3, [](const ProcessGroup& group) {
    const auto files = [] {
      return std::distance(std::filesystem::directory_iterator("/proc/self/fd"),
                           {});
    };
    const auto files_before = files();
    const int segments_before = CountSegments();
    std::vector<ProcessGroup> subgroups;
    for (int i = 0; i < 20; ++i) {
      ExpectWorks(
          subgroups.emplace_back(*group.Subgroup(group.ranks()).value()));
    }
    EXPECT_EQ(files(), files_before);
    EXPECT_EQ(CountSegments(), segments_before + 20 * 3);
    subgroups.clear();
    EXPECT_EQ(CountSegments(), segments_before);
    // A peer that left would take a socket out of this rank's count.
    ASSERT_OK(group.Barrier());
  });
}

TEST(SharedMemoryTest, AWaitingRankSleeps) {
  OnRanks(2, [](const ProcessGroup& group) {
    if (group.rank() == GroupRank(1)) absl::SleepFor(absl::Seconds(2));
    const std::clock_t start = std::clock();
    ASSERT_OK(group.Barrier());
    EXPECT_LT(std::clock() - start, CLOCKS_PER_SEC / 4);
  });
}

// Large enough for the root's second thread and for streaming stores, with rows
// that start at odd addresses.
TEST(SharedMemoryTest, LargeStridedPiecesSurviveScatterAndGather) {
  constexpr int64_t kRows = 4099;
  constexpr int64_t kColumns = 4201;
  const Tensor whole = Noise(DType::kU8, {kRows, 2 * kColumns}, 1);
  OnRanks(2, [&](const ProcessGroup& group) {
    const GroupRank root(0);
    const bool is_root = group.rank() == root;
    const std::vector<Tensor> pieces = whole.Chunk(1, 2).value();
    ASSERT_OK_AND_ASSIGN(
        const Tensor own,
        group.Scatter(is_root ? pieces : ConstTensorViews(), root));
    EXPECT_TRUE(BitwiseEqual(own, pieces[group.rank().value()]));
    const Tensor back = Tensor::Zeros(DType::kU8, whole.shape().dims()).value();
    ASSERT_OK(group.GatherInto(
        own, is_root ? back.Chunk(1, 2).value() : TensorViews(), root));
    EXPECT_EQ(BitwiseEqual(back, whole), is_root);
  });
}

}  // namespace
}  // namespace shardkit
