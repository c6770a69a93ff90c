#include <atomic>
#include <cstdint>
#include <cstring>
#include <vector>

#include "shardkit/benchmarks/mpi/contest.h"

namespace shardkit::benchmarks {
namespace {

void ReportLimit(const Contest& contest, absl::string_view row, int64_t bytes,
                 const Action& action) {
  const int calls = contest.CallsFor(action);
  std::vector<double> times(contest.turns);
  for (double& time : times) time = contest.Time(action, calls);
  contest.Report(row, bytes, {{"time", Percentile(times, 50)}});
}

// Each of two ranks writes a cache line of its own, and watches the other's.
void TimeRoundTrip(const Contest& contest) {
  constexpr int kApart = 1024;
  const int rank = contest.group.rank().value();
  auto* const counters =
      static_cast<std::atomic<int>*>(contest.mpi.Shared(8 * kApart));
  std::atomic<int>& ours = counters[rank == 0 ? 0 : kApart];
  const std::atomic<int>& theirs = counters[rank == 0 ? kApart : 0];
  int trip = 0;
  ours = trip;
  ReportLimit(contest, "round_trip", 0, [&] {
    ++trip;
    if (rank == 0) ours.store(trip, std::memory_order_release);
    while (theirs.load(std::memory_order_acquire) != trip) {
    }
    if (rank == 1) ours.store(trip, std::memory_order_release);
  });
}

}  // namespace

void RunLimits(const Contest& contest) {
  if (contest.group.size() == 2 && contest.Wants("round_trip", 0)) {
    TimeRoundTrip(contest);
  }
  for (const int n : kMatrixSides) {
    const int64_t bytes = int64_t{4} * n * n;
    if (!contest.Wants("memcpy", bytes)) continue;
    ReportLimit(contest, "memcpy", bytes,
                [&] { std::memcpy(contest.out, contest.in, bytes); });
  }
}

}  // namespace shardkit::benchmarks
