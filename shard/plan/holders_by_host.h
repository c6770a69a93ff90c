#ifndef SHARDKIT_SHARD_PLAN_HOLDERS_BY_HOST_H_
#define SHARDKIT_SHARD_PLAN_HOLDERS_BY_HOST_H_

#include <map>
#include <vector>

#include "absl/types/span.h"
#include "shardkit/shard/spec/tiling.h"

namespace shardkit::internal {

// Sorts the holders of a tiling's tiles by host, each tile when it is first
// asked for.
class HoldersByHost {
 public:
  // By host, the ascending positions among a tile's holders.
  using Groups = std::map<int, std::vector<int>>;

  // `hosts` has the host of each global rank.
  HoldersByHost(const Tiling& tiling, absl::Span<const int> hosts)
      : tiling_(tiling), hosts_(hosts) {}

  const Groups& Of(int tile) {
    const auto [entry, is_new] = tiles_.try_emplace(tile);
    const absl::Span<const Holder> holders =
        tiling_.HoldersOf(tiling_.tiles[tile]);
    for (int i = 0; is_new && i < static_cast<int>(holders.size()); ++i) {
      entry->second[hosts_[holders[i].rank.value()]].push_back(i);
    }
    return entry->second;
  }

 private:
  const Tiling& tiling_;
  const absl::Span<const int> hosts_;
  std::map<int, Groups> tiles_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_PLAN_HOLDERS_BY_HOST_H_
