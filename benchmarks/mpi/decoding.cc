#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

#include "shardkit/benchmarks/mpi/contest.h"
#include "shardkit/tensor/kernels/reduce.h"

namespace shardkit::benchmarks {
namespace {

constexpr int kStepsInATurn = 120;
// Each step reads this much, which displaces a core's own caches.
constexpr int64_t kWeightBytes = 4 << 20;

// MPI gets our kernel, so that only the communication differs.
void AddBF16ForMpi(const void* addends, void* sums, int count) {
  static const internal::Reducer reducer =
      Must(internal::Reducer::Create(DType::kBF16, ReduceOp::kSum));
  auto* const out = static_cast<std::byte*>(sums);
  reducer.Step(static_cast<const std::byte*>(addends), out, out, count,
               /*first=*/true, /*last=*/true, /*divisor=*/1);
}

// Stands for a layer: it streams through weights, and writes the activations.
void ComputeLayer(const Contest& contest, const std::vector<BFloat16>& result) {
  constexpr int kRow = 2048;
  const auto* const weights = reinterpret_cast<const std::byte*>(contest.in);
  BFloat16 sums[kRow];
  for (int64_t at = 0; at < kWeightBytes; at += sizeof(sums)) {
    AddBF16ForMpi(weights + at, sums, kRow);
  }
  std::memcpy(contest.out, result.data(), result.size() * sizeof(BFloat16));
}

// A call's time runs from the last rank's arrival to the last one's return,
// which is what it adds to a step. Waiting for a slower rank does not count.
void TimeSteps(const Contest& contest, const Action& compute,
               const Action& all_reduce, std::vector<double>& times) {
  double arrived[kStepsInATurn];
  double returned[kStepsInATurn];
  contest.mpi.Barrier();
  for (int step = 0; step < kStepsInATurn; ++step) {
    compute();
    arrived[step] = Now();
    all_reduce();
    returned[step] = Now();
  }
  Must(contest.group.Barrier());  // As in Contest::Time.
  contest.mpi.Max(arrived, kStepsInATurn);
  contest.mpi.Max(returned, kStepsInATurn);
  for (int step = 0; step < kStepsInATurn; ++step) {
    times.push_back(returned[step] - arrived[step]);
  }
}

void RunDecodingOf(const Contest& contest, int tokens, int width) {
  const ProcessGroup& group = contest.group;
  const TensorView hidden =
      Must(TensorView::Create(contest.out, DType::kBF16, {tokens, width}));
  std::vector<BFloat16> result(hidden.num_elements());
  for (size_t i = 0; i < result.size(); ++i) {
    result[i] = BFloat16(static_cast<float>((i + group.rank().value()) % 31));
  }
  const Action compute = [&] { ComputeLayer(contest, result); };
  const Sides sides = {
      [&] { Must(group.AllReduce(hidden)); },
      Running(group.PrepareAllReduce(hidden)),
      contest.mpi.PrepareAllReduce(contest.out, tokens * width, AddBF16ForMpi)};
  contest.CheckEqual("decoding", hidden.num_bytes(), sides, compute);

  std::vector<double> times[3];
  contest.Alternate([&](Side side) {
    TimeSteps(contest, compute, sides[side], times[side]);
  });
  Figures figures = {{"tokens", tokens}, {"width", width}};
  for (const Side side : kSides) {
    const std::string name(kSideNames[side]);
    figures.emplace_back(name, Percentile(times[side], 50));
    figures.emplace_back(name + "_p99", Percentile(times[side], 99));
  }
  contest.Report("decoding", hidden.num_bytes(), figures);
}

}  // namespace

void RunDecoding(const Contest& contest) {
  if (!contest.Wants("decoding", 0)) return;
  std::memset(contest.in, 0, kWeightBytes);
  for (const auto& [tokens, width] :
       {std::pair{1, 4096}, {4, 4096}, {16, 4096}, {16, 8192}, {64, 8192}}) {
    RunDecodingOf(contest, tokens, width);
  }
}

}  // namespace shardkit::benchmarks
