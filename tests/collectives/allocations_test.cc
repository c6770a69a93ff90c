// What calls allocate on one host, and what happens when they cannot.

#include "shardkit/tests/support/allocations.h"

#include <cstdint>
#include <fstream>
#include <functional>
#include <string>
#include <vector>

#include "absl/time/clock.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/collectives/transport/same_host/resident_pages.h"
#include "shardkit/shard/plan.h"
#include "shardkit/tests/collectives/every_call.h"
#include "shardkit/tests/faults/job.h"
#include "shardkit/tests/support/ranks.h"
#include "shardkit/tests/support/status_matchers.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit {
namespace {

int64_t AllocationsOf(const std::function<absl::Status()>& call) {
  absl::Status status;
  const int64_t count = CountAllocations([&] { status = call(); });
  EXPECT_OK(status);
  return count;
}

// With the vote, through the ring, and in several messages.
constexpr int64_t kAllocationLengths[] = {16, 4096, 80000};

TEST(AllocationTest, NoneInAPreparedRun) {
  for (const int size : {2, 3, 9}) {
    OnRanks(size, [&](const ProcessGroup& group) {
      for (const int64_t length : kAllocationLengths) {
        if (size > 3 && length > 16) break;
        for (const BoundCall& call :
             EveryCall(group, length, /*strided=*/size == 3)) {
          SCOPED_TRACE(call.name + " of " + std::to_string(length));
          PreparedCall prepared;
          EXPECT_GT(CountAllocations([&] { prepared = call.prepare(); }), 0);
          // A plain call among its own has to be warm.
          if (call.calls > 1) {
            ASSERT_OK(prepared.Run());
          }
          call.fill(1);
          EXPECT_EQ(AllocationsOf([&] { return prepared.Run(); }), 0);
          call.check(1);
        }
      }
    });
  }
}

TEST(AllocationTest, NoneWhenTheRootCopiesOnASecondThreadOrAPeerIsLate) {
  OnRanks(2, [](const ProcessGroup& group) {
    const bool root = group.rank() == GroupRank(0);
    const Tensor piece = Tensor::Zeros(DType::kU8, {9 << 20}).value();
    piece.data()[(9 << 20) - 1] = std::byte{7};
    const Tensor out = Tensor::Zeros(DType::kU8, {9 << 20}).value();
    const PreparedCall scatter = group.PrepareScatter(
        std::vector<Tensor>(root ? 2 : 0, piece), out, GroupRank(0));
    if (!root) absl::SleepFor(absl::Milliseconds(250));
    EXPECT_EQ(AllocationsOf([&] { return scatter.Run(); }), 0);
    EXPECT_EQ(out.data()[(9 << 20) - 1], std::byte{7});
  });
}

TEST(AllocationTest, NoneInAWarmAllReduceBroadcastOrBarrier) {
  for (const int size : {2, 3, 9}) {
    OnRanks(size, [](const ProcessGroup& group) {
      std::vector<std::function<absl::Status()>> calls = {
          [&] { return group.Barrier(); }};
      for (const int64_t length : kAllocationLengths) {
        const Tensor tensor = Scattered(Iota({4, length / 4}));
        calls.emplace_back([&, tensor] { return group.AllReduce(tensor); });
        calls.emplace_back(
            [&, tensor] { return group.Broadcast(tensor, GroupRank(1)); });
      }
      for (const auto& call : calls) ASSERT_OK(call());
      for (const auto& call : calls) EXPECT_EQ(AllocationsOf(call), 0);
    });
  }
}

// Fails each of rank 1's allocations in turn, each time in a new group, whose
// calls have no memory left from earlier ones.
void FailEachInCall(
    const ProcessGroup& world,
    const std::function<std::function<absl::Status()>(const ProcessGroup&)>&
        bind) {
  for (int64_t index = 0;; ++index) {
    const ProcessGroup group = *world.Subgroup(world.ranks()).value();
    ASSERT_OK(group.Barrier());
    const auto call = bind(group);
    absl::Status status;
    const Tensor failed =
        Iota({}, FailAllocation(group.rank() == GroupRank(1) ? index : -1,
                                [&] { status = call(); })
                     ? 1
                     : 0);
    ASSERT_OK(group.AllReduce(failed));
    if (IntsOf(failed)[0] == 0) {
      EXPECT_OK(status);
      return;
    }
    ASSERT_EQ(status.code(), absl::StatusCode::kResourceExhausted)
        << index << status;
    ASSERT_OK(call());
  }
}

TEST(OutOfMemoryTest, InACallThatFillsMemoryReachesEveryRank) {
  OnRanks(
      2,
      [](const ProcessGroup& world) {
        const size_t count = EveryCall(world, 16, false).size();
        for (size_t i = 0; i < 2 * count; ++i) {
          FailEachInCall(world, [&](const ProcessGroup& group) {
            const BoundCall call =
                EveryCall(group, 32, /*strided=*/true)[i / 2];
            return [=] {
              return i % 2 == 0 ? call.plain() : call.prepare().Run();
            };
          });
        }
      },
      Cramped());
}

TEST(OutOfMemoryTest, InACallThatAllocatesReachesEveryRank) {
  OnRanks(2, [](const ProcessGroup& world) {
    const Tensor piece = Iota({3});
    const GroupRank one(1);
    const ConstTensorViews pieces = {piece, piece};
    const ConstTensorViews roots =
        world.rank() == one ? pieces : ConstTensorViews();
    const Layout whole = Layout::Whole(piece.shape(), GlobalRank(0));
    const Layout copies =
        Layout::Replicated(piece.shape(), world.ranks()).value();
    // Made in advance, since copying an argument is the caller's allocation.
    std::vector<std::vector<Move>> moves(200,
                                         {{"w", DType::kI64, whole, copies}});
    size_t made = 0;
    using Group = const ProcessGroup&;
    const std::vector<std::function<absl::Status(Group)>> calls = {
        [&](Group g) { return g.Scatter(roots, one).status(); },
        [&](Group g) { return g.Gather(piece, one).status(); },
        [&](Group g) { return g.AllGather(piece).status(); },
        [&](Group g) { return g.AllToAll(pieces).status(); },
        [&](Group g) { return g.ReduceScatter(pieces).status(); },
        [&](Group g) {
          return Plan::Create(g, std::move(moves.at(made++))).status();
        },
        [&](Group g) { return g.Subgroup(g.ranks()).status(); },
        [&](Group g) {
          return g.rank() == one ? g.Receive(GroupRank(0)).status()
                                 : g.Send(piece, one);
        }};
    for (const auto& call : calls) {
      FailEachInCall(world, [&](Group group) {
        return [&call, group] { return call(group); };
      });
    }
  });
}

// Gloo allocates for every message, so a rank that cannot may be unable to
// vote. A subgroup's first call uses it too, even between ranks that share
// memory.
TEST(OutOfMemoryTest, InsideGlooEndsTheGroupOnEveryRank) {
  for (const auto transport : {TransportChoice::kTcp, TransportChoice::kAuto}) {
    GroupOptions options = PatientOptions();
    options.transport = transport;
    Counter failures;
    for (int index = 0; failures.value() == index && !HasFailure(); ++index) {
      OnRanks(
          2,
          [&](const ProcessGroup& world) {
            const ProcessGroup group = *world.Subgroup(world.ranks()).value();
            const Tensor tensor = Iota({3}, 1);
            const PreparedCall sum = group.PrepareAllReduce(tensor);
            absl::Status status;
            if (FailAllocation(group.rank() == GroupRank(1) ? index : -1,
                               [&] { status = sum.Run(); })) {
              failures.Add();
            }
            if (status.ok()) {
              EXPECT_EQ(IntsOf(tensor), Ints({2, 4, 6}));
            }
            status.Update(group.Barrier());
            if (status.ok()) return;
            EXPECT_THAT(
                status,
                StatusIs(absl::StatusCode::kAborted,
                         ::testing::ContainsRegex("rank 1 .*out of memory")))
                << index;
          },
          options);
    }
    EXPECT_GT(failures.value(), 3);
  }
}

int64_t SharedKibibytes() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "RssShmem:") {
  }
  int64_t kibibytes = -1;
  status >> kibibytes;
  return kibibytes;
}

