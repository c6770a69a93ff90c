#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_SKELETON_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_SKELETON_H_

#include <algorithm>
#include <cstdint>
#include <vector>

namespace shardkit::internal {

// In a round of the agreement, a rank tells this many others less one.
inline constexpr int kVoteRadix = 8;

// The ranks that `rank` swaps votes with in a call of the whole job, ascending.
// Up to 15 ranks that is all the others, and beyond it about 14 log8(size).
// They include those at each distance that is a power of two, so trees can use
// them.
inline std::vector<int> SkeletonOf(int rank, int size) {
  std::vector<int> peers;
  for (int64_t step = 1; step < size; step *= kVoteRadix) {
    for (int64_t far = step; far < std::min<int64_t>(size, step * kVoteRadix);
         far += step) {
      peers.push_back(static_cast<int>((rank + far) % size));
      peers.push_back(static_cast<int>((rank - far + size) % size));
    }
  }
  std::sort(peers.begin(), peers.end());
  peers.erase(std::unique(peers.begin(), peers.end()), peers.end());
  return peers;
}

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_SKELETON_H_
