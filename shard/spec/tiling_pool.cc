#include "shardkit/shard/spec/tiling_pool.h"

#include <pthread.h>

#include <cstddef>
#include <iterator>
#include <map>
#include <memory>
#include <mutex>
#include <new>
#include <utility>

#include "absl/hash/hash.h"

namespace shardkit::internal {
namespace {

// Hashes the parts of a tiling that grow with the number of ranks.
struct TilingContents {
  const Tiling& tiling;

  template <typename H>
  friend H AbslHashValue(H state, const TilingContents& contents) {
    for (const Tile& tile : contents.tiling.tiles) {
      state = H::combine(std::move(state), tile.box);
    }
    for (const Holder& holder : contents.tiling.holders) {
      state = H::combine(std::move(state), holder.rank);
    }
    for (const LocalTensor& local : contents.tiling.locals) {
      state = H::combine(std::move(state), local.rank, local.shape);
    }
    return state;
  }
};

class TilingPool {
 public:
  std::shared_ptr<const Tiling> Share(size_t hash, Tiling tiling) {
    const auto [begin, end] = by_hash_.equal_range(hash);
    for (auto entry = begin; entry != end;) {
      std::shared_ptr<const Tiling> other = entry->second.lock();
      if (other != nullptr && *other == tiling &&
          other->knows_device_indices == tiling.knows_device_indices) {
        return other;
      }
      entry = other == nullptr ? by_hash_.erase(entry) : std::next(entry);
    }
    if (by_hash_.size() > 2 * size_after_pruning_) Prune();
    auto shared = std::make_shared<const Tiling>(std::move(tiling));
    by_hash_.emplace(hash, shared);
    return shared;
  }

 private:
  // Forgets the tilings that have been freed.
  void Prune() {
    for (auto entry = by_hash_.begin(); entry != by_hash_.end();) {
      entry =
          entry->second.expired() ? by_hash_.erase(entry) : std::next(entry);
    }
    size_after_pruning_ = by_hash_.size();
  }

  std::multimap<size_t, std::weak_ptr<const Tiling>> by_hash_;
  size_t size_after_pruning_ = 0;
};

std::mutex pool_mutex;

// Never destroyed, since other threads may still make layouts at exit.
TilingPool* MakeTilingPool() {
  auto pool = std::make_unique<TilingPool>();
  // A forked child must not inherit the lock from a thread that it lacks.
  const auto unlock = [] { pool_mutex.unlock(); };
  if (pthread_atfork([] { pool_mutex.lock(); }, unlock, unlock) != 0) {
    throw std::bad_alloc();
  }
  return pool.release();
}

}  // namespace

std::shared_ptr<const Tiling> ShareTiling(Tiling tiling) {
  constexpr size_t kWorthSharing = 32;
  if (tiling.holders.size() < kWorthSharing &&
      tiling.locals.size() < kWorthSharing) {
    return std::make_shared<const Tiling>(std::move(tiling));
  }
  static TilingPool* const pool = MakeTilingPool();
  const size_t hash = absl::Hash<TilingContents>()({tiling});
  const std::lock_guard lock(pool_mutex);
  return pool->Share(hash, std::move(tiling));
}

}  // namespace shardkit::internal
