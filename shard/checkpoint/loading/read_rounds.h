#ifndef SHARDKIT_SHARD_CHECKPOINT_LOADING_READ_ROUNDS_H_
#define SHARDKIT_SHARD_CHECKPOINT_LOADING_READ_ROUNDS_H_

// Ranks that take columns of a tensor stored by rows, or copies of one tensor,
// would each read all of it. Instead the ranks of a host can each read a share,
// in rounds of about a MiB, and pass on what the others need. This file has the
// geometry, and shared_reading.h moves the data.

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "shardkit/base/rank.h"
#include "shardkit/shard/checkpoint/catalog/catalog.h"
#include "shardkit/shard/plan/mapped_move.h"
#include "shardkit/tensor/box.h"

namespace shardkit::internal {

// What the ranks of one host need of a stored tensor.
class Demand {
 public:
  Demand(const StoredTensor& tensor, int64_t block_bytes, size_t ranks)
      : tensor_(&tensor), block_bytes_(block_bytes), costs_(ranks) {}

  // Whether a tensor is large enough, and of the kind, for a Demand.
  static bool MayBeShared(const StoredTensor& tensor);

  // The host's rank number `rank` needs this box, which is not empty.
  void Add(size_t rank, const Box& box);

  // Whether reading it once is faster than each rank reading its own boxes.
  bool IsWorthSharing() const;

  const StoredTensor& tensor() const { return *tensor_; }
  const Box& bounds() const { return bounds_; }

 private:
  // About how many bytes reading a box takes from the files.
  double CostOf(const Box& box) const;

  const StoredTensor* tensor_;
  int64_t block_bytes_;
  std::vector<double> costs_;  // For each rank on its own.
  Box bounds_;
};

// Deals out the shared tensors, equally on every rank of the host. Each rank
// gets consecutive slabs of each stored shard, so no block is read twice except
// where two ranks' shares meet.
class ReadRounds {
 public:
  // The slabs to be read in one round, by the number of their tensor.
  using Round = std::map<int, std::vector<Window>>;

  // Borrows both lists. In a round, a rank's slabs take at most `round_bytes`,
  // a multiple of 64, even if each is rounded up to such a multiple.
  ReadRounds(const std::map<int, Demand>& shared,
             const std::vector<GlobalRank>& ranks, int64_t round_bytes);

  bool done() const { return tensor_ == shared_.end(); }
  Round Next();

 private:
  struct Share {
    Box slab;  // The next one.
    int64_t slabs_left = 0;
  };

  // Goes on to the next shard of which anything is needed, and deals it out.
  void DealNextShard();
  void Deal(DType dtype);

  const std::map<int, Demand>& shared_;
  const std::vector<GlobalRank>& ranks_;
  const int64_t round_bytes_;
  std::map<int, Demand>::const_iterator tensor_;
  size_t next_shard_ = 0;
  Box region_;  // What is needed of the current shard.
  Dims slab_sizes_;
  std::vector<Share> shares_;  // One for each rank.
  size_t first_rank_ = 0;      // Rotates, so that small shards spread evenly.
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_LOADING_READ_ROUNDS_H_
