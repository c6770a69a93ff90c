#include "shardkit/benchmarks/mpi/contest.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <iostream>
#include <memory>
#include <string_view>

#include "absl/strings/str_cat.h"

namespace shardkit::benchmarks {

// The launcher then stops the other ranks.
void Must(const absl::Status& status) {
  if (status.ok()) return;
  std::cerr << status << '\n';
  std::_Exit(1);
}

Action Running(PreparedCall call) {
  return [shared = std::make_shared<PreparedCall>(std::move(call))] {
    Must(shared->Run());
  };
}

double Now() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration<double, std::micro>(now).count();
}

double Percentile(std::vector<double> values, int percent) {
  std::sort(values.begin(), values.end());
  return values[values.size() * percent / 100];
}

bool Contest::Wants(absl::string_view row, int64_t bytes) const {
  const auto selects = [](const auto& list, absl::string_view item) {
    return list.empty() || std::count(list.begin(), list.end(), item) > 0;
  };
  return selects(rows, row) &&
         (bytes == 0 || selects(sizes, absl::StrCat(bytes)));
}

void Contest::CheckEqual(absl::string_view row, int64_t bytes,
                         const Sides& sides, const Action& reset) const {
  const auto result_of = [&](Side side) {
    reset();
    sides[side]();
    return std::hash<std::string_view>()(
        {reinterpret_cast<const char*>(out), static_cast<size_t>(bytes)});
  };
  const size_t expected = result_of(kMpi);
  for (const Side side : {kPlain, kPrepared}) {
    if (result_of(side) == expected) continue;
    Must(absl::DataLossError(absl::StrCat("the ", kSideNames[side], " ", row,
                                          " of ", bytes,
                                          " bytes differs from MPI's")));
  }
}

void Contest::Alternate(const std::function<void(Side)>& take_turn) const {
  for (int turn = 0; turn < turns; ++turn) {
    for (const Side side : kSides) take_turn(kSides[(side + turn) % 3]);
  }
}

double Contest::Time(const Action& action, int calls) const {
  mpi.Barrier();
  const double start = Now();
  for (int call = 0; call < calls; ++call) action();
  double time = (Now() - start) / calls;
  // MPI spins while it waits, which would keep a core from Gloo's threads while
  // they finish another rank's last call.
  Must(group.Barrier());
  mpi.Max(&time, 1);
  return time;
}

int Contest::CallsFor(const Action& action) const {
  constexpr double kTurnMicroseconds = 4000;
  constexpr int kMostCalls = 2048;
  int calls = 1;
  while (calls < kMostCalls &&
         Time(action, calls) * calls < kTurnMicroseconds / 2) {
    calls *= 2;
  }
  return calls;
}

void Contest::Report(absl::string_view row, int64_t bytes,
                     const Figures& figures) const {
  if (group.rank() != GroupRank(0)) return;
  std::cout << R"({"row": ")" << row << R"(", "bytes": )" << bytes;
  for (const auto& [name, value] : figures) {
    std::cout << ", \"" << name << "\": " << value;
  }
  std::cout << "}\n" << std::flush;
}

}  // namespace shardkit::benchmarks
