// The steps of forming a group, counted on 4,096 ranks that are threads.

#include <algorithm>
#include <cstdint>
#include <map>
#include <mutex>
#include <numeric>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/time/clock.h"
#include "gtest/gtest.h"
#include "shardkit/collectives/bootstrap/roll_call.h"
#include "shardkit/collectives/transport/skeleton.h"
#include "shardkit/collectives/transport/tree_gather.h"
#include "shardkit/tests/simulation/simulated_ranks.h"
#include "shardkit/tests/support/sanitizers.h"
#include "shardkit/tests/support/status_matchers.h"
#include "shardkit/tests/support/tensors.h"

namespace shardkit {
namespace {

constexpr int kThousands = kThreadSanitizer ? 512 : 4096;

class CountingStore final : public Store {
 public:
  absl::Status Set(absl::string_view key, absl::string_view value,
                   absl::Time) override {
    const std::lock_guard lock(mutex_);
    ++requests_;
    values_[std::string(key)] = std::string(value);
    return absl::OkStatus();
  }
  absl::StatusOr<std::string> SetIfAbsent(absl::string_view key,
                                          absl::string_view value,
                                          absl::Time) override {
    const std::lock_guard lock(mutex_);
    ++requests_;
    return values_.try_emplace(std::string(key), value).first->second;
  }
  absl::StatusOr<std::optional<std::string>> Get(absl::string_view key,
                                                 absl::Time) override {
    const std::lock_guard lock(mutex_);
    ++requests_;
    const auto found = values_.find(std::string(key));
    if (found == values_.end()) return std::nullopt;
    return found->second;
  }

  int64_t requests() const { return requests_; }

 private:
  std::mutex mutex_;
  std::map<std::string, std::string> values_;
  int64_t requests_ = 0;
};

TEST(ThousandsOfRanks, TheRollCallAsksTheStoreAFewTimesEach) {
  CountingStore store;
  const absl::Time start = absl::Now();
  std::vector<std::thread> ranks;
  ranks.reserve(kThousands);
  for (int rank = 0; rank < kThousands; ++rank) {
    ranks.emplace_back([&, rank] {
      internal::Attendee self;
      self.rank = rank;
      self.size = kThousands;
      EXPECT_OK(internal::CallRoll(store, GroupOptions(), self,
                                   start + absl::Minutes(2)));
    });
  }
  for (std::thread& rank : ranks) rank.join();
  // Besides that, waiting ranks poll at a rate that does not grow with their
  // number.
  const double polls = 5000 * absl::ToDoubleSeconds(absl::Now() - start);
  RecordProperty("requests", static_cast<int>(store.requests()));
  EXPECT_LT(store.requests(), 24 * kThousands + polls);
}

// Counts messages, which must all be between ranks that forming has linked.
struct SkeletonTraffic {
  SkeletonTraffic() {
    for (int rank = 0; rank < kThousands; ++rank) {
      links.push_back(internal::SkeletonOf(rank, kThousands));
    }
    network.on_send = [this](int from, int to, int64_t) {
      ++messages;
      strays += !std::binary_search(links[from].begin(), links[from].end(), to);
    };
  }

  std::vector<std::vector<int>> links;
  internal::SimulatedNetwork network;
  int64_t messages = 0;
  int64_t strays = 0;
};

TEST(ThousandsOfRanks, TheDirectoryTakesTwoMessagesEach) {
  SkeletonTraffic traffic;
  EXPECT_LE(traffic.links[7].size(), 56);
  std::vector<int> everyone(kThousands);
  std::iota(everyone.begin(), everyone.end(), 0);
  const auto gather =
      [&](int rank, const std::shared_ptr<internal::Transport>& transport) {
        const auto channel = transport->OpenChannel(0, everyone);
        EXPECT_OK(channel->BeginCall(std::nullopt));
        EXPECT_EQ(internal::GatherThroughTree(*channel, rank, kThousands, rank)
                      .value(),
                  everyone);
        channel->EndCall();
      };
  ASSERT_OK(internal::RunInProcess(kThousands, 0, {}, gather, traffic.network));
  EXPECT_EQ(traffic.messages, 2 * (kThousands - 1));
  EXPECT_EQ(traffic.strays, 0);
}

TEST(ThousandsOfRanks, AnAgreementStaysOnTheSkeleton) {
  SkeletonTraffic traffic;
  ASSERT_OK(SimulateOn(
      kThousands, traffic.network,
      [](const ProcessGroup& group) { EXPECT_OK(group.Barrier()); }));
  EXPECT_LE(traffic.messages, 28 * kThousands);
  EXPECT_EQ(traffic.strays, 0);
}

}  // namespace
}  // namespace shardkit
