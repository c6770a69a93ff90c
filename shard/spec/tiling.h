#ifndef SHARDKIT_SHARD_SPEC_TILING_H_
#define SHARDKIT_SHARD_SPEC_TILING_H_

#include <cstddef>
#include <cstdint>
#include <ostream>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "shardkit/base/rank.h"
#include "shardkit/tensor/box.h"
#include "shardkit/tensor/device.h"
#include "shardkit/tensor/reduce_op.h"
#include "shardkit/tensor/shape.h"

namespace shardkit::internal {

// A rank that holds a tile. The tile starts at `local_offsets` in that rank's
// local tensor number `local`.
struct Holder {
  GlobalRank rank;
  int local = 0;
  Dims local_offsets;
};

// A box of the global tensor that a rank holds wholly or not at all. Its
// holders are `num_holders` consecutive entries of Tiling::holders.
struct Tile {
  Box box;
  int first_holder = 0;
  int num_holders = 0;
};

// An entry in the index from ranks to tiles: `rank` is number `position` among
// the holders of tile number `tile`.
struct Holding {
  GlobalRank rank;
  int tile = 0;
  int position = 0;
};

// One of the tensors in which a rank keeps its tiles.
struct LocalTensor {
  GlobalRank rank;
  Shape shape;
  Device device;
};

// The contents of a Layout: a tensor cut into tiles, and who holds each. A rank
// holds a tile at most once.
//
// Usually `addends` is 1, and every holder of a tile has a copy of its value.
//
// In a Partial tensor each holder has only an addend. A team is `addends`
// consecutive holders, and the value is their reduction with `op`, divided by
// `divisor`. If a tile has several teams, they are copies of each other.
class Tiling {
 public:
  Shape shape;
  std::vector<Tile> tiles;  // Not empty, disjoint, and covering `shape`.
  std::vector<Holder> holders;
  std::vector<LocalTensor> locals;  // By rank, then by local index.
  int addends = 1;
  ReduceOp op = ReduceOp::kSum;
  int64_t divisor = 1;
  // Whether `locals` gives the right device index for every rank. With a mesh
  // it does not, since each rank states only its own.
  bool knows_device_indices = true;

  // Prepares the lookups by rank, once the members above are filled in. Sorts
  // `locals` by rank, keeping the order of each rank's own.
  void Index();

  absl::Span<const Holder> HoldersOf(const Tile& tile) const {
    return {holders.data() + tile.first_holder,
            static_cast<size_t>(tile.num_holders)};
  }

  // The tiles that a rank holds, in order. This and the next two functions are
  // binary searches.
  absl::Span<const Holding> HoldingsOf(GlobalRank rank) const;
  // The rank's position among the holders of a tile, or -1 if it is not one.
  int PositionOf(GlobalRank rank, int tile) const;
  absl::Span<const LocalTensor> LocalsOf(GlobalRank rank) const;

  // Lists every tile with its holders.
  std::string ToString() const;

 private:
  std::vector<Holding> holdings_;  // By rank, then by tile.
};

bool operator==(const Holder& a, const Holder& b);
bool operator==(const Tile& a, const Tile& b);
bool operator==(const LocalTensor& a, const LocalTensor& b);
bool operator==(const Tiling& a, const Tiling& b);
bool operator!=(const Tiling& a, const Tiling& b);
std::ostream& operator<<(std::ostream& out, const Tiling& tiling);

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_SPEC_TILING_H_
