// Usage: reshard IN OUT RANKS
//
// Loads a checkpoint on real ranks and saves it again, split by its last
// dimension in such a way that a rank has two shards of each tensor. Of a wide
// one it has sixteen, which the save regroups.

#include <iostream>
#include <string>

#include "absl/strings/numbers.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/launch/local_ranks.h"
#include "shardkit/shard/checkpoint/load.h"
#include "shardkit/shard/checkpoint/save.h"

namespace shardkit {
namespace {

absl::Status Resave(const ProcessGroup& group, const char* in,
                    const char* out) {
  SHARDKIT_ASSIGN_OR_RETURN(const Mesh mesh, Mesh::Create({group.size()}));
  const auto rule = [&](const std::string&, const TensorType& type) {
    if (type.shape.ndim() == 0)
      return MeshShardingSpec::Create(mesh, {Replicate()});
    const int shards = type.shape.dims().back() < 100 ? 2 : 16;
    return MeshShardingSpec::Create(mesh, {StridedShard(-1, shards)});
  };
  SHARDKIT_ASSIGN_OR_RETURN(const auto tensors, LoadDTensors(group, in, rule));
  return SaveCheckpoint(group, out, tensors);
}

}  // namespace
}  // namespace shardkit

int main(int argc, char** argv) {
  int ranks = 0;
  if (argc != 4 || !absl::SimpleAtoi(argv[3], &ranks)) return 2;
  const absl::Status status =
      shardkit::RunLocalRanks(ranks, [&](const shardkit::ProcessGroup& group) {
        return shardkit::Resave(group, argv[1], argv[2]);
      });
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
