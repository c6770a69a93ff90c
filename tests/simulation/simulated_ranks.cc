#include "shardkit/tests/simulation/simulated_ranks.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "shardkit/collectives/call/communicator.h"
#include "shardkit/collectives/transport/in_process/in_process_transport.h"

namespace shardkit {

namespace {

absl::Status RunRanks(int size, uint64_t seed, const GroupOptions& options,
                      const internal::SimulatedNetwork& network,
                      absl::FunctionRef<void(const ProcessGroup&)> body) {
  std::vector<int> members(size);
  std::iota(members.begin(), members.end(), 0);
  return internal::RunInProcess(
      size, seed, options,
      [&](int rank, std::shared_ptr<internal::Transport> transport) {
        SCOPED_TRACE(
            absl::StrCat("seed ", seed, ", rank ", rank, " of ", size));
        body(ProcessGroup(internal::Communicator::Create(
            std::move(transport), options, /*id=*/0, members, rank,
            options.name)));
      },
      network);
}

}  // namespace

absl::Status Simulate(int size, uint64_t seed,
                      absl::FunctionRef<void(const ProcessGroup&)> body) {
  std::mt19937_64 random(seed);
  GroupOptions options;
  options.chunk_bytes = std::array{64, 192, 1024, 32 << 10}[random() % 4];
  // Tiny messages between every pair of many ranks would take too long.
  if (size > 32)
    options.chunk_bytes = std::max<int64_t>(options.chunk_bytes, 1024);
  options.window = 1 + static_cast<int>(random() % 3);

  // One host, hosts of consecutive ranks, or hosts of any ranks.
  internal::SimulatedNetwork network;
  const uint64_t kind = random() % 3;
  const uint64_t hosts = 2 + random() % 4;
  for (int rank = 0; kind > 0 && rank < size; ++rank) {
    network.hosts.push_back(static_cast<int>(random() % hosts));
  }
  if (kind == 1) std::sort(network.hosts.begin(), network.hosts.end());
  return RunRanks(size, seed, options, network, body);
}

absl::Status SimulateOn(int size, const internal::SimulatedNetwork& network,
                        absl::FunctionRef<void(const ProcessGroup&)> body) {
  return RunRanks(size, /*seed=*/0, {}, network, body);
}

}  // namespace shardkit
