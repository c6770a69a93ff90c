#include "shardkit/shard/checkpoint/loading/read_rounds.h"

#include <algorithm>
#include <utility>

#include "shardkit/shard/checkpoint/read/slabs.h"

namespace shardkit::internal {
namespace {

// Less than this is read faster than it is planned and passed on.
constexpr int64_t kMinSharedBytes = 64 << 10;

// One more system call costs about as much as reading this many bytes more.
constexpr int64_t kBytesPerCall = 4096;

// Sharing has its own copies, so it must save at least this factor of reading.
constexpr double kMinSaving = 1.5;

int64_t DivideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

}  // namespace

bool Demand::MayBeShared(const StoredTensor& tensor) {
  return tensor.bytes >= kMinSharedBytes && BitWidth(tensor.dtype) % 8 == 0 &&
         std::all_of(
             tensor.shards.begin(), tensor.shards.end(),
             [](const StoredShard& shard) { return shard.strides.empty(); });
}

double Demand::CostOf(const Box& box) const {
  const int64_t width = BitWidth(tensor_->dtype) / 8;
  const auto per_run =
      static_cast<double>(std::max(block_bytes_, kBytesPerCall));
  double cost = 0;
  tensor_->index->ForEachOverlap(box, [&](int shard) {
    const Box& stored = tensor_->shards[shard].box;
    const Box part = Intersect(box, stored);
    // In bytes: a contiguous run of the part, and from its start to its end.
    int64_t run = width, span = width, stride = width;
    for (int dim = part.ndim() - 1; dim >= 0; stride *= stored.sizes[dim--]) {
      if (run == stride) run *= part.sizes[dim];
      span += (part.sizes[dim] - 1) * stride;
    }
    const int64_t runs = part.num_elements() * width / run;
    cost += std::min(
        static_cast<double>(span),
        static_cast<double>(runs) * (static_cast<double>(run) + per_run));
  });
  return cost;
}

void Demand::Add(size_t rank, const Box& box) {
  costs_[rank] += CostOf(box);
  bounds_ = bounds_.ndim() == 0 ? box : BoundsOf({bounds_, box});
}

bool Demand::IsWorthSharing() const {
  const double together = CostOf(bounds_);
  double alone = 0;
  // One rank reads no block twice, however many of its boxes touch it.
  for (const double cost : costs_) alone += std::min(cost, together);
  return together >= kMinSharedBytes && alone > kMinSaving * together;
}

ReadRounds::ReadRounds(const std::map<int, Demand>& shared,
                       const std::vector<GlobalRank>& ranks,
                       int64_t round_bytes)
    : shared_(shared),
      ranks_(ranks),
      round_bytes_(round_bytes),
      tensor_(shared.begin()),
      shares_(ranks.size()) {
  DealNextShard();
}

void ReadRounds::DealNextShard() {
  for (; !done(); ++tensor_, next_shard_ = 0) {
    const StoredTensor& stored = tensor_->second.tensor();
    while (next_shard_ < stored.shards.size()) {
      region_ =
          Intersect(tensor_->second.bounds(), stored.shards[next_shard_++].box);
      if (!region_.empty()) return Deal(stored.dtype);
    }
  }
}

void ReadRounds::Deal(DType dtype) {
  const auto ranks = static_cast<int64_t>(ranks_.size());
  const int64_t bytes = RoomFor(region_, dtype);
  // The ranks wait for each other after each round, so they get equally many
  // slabs of nearly equal size.
  const int64_t each = DivideUp(bytes, ranks * round_bytes_);
  const int64_t wanted =
      std::max(DivideUp(bytes, ranks * each), 4 * kMinSharedBytes);
  slab_sizes_ = SlabSizes(region_, dtype, std::min(wanted, round_bytes_));
  int64_t slabs = 1;
  for (int dim = 0; dim < region_.ndim(); ++dim) {
    const int64_t extent = region_.sizes[dim];
    int64_t& size = slab_sizes_[dim];
    // SlabSizes rounds down, which may leave a few rows for one more round.
    if (size > 1 && extent % size != 0) {
      const int64_t fitting =
          std::exchange(size, DivideUp(extent, extent / size));
      if (RoomFor({region_.offsets, slab_sizes_}, dtype) > round_bytes_)
        size = fitting;
    }
    slabs *= DivideUp(extent, size);
  }

  Box slab = {region_.offsets, slab_sizes_};
  for (int64_t i = 0; i < ranks; ++i) {
    const int64_t count = slabs / ranks + (i < slabs % ranks ? 1 : 0);
    shares_[(first_rank_ + i) % ranks] = {slab, count};
    for (int64_t k = 0; k < count; ++k) NextSlab(region_, slab_sizes_, slab);
  }
  first_rank_ = (first_rank_ + slabs) % ranks;
}

ReadRounds::Round ReadRounds::Next() {
  Round round;
  std::vector<int64_t> used(ranks_.size());
  while (!done()) {
    const DType dtype = tensor_->second.tensor().dtype;
    for (size_t i = 0; i < shares_.size(); ++i) {
      if (shares_[i].slabs_left == 0) continue;
      used[i] += RoomFor(shares_[i].slab, dtype);
      if (used[i] > round_bytes_) return round;
    }
    bool more = false;
    for (size_t i = 0; i < shares_.size(); ++i) {
      Share& share = shares_[i];
      if (share.slabs_left == 0) continue;
      round[tensor_->first].push_back({share.slab, ranks_[i]});
      NextSlab(region_, slab_sizes_, share.slab);
      more = --share.slabs_left > 0 || more;
    }
    if (!more) DealNextShard();
  }
  return round;
}

}  // namespace shardkit::internal
