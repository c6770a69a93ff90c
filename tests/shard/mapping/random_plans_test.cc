// Random mappings between random layouts, on simulated ranks.

#include <cstdint>
#include <cstring>
#include <map>
#include <numeric>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "shardkit/shard/mapping.h"
#include "shardkit/shard/plan.h"
#include "shardkit/tests/shard/mapping/reference.h"
#include "shardkit/tests/shard/reference.h"
#include "shardkit/tests/simulation/simulated_ranks.h"
#include "shardkit/tests/support/status_matchers.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit {
namespace {

// Whole tensors, each with a random layout.
class LaidOut {
 public:
  LaidOut(TensorDict tensors, int size, uint64_t seed)
      : tensors_(std::move(tensors)) {
    std::vector<int> ranks(size);
    std::iota(ranks.begin(), ranks.end(), 0);
    for (const auto& [name, tensor] : tensors_) {
      const reference::Side side =
          reference::RandomSide(seed++, tensor.shape(), ranks);
      const reference::Case c{name, tensor.dtype(), tensor.shape(),
                              side, side,           0};
      sides_[name] = side;
      placed_.insert({name, {tensor.dtype(), c.ToMove().from}});
    }
  }

  const Plan::PlacedDict& placed() const { return placed_; }

  std::vector<Tensor> LocalsOf(int rank) const {
    std::vector<Tensor> locals;
    for (const auto& [name, whole] : tensors_) {
      const size_t size = BitWidth(whole.dtype()) / 8;
      for (const reference::Local& local :
           sides_.at(name).LocalsOf(whole.shape(), rank)) {
        locals.push_back(Tensor::Empty(whole.dtype(), local.shape).value());
        for (size_t i = 0; i < local.elements.size(); ++i) {
          std::memcpy(locals.back().data() + i * size,
                      whole.data() + local.elements[i] * size, size);
        }
      }
    }
    return locals;
  }

 private:
  TensorDict tensors_;
  std::map<std::string, reference::Side> sides_;
  Plan::PlacedDict placed_;
};

void ExpectPlanMoves(const ProcessGroup& group,
                     const absl::StatusOr<Plan>& plan, const LaidOut& from,
                     const LaidOut& to) {
  ASSERT_OK(plan);
  const int rank = group.rank().value();
  std::vector<Tensor> sources = from.LocalsOf(rank);
  for (Tensor& source : sources)
    source = rank % 2 == 0 ? Scattered(source) : source;
  std::vector<Tensor> targets;
  for (const TensorType& type : plan->target_types()) {
    targets.push_back(rank % 3 == 0 ? Blank(type)
                                    : Noise(type.dtype, type.shape, 1));
  }
  ASSERT_OK(rank % 2 == 0 ? plan->Run(sources, targets)
                          : plan->Prepare(sources, targets).Run());
  const std::vector<Tensor> expected = to.LocalsOf(rank);
  ASSERT_EQ(targets.size(), expected.size());
  for (size_t i = 0; i < targets.size(); ++i) {
    EXPECT_TRUE(SameBits(targets[i], expected[i]))
        << "rank " << rank << ", target " << i;
  }
}

void CheckRandomMappedPlan(int size, uint64_t seed, bool large) {
  reference::MappingCase c =
      reference::RandomMapping(seed, large ? 2 : 3, large);
  SCOPED_TRACE(c.json);
  ASSERT_OK_AND_ASSIGN(const Mapping mapping, Mapping::FromJson(c.json));
  const LaidOut sources(c.sources, size, seed << 12);
  const LaidOut results(c.results, size, (seed << 12) + 1000);
  for (const std::string& name : c.copies) c.results.erase(name);
  const LaidOut distinct(c.results, size, (seed << 12) + 2000);
  const LaidOut restored(c.restored, size, (seed << 12) + 3000);
  ASSERT_OK(Simulate(size, seed, [&](const ProcessGroup& group) {
    ExpectPlanMoves(
        group,
        Plan::CreateMapped(group, mapping, sources.placed(), results.placed()),
        sources, results);
    ExpectPlanMoves(group,
                    Plan::CreateReversed(group, mapping, distinct.placed(),
                                         restored.placed()),
                    distinct, restored);
  }));
}

TEST(RandomMappedPlans, InSmallGroups) {
  for (int seed = 0; seed < 64 && !HasFailure(); ++seed) {
    CheckRandomMappedPlan(1 + seed % 8, 1000 + seed, /*large=*/false);
  }
}

TEST(RandomMappedPlans, OfLargerTensors) {
  CheckRandomMappedPlan(5, 1, /*large=*/true);
}

TEST(RandomMappedPlans, InALargeGroup) {
  CheckRandomMappedPlan(40, 2, /*large=*/false);
}

}  // namespace
}  // namespace shardkit
