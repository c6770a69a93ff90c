// Random plans between random layouts, against tests/shard/reference.h.

#include <cstdint>
#include <numeric>
#include <vector>

#include "gtest/gtest.h"
#include "shardkit/shard/plan.h"
#include "shardkit/tests/shard/reference.h"
#include "shardkit/tests/simulation/simulated_ranks.h"
#include "shardkit/tests/support/status_matchers.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit {
namespace {

void CheckRandomPlan(int size, uint64_t seed, int count, bool large) {
  std::vector<int> ranks(size);
  std::iota(ranks.begin(), ranks.end(), 0);
  const auto cases = reference::RandomCases(seed, count, ranks, large);
  std::vector<Move> moves;
  moves.reserve(cases.size());
  for (const reference::Case& c : cases) moves.push_back(c.ToMove());

  std::vector<std::vector<Tensor>> targets(size);  // By rank.
  ASSERT_OK(Simulate(size, seed, [&](const ProcessGroup& group) {
    const int rank = group.rank().value();
    ASSERT_OK_AND_ASSIGN(const Plan plan, Plan::Create(group, moves));
    std::vector<Tensor> sources;
    for (const reference::Case& c : cases) {
      for (const Tensor& local : c.Sources(rank)) {
        sources.push_back((rank + seed) % 2 == 0 ? Scattered(local) : local);
      }
    }
    for (const TensorType& type : plan.target_types()) {
      targets[rank].push_back(Blank(type));
    }
    const PreparedCall prepared = plan.Prepare(sources, targets[rank]);
    ASSERT_OK(prepared.Run());
    ASSERT_OK(rank % 3 == 0 ? plan.Run(sources, targets[rank])
                            : prepared.Run());
  }));

  std::vector<size_t> next(size);
  for (size_t i = 0; i < cases.size(); ++i) {
    const reference::Case& c = cases[i];
    std::vector<Tensor> addends(size);
    for (const int rank : ranks) {
      std::vector<Tensor> locals(
          moves[i].to.LocalShapes(GlobalRank(rank)).size());
      for (Tensor& local : locals) local = targets[rank].at(next[rank]++);
      if (!c.to.has_partial()) {
        ASSERT_TRUE(c.CheckTargets(rank, locals)) << "seed " << seed;
      } else if (!locals.empty()) {
        addends[rank] = locals.front();
      }
    }
    for (int rank = 0; c.to.has_partial() && rank < size; ++rank) {
      ASSERT_TRUE(c.CheckAddends(rank, addends)) << "seed " << seed;
    }
  }
}

TEST(SimulatedPlans, InSmallGroups) {
  for (int seed = 0; seed < 48 && !HasFailure(); ++seed) {
    CheckRandomPlan(1 + seed % 12, seed, /*count=*/5, /*large=*/false);
  }
}

TEST(SimulatedPlans, OfTensorsThatAreRelayedInParts) {
  CheckRandomPlan(7, 102, /*count=*/2, /*large=*/true);
}

TEST(SimulatedPlans, InLargeGroups) {
  CheckRandomPlan(65, 201, /*count=*/8, /*large=*/false);
  CheckRandomPlan(300, 202, /*count=*/4, /*large=*/false);
}

}  // namespace
}  // namespace shardkit
