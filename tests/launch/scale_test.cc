#include <sys/inotify.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/collectives/launch/local_ranks.h"
#include "shardkit/shard/checkpoint/load.h"
#include "shardkit/shard/checkpoint/save.h"
#include "shardkit/shard/checkpoint/training_state.h"
#include "shardkit/shard/distribute.h"
#include "shardkit/tests/faults/job.h"
#include "shardkit/tests/support/ranks.h"
#include "shardkit/tests/support/sanitizers.h"
#include "shardkit/tests/support/status_matchers.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit {
namespace {

int64_t AvailableBytes() {
  std::ifstream file("/proc/meminfo");
  std::string word;
  while (file >> word && word != "MemAvailable:") {
  }
  int64_t kibibytes = 0;
  file >> kibibytes;
  return kibibytes << 10;
}

TEST(ScaleTest, SixtyFourRanks) {
  OnRanks(64, [](const ProcessGroup& group) {
    const int rank = group.rank().value();
    ExpectWorks(group);
    std::vector<Tensor> pieces(64);
    for (int to = 0; to < 64; ++to) pieces[to] = Iota({to}, 1000 * rank);
    ASSERT_OK_AND_ASSIGN(pieces, group.AllToAll(pieces));
    for (int from = 0; from < 64; ++from) {
      EXPECT_EQ(IntsOf(pieces[from]), IntsOf(Iota({rank}, 1000 * from)));
    }
  });
}

int CountSockets() {
  int count = 0;
  for (const auto& entry :
       std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code gone;
    count += entry.is_socket(gone);
  }
  return count;
}

TEST(ScaleTest, TwoHundredAndFiftySixRanksLinkOnlyThePairsThatTalk) {
  if (kThreadSanitizer)
    GTEST_SKIP() << "ThreadSanitizer would need too much memory";
  const int inherited = CountSockets();
  Counter counted;
  Counter ended;
  OnRanks(256, [&](const ProcessGroup& group) {
    const int rank = group.rank().value();
    ASSERT_OK(group.Barrier());
    // The skeleton has 31 peers, and there is a listener.
    EXPECT_LE(CountSockets() - inherited, 36);
    counted.Add();
    counted.AwaitAtLeast(256);

    ExpectWorks(group);
    const Tensor own = Iota({5000}, rank);
    const Tensor received = Iota({5000});
    const int sender = (rank + 155) % 256;
    const Work sent =
        group.PrepareSend(own, GroupRank((rank + 101) % 256)).Start();
    ASSERT_OK(group.PrepareReceive(received, GroupRank(sender)).Start().Wait());
    ASSERT_OK(sent.Wait());
    EXPECT_TRUE(SameBits(received, Iota({5000}, sender)));
    ASSERT_OK(group.Barrier());
    ended.Add();
    ended.AwaitAtLeast(256);

    if (rank == 77) group.Abort("enough");
    EXPECT_THAT(group.Barrier(),
                StatusIs(absl::StatusCode::kAborted,
                         ::testing::HasSubstr("rank 77 called Abort")));
  });
}

// Runs `body` on ranks 3 and 14 of a job of 24, while the rest leave. Those two
// are not in each other's skeleton.
void OnTwoThatStay(
    absl::FunctionRef<void(const ProcessGroup&, int rank)> body) {
  GroupOptions options = PatientOptions();
  options.transport = TransportChoice::kTcp;
  Counter formed;
  OnRanks(
      24,
      [&](const ProcessGroup& group) {
        const int rank = group.rank().value();
        formed.Add();
        if (rank != 3 && rank != 14) return;
        formed.AwaitAtLeast(24);
        body(group, rank);
      },
      options);
}

TEST(ScaleTest, RanksThatNeverTalkedCanDoSoAfterTheRestHaveLeft) {
  OnTwoThatStay([](const ProcessGroup& group, int rank) {
    absl::SleepFor(absl::Milliseconds(500));
    if (rank == 3) {
      EXPECT_OK(group.Send(Iota({9}), GroupRank(14)));
      return;
    }
    EXPECT_EQ(IntsOf(group.Receive(GroupRank(3)).value()), IntsOf(Iota({9})));
    EXPECT_THAT(group.Receive(GroupRank(1)),
                StatusIs(absl::StatusCode::kUnavailable,
                         ::testing::HasSubstr("rank 1 has died or left")));
  });
}

TEST(ScaleTest, TheCauseOfAFailureArrivesAfterTheRestHaveLeft) {
  Counter talked;
  OnTwoThatStay([&](const ProcessGroup& group, int rank) {
    ASSERT_OK(rank == 3 ? group.Send(Iota({9}), GroupRank(14))
                        : group.Receive(GroupRank(3)).status());
    talked.Add();
    talked.AwaitAtLeast(2);
    absl::SleepFor(absl::Milliseconds(500));
    if (rank == 3) return group.Abort("enough");
    EXPECT_THAT(group.Receive(GroupRank(3)),
                StatusIs(absl::StatusCode::kAborted,
                         ::testing::HasSubstr("rank 3 called Abort")));
  });
}

TEST(ScaleTest, ALargeSubgroupGivesNoticeInItsFirstCall) {
  Counter heard;
  GroupOptions options = PatientOptions();
  options.notice_after = absl::Milliseconds(300);
  options.on_notice = [&](const std::string& text) {
    if (absl::StrContains(
            text, "for rank 5 in Barrier, call 1 of the group \"world/1\""))
      heard.Add();
  };
  OnRanks(
      18,
      [&](const ProcessGroup& group) {
        ASSERT_OK_AND_ASSIGN(const auto twin, group.Subgroup(group.ranks()));
        if (group.rank() == GroupRank(5)) heard.AwaitAtLeast(1);
        ASSERT_OK(twin->Barrier());
      },
      options);
}

TEST(ScaleTest, OneRankOpensACheckpointForAll) {
  constexpr int kRanks = 40;
  const std::string path = ::testing::TempDir() + "/forty";
  const auto spec = [](int dim) {
    return *MeshShardingSpec::Create(*Mesh::Create({kRanks}), {Shard(dim)});
  };
  const Tensor whole = Iota({2 * kRanks, kRanks});
  const auto load = [&](const ProcessGroup& group, const std::string& from,
                        int dim) {
    const auto loaded = LoadDTensors(
        group, from,
        [&](const std::string&, const TensorType&) { return spec(dim); });
    ASSERT_OK(loaded);
    EXPECT_TRUE(SameBits(loaded->at("w").local(),
                         whole.Chunk(dim, kRanks)->at(group.rank().value())));
  };
  OnRanks(kRanks, [&](const ProcessGroup& group) {
    const DTensorDict model = {{"w", *DistributeTensor(group, whole, spec(0))}};
    SaveOptions options;
    options.values["step"] = 7;
    options.rank_state = std::to_string(group.rank().value());
    ASSERT_OK(SaveCheckpoint(group, path, model, options));
  });
  std::filesystem::copy(path, path + "-copy",
                        std::filesystem::copy_options::recursive);

  const int watcher = inotify_init1(IN_NONBLOCK);
  // Closes are watched too, since equal events in a row are merged.
  ASSERT_GE(inotify_add_watch(watcher, path.c_str(), IN_OPEN | IN_CLOSE), 0);
  OnRanks(kRanks, [&](const ProcessGroup& group) { load(group, path, 0); });
  std::vector<char> events(1 << 20);
  const int64_t bytes = read(watcher, events.data(), events.size());
  close(watcher);
  int opens = 0;
  for (int64_t at = 0; at < bytes;) {
    inotify_event event;
    std::memcpy(&event, &events[at], sizeof(event));
    opens += (event.mask & IN_OPEN) != 0;
    at += static_cast<int64_t>(sizeof(event) + event.len);
  }
  EXPECT_GE(opens, kRanks);
  EXPECT_LE(opens, 3 * kRanks);

  OnRanks(kRanks, [&](const ProcessGroup& group) {
    load(group, group.rank().value() % 7 == 3 ? path + "-copy" : path, 1);
    ASSERT_OK_AND_ASSIGN(const auto state, LoadTrainingState(group, path));
    EXPECT_EQ(state.values.at("step"), 7);
    EXPECT_EQ(state.rank_state.value(), std::to_string(group.rank().value()));
  });
}

TEST(ScaleTest, OneTensorOverFourGibibytes) {
  constexpr int64_t kBytes = (int64_t{4} << 30) + 1'234'567;
  if (kThreadSanitizer) GTEST_SKIP() << "ThreadSanitizer would need 52 GiB";
  if (AvailableBytes() < kBytes + kBytes / 2) {
    GTEST_SKIP() << "needs 6 GiB of free memory";
  }
  // Zeros take no memory. Among them, offsets are written at their own places.
  void* memory = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(memory, MAP_FAILED);
  madvise(memory, kBytes, MADV_NOHUGEPAGE);
  for (int64_t offset = kBytes - 8; offset >= 0; offset -= 300'007) {
    std::memcpy(static_cast<char*>(memory) + offset, &offset, sizeof(offset));
  }
  const auto sent =
      ConstTensorView::Create(memory, DType::kU8, {kBytes}).value();
  Job job;
  OnRanks(2, [&](const ProcessGroup& group) {
    const int rank = group.rank().value();
    GroupOptions options = PatientOptions();
    options.transport = TransportChoice::kTcp;
    ASSERT_OK_AND_ASSIGN(const ProcessGroup tcp, job.Form(rank, 2, options));
    if (rank == 0) {
      ASSERT_OK(group.Send(sent, GroupRank(1)));
      ASSERT_OK(tcp.Send(sent, GroupRank(1)));
      return;
    }
    ASSERT_OK_AND_ASSIGN(const Tensor tensor, group.Receive(GroupRank(0)));
    ASSERT_EQ(tensor.num_bytes(), kBytes);
    EXPECT_EQ(std::memcmp(tensor.data(), memory, kBytes), 0);
    // Into the same tensor, since fresh memory is the main cost.
    std::memset(tensor.data(), 1, kBytes);
    ASSERT_OK(tcp.ReceiveInto(tensor, GroupRank(0)));
    EXPECT_EQ(std::memcmp(tensor.data(), memory, kBytes), 0);
  });
  munmap(memory, kBytes);
}

}  // namespace
}  // namespace shardkit
