// How long a background save of MODEL keeps its caller, on 2 ranks that hold it
// by rows, beside a memcpy of the same shards into memory that is already
// mapped. `compare`, in this folder, adds PyTorch.

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <iostream>
#include <string>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/str_format.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/launch/local_ranks.h"
#include "shardkit/shard/checkpoint/background_saver.h"
#include "shardkit/shard/checkpoint/compare.h"
#include "shardkit/shard/checkpoint/load.h"

ABSL_FLAG(int, reps, 7, "Repetitions of which the median is reported.");

namespace shardkit::benchmarks {
namespace {

// Times `step` from a barrier, then waits for its work, and returns the slowest
// rank's milliseconds.
absl::StatusOr<double> Stall(const ProcessGroup& group,
                             absl::FunctionRef<Work()> step) {
  SHARDKIT_RETURN_IF_ERROR(group.Barrier());
  const auto start = std::chrono::steady_clock::now();
  const Work work = step();
  const std::chrono::duration<double, std::milli> elapsed =
      std::chrono::steady_clock::now() - start;
  SHARDKIT_RETURN_IF_ERROR(work.Wait());
  std::vector<double> time = {elapsed.count()};
  SHARDKIT_RETURN_IF_ERROR(
      group.AllReduce(*TensorView::Of(time), ReduceOp::kMax));
  return time.front();
}

// The first is a warm-up.
double Median(std::vector<double> times) {
  std::sort(times.begin() + 1, times.end());
  return times[(times.size() + 1) / 2];
}

absl::Status CheckEqual(const std::string& a, const std::string& b) {
  SHARDKIT_ASSIGN_OR_RETURN(const auto first, Checkpoint::Open(a));
  SHARDKIT_ASSIGN_OR_RETURN(const auto second, Checkpoint::Open(b));
  SHARDKIT_ASSIGN_OR_RETURN(const auto differences,
                            CompareCheckpoints(first, second));
  return differences.empty() ? absl::OkStatus()
                             : absl::DataLossError(differences[0].ToString());
}

absl::Status Measure(const ProcessGroup& group, const std::string& input,
                     const std::string& output) {
  SHARDKIT_ASSIGN_OR_RETURN(const Mesh mesh, Mesh::Create({group.size()}));
  const auto by_rows = [&](const std::string&, const TensorType& type) {
    return MeshShardingSpec::Create(
        mesh, {type.shape.ndim() == 0 ? MeshPlacement(Replicate())
                                      : MeshPlacement(Shard(0))});
  };
  SHARDKIT_ASSIGN_OR_RETURN(const DTensorDict model,
                            LoadDTensors(group, input, by_rows));
  int64_t bytes = 0;
  for (const auto& [name, tensor] : model) bytes += tensor.local().num_bytes();
  SHARDKIT_ASSIGN_OR_RETURN(const Tensor buffer,
                            Tensor::Empty(DType::kU8, {bytes}));
  SHARDKIT_ASSIGN_OR_RETURN(const auto saver, BackgroundSaver::Create(group));

  const auto copy = [&] {
    std::byte* next = buffer.data();
    for (const auto& [name, tensor] : model) {
      const Tensor& local = tensor.local();
      if (local.num_bytes() == 0) continue;
      std::memcpy(next, local.data(), local.num_bytes());
      next += local.num_bytes();
    }
    return Work(absl::OkStatus());
  };
  const auto start = [&] { return saver.Start(output, model); };
  // They take turns, so that both meet the same noise.
  std::vector<double> copies;
  std::vector<double> stalls;
  for (int i = 0; i <= absl::GetFlag(FLAGS_reps); ++i) {
    SHARDKIT_ASSIGN_OR_RETURN(copies.emplace_back(), Stall(group, copy));
    SHARDKIT_ASSIGN_OR_RETURN(stalls.emplace_back(), Stall(group, start));
  }
  if (group.rank() != GroupRank(0)) return absl::OkStatus();
  SHARDKIT_RETURN_IF_ERROR(CheckEqual(input, output));
  std::cout << absl::StrFormat(
                   "%-28s%9s%9s\n%-28s%9.1f%9.1f\n"
                   "%-28s%9.1f%9.1f  %.2f times memcpy; the target is 1.30",
                   "caller's stall, ms", "first", "later", "memcpy",
                   copies.front(), Median(copies), "BackgroundSaver::Start",
                   stalls.front(), Median(stalls),
                   Median(stalls) / Median(copies))
            << '\n'
            << std::flush;
  return absl::OkStatus();
}

}  // namespace
}  // namespace shardkit::benchmarks

int main(int argc, char** argv) {
  const std::vector<char*> paths = absl::ParseCommandLine(argc, argv);
  if (paths.size() != 3 || absl::GetFlag(FLAGS_reps) < 1) {
    std::cerr << "usage: stall_benchmark [--reps=N] MODEL OUTPUT_DIRECTORY\n";
    return 2;
  }
  const absl::Status status =
      shardkit::RunLocalRanks(2, [&](const shardkit::ProcessGroup& group) {
        return shardkit::benchmarks::Measure(group, paths[1], paths[2]);
      });
  if (!status.ok()) std::cerr << "stall_benchmark: " << status << "\n";
  return status.ok() ? 0 : 1;
}
