#include "shardkit/shard/plan/traffic.h"

#include <limits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/plan/planner.h"

namespace shardkit {
namespace {

using internal::Schedule;
using ByPeer = std::map<GlobalRank, int64_t>;

constexpr int64_t kMaxTrafficBytes = std::numeric_limits<int64_t>::max();

int64_t Total(const ByPeer& bytes) {
  int64_t total = 0;
  for (const auto& [peer, count] : bytes) {
    if (__builtin_add_overflow(total, count, &total)) return kMaxTrafficBytes;
  }
  return total;
}

std::string Itemize(const ByPeer& bytes, const char* preposition) {
  std::string text = absl::StrCat(Total(bytes), " bytes");
  const char* separator = " (";
  for (const auto& [peer, count] : bytes) {
    absl::StrAppend(&text, separator, count, preposition, peer.value());
    separator = ", ";
  }
  return bytes.empty() ? text : text + ")";
}

// Adds up the bytes of one rank's schedules, and notices an overflow.
class TrafficCounter {
 public:
  explicit TrafficCounter(GlobalRank rank) : rank_(rank) {}

  void Add(const Schedule& schedule) {
    for (const auto& transfer : schedule.sends) Send(transfer);
    for (const auto& transfer : schedule.relayed_sends) Send(transfer);
    for (const auto& [peer, region] : schedule.receives) Receive(peer, region);
    for (const auto& [peer, region] : schedule.relayed_receives) {
      Receive(peer, region);
    }
    for (const auto& copy : schedule.copies) Count(copy.to, traffic_.copied);
    for (const Schedule::ReduceStage& stage : schedule.reduce_stages) {
      for (const auto& addend : stage.contributions) Send(addend.transfer);
      for (const Schedule::Reduction& reduction : stage.reductions) {
        for (const GlobalRank peer : reduction.team) {
          if (peer != rank_) Receive(peer, reduction.to);
        }
      }
    }
  }

  absl::StatusOr<Traffic> Finish() && {
    if (!overflowed_) return std::move(traffic_);
    return absl::OutOfRangeError(absl::StrCat(
        "rank ", rank_.value(), " would send, receive or copy more than ",
        kMaxTrafficBytes, " bytes, which is too many to count"));
  }

 private:
  void Count(const Schedule::Region& region, int64_t& sum) {
    if (__builtin_add_overflow(sum, region.bytes.size(), &sum)) {
      overflowed_ = true;
    }
  }

  void Send(const Schedule::Transfer& transfer) {
    Count(transfer.region, traffic_.sent[transfer.peer]);
    Count(transfer.region, total_sent_);
  }

  void Receive(GlobalRank peer, const Schedule::Region& region) {
    Count(region, traffic_.received[peer]);
    Count(region, total_received_);
  }

  const GlobalRank rank_;
  Traffic traffic_;
  int64_t total_sent_ = 0;
  int64_t total_received_ = 0;
  bool overflowed_ = false;
};

}  // namespace

int64_t Traffic::total_sent() const { return Total(sent); }

int64_t Traffic::total_received() const { return Total(received); }

std::string Traffic::ToString() const {
  return absl::StrCat("sends ", Itemize(sent, " to rank "), ", receives ",
                      Itemize(received, " from rank "), ", copies ", copied);
}

absl::StatusOr<Traffic> TrafficOf(absl::Span<const Move> moves,
                                  GlobalRank rank) {
  return internal::TrafficOnHosts(moves, rank, {});
}

absl::StatusOr<Traffic> internal::TrafficOnHosts(absl::Span<const Move> moves,
                                                 GlobalRank rank,
                                                 absl::Span<const int> hosts) {
  return CatchExceptions([&]() -> absl::StatusOr<Traffic> {
    TrafficCounter counter(rank);
    // One move at a time, since the whole schedule of a large job is large.
    for (int i = 0; i < static_cast<int>(moves.size()); ++i) {
      SHARDKIT_ASSIGN_OR_RETURN(const Schedule schedule,
                                PlanOneMove(moves, i, rank, hosts));
      counter.Add(schedule);
    }
    return std::move(counter).Finish();
  });
}

absl::StatusOr<Traffic> internal::TrafficOfMapped(const MappedMoves& moves,
                                                  GlobalRank rank,
                                                  absl::Span<const int> hosts) {
  return CatchExceptions([&]() -> absl::StatusOr<Traffic> {
    SHARDKIT_ASSIGN_OR_RETURN(const Schedule schedule,
                              PlanMappedMoves(moves, rank, hosts));
    TrafficCounter counter(rank);
    counter.Add(schedule);
    return std::move(counter).Finish();
  });
}

}  // namespace shardkit
