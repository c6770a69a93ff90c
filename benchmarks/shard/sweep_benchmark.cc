// Looks for cliffs. Each run reshards rows to columns through a prepared plan,
// varying one thing: size/BYTES, width/BYTES (of a row of one piece, in 64
// MiB), ranks/N (with 64 MiB) or tensors/N (of 64 bytes each). Names end in the
// transport.

#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "shardkit/benchmarks/shard/workloads.h"
#include "shardkit/benchmarks/support/rank_benchmark.h"

namespace shardkit::benchmarks {
namespace {

void RegisterReshard(const std::string& name, int ranks, int64_t bytes,
                     int64_t columns, int tensors = 1) {
  const Dims shape = {bytes / tensors / 4 / columns, columns};
  const Workload workload{name, std::vector<Dims>(tensors, shape), Place::kRows,
                          Place::kColumns};
  const auto set_up = [=](const ProcessGroup& group) {
    return ReusedPlan(workload, group);
  };
  const int calls = CallsFor(bytes);
  Register(
      {name + "/auto", ranks, calls, bytes, set_up, TransportChoice::kAuto});
  Register({name + "/tcp", ranks, calls, bytes, set_up, TransportChoice::kTcp});
}

void RegisterAll() {
  constexpr int64_t kBytes = 64 << 20;
  for (int64_t side = 4; side <= 16384; side *= 2) {
    RegisterReshard(absl::StrCat("size/", 4 * side * side), 2, 4 * side * side,
                    side);
  }
  for (int64_t width = 4; width <= 1 << 20; width *= 4) {
    RegisterReshard(absl::StrCat("width/", width), 2, kBytes, 2 * width / 4);
  }
  for (const int ranks : {2, 3, 4, 6, 8, 9, 12, 16}) {
    RegisterReshard(absl::StrCat("ranks/", ranks), ranks, kBytes, 4096);
  }
  for (const int tensors : {10, 100, 1000, 10000}) {
    RegisterReshard(absl::StrCat("tensors/", tensors), 2, 64 * tensors, 4,
                    tensors);
  }
}

}  // namespace
}  // namespace shardkit::benchmarks

int main(int argc, char** argv) {
  return shardkit::benchmarks::Main(argc, argv,
                                    shardkit::benchmarks::RegisterAll);
}
