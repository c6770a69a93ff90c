#ifndef SHARDKIT_BENCHMARKS_MPI_CONTEST_H_
#define SHARDKIT_BENCHMARKS_MPI_CONTEST_H_

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "shardkit/benchmarks/peers/mpi_peer.h"
#include "shardkit/collectives/process_group.h"

namespace shardkit::benchmarks {

using Action = std::function<void()>;

// Three ways to do one thing.
enum Side : uint8_t { kPlain, kPrepared, kMpi };
inline constexpr Side kSides[] = {kPlain, kPrepared, kMpi};
inline constexpr absl::string_view kSideNames[] = {"plain", "prepared", "mpi"};
using Sides = std::array<Action, 3>;

using Figures = std::vector<std::pair<std::string, double>>;

// The table moves square F32 matrices, of 64 bytes to 256 MiB.
inline constexpr int kMatrixSides[] = {4, 32, 64, 128, 512, 2048, 8192};

// Ends the job on an error.
void Must(const absl::Status& status);
template <typename T>
T Must(absl::StatusOr<T> value) {
  Must(value.status());
  return *std::move(value);
}

// Runs a prepared call.
Action Running(PreparedCall call);

// Microseconds on a clock that the ranks of one host share.
double Now();

double Percentile(std::vector<double> values, int percent);

// What all rows share. Its methods are collective.
struct Contest {
  static constexpr int64_t kBufferBytes = int64_t{256} << 20;

  // Whether the flags select it. Size 0 is always selected.
  bool Wants(absl::string_view row, int64_t bytes) const;

  // Ends the job unless each side leaves the same `bytes` in `out`, when it
  // starts from what `reset` puts there.
  void CheckEqual(absl::string_view row, int64_t bytes, const Sides& sides,
                  const Action& reset) const;

  // Calls `take_turn` for each side in each turn. Each goes first in rotation.
  void Alternate(const std::function<void(Side)>& take_turn) const;

  // The slowest rank's microseconds for one of so many calls.
  double Time(const Action& action, int calls) const;

  // How many calls make a turn of a few milliseconds.
  int CallsFor(const Action& action) const;

  // Prints one line of JSON, on rank 0.
  void Report(absl::string_view row, int64_t bytes,
              const Figures& figures) const;

  ProcessGroup group;
  MpiPeer& mpi;
  // kBufferBytes each, on huge pages.
  float* in;
  float* out;
  int turns;
  std::vector<std::string> rows;   // Empty for all.
  std::vector<std::string> sizes;  // Likewise.
};

// Each collective and two plans, at each size.
void RunTable(const Contest& contest);

// An inference engine's all-reduces, between stretches of computing.
void RunDecoding(const Contest& contest);

// What the hardware allows: a cache line's round trip, and memcpy.
void RunLimits(const Contest& contest);

}  // namespace shardkit::benchmarks

#endif  // SHARDKIT_BENCHMARKS_MPI_CONTEST_H_