class CountedPages final : public internal::ResidentPages {
 public:
  ~CountedPages() { Forget(); }

  void Use() {
    BeginUse();
    EndUse();
  }

  int releases = 0;

 private:
  bool TryRelease() override { return ++releases > 0; }
};

TEST(IdleSubgroupTest, ManyInRotationStopGivingUpTheirPages) {
  std::vector<CountedPages> rings(internal::ResidentPages::kMostKept + 4);
  for (int round = 0; round < 1000; ++round) {
    for (CountedPages& ring : rings) ring.Use();
  }
  // Once each, and once more for any pause of a second on a busy machine.
  for (const CountedPages& ring : rings) {
    EXPECT_GE(ring.releases, 1);
    EXPECT_LT(ring.releases, 50);
  }
}

TEST(IdleSubgroupTest, GivesUpItsRingAndStillWorks) {
  OnRanks(2, [](const ProcessGroup& world) {
    constexpr int kGroups = 40;
    const Tensor tensor = Tensor::Zeros(DType::kI32, {1 << 20}).value();
    const auto values = tensor.Values<int32_t>().value();
    const auto sum = [&](const ProcessGroup& group, int value) {
      values.front() = values.back() = value;
      ASSERT_OK(group.AllReduce(tensor));
      ASSERT_EQ(values.front() + values.back(), 4 * value);
    };
    const int64_t before = SharedKibibytes();
    std::vector<ProcessGroup> groups;
    for (int i = 0; i < kGroups; ++i) {
      sum(groups.emplace_back(*world.Subgroup(world.ranks()).value()), i);
    }
    // Each group has filled 4.5 MiB of rings, of which eight groups' stay.
    const int64_t kept = SharedKibibytes() - before;
    EXPECT_GT(kept, 4 << 10);
    EXPECT_LT(kept, 48 << 10);
    for (int i = 0; i < kGroups; ++i) sum(groups[i], 100 + i);
  });
}

}  // namespace
}  // namespace shardkit
