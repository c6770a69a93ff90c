#include "shardkit/shard/spec/tiling.h"

#include <algorithm>
#include <cstddef>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"

namespace shardkit::internal {
namespace {

template <typename T>
void StableSortByRank(std::vector<T>& items) {
  const auto by_rank = [](const T& a, const T& b) { return a.rank < b.rank; };
  if (std::is_sorted(items.begin(), items.end(), by_rank)) return;
  // The items are large, so this sorts their keys and then moves each once.
  std::vector<std::pair<int, size_t>> keys(items.size());
  for (size_t i = 0; i < items.size(); ++i)
    keys[i] = {items[i].rank.value(), i};
  std::sort(keys.begin(), keys.end());
  std::vector<T> sorted;
  sorted.reserve(items.size());
  for (const auto& key : keys) sorted.push_back(std::move(items[key.second]));
  items = std::move(sorted);
}

template <typename T>
absl::Span<const T> OfRank(const std::vector<T>& sorted, GlobalRank rank) {
  const T* const last = sorted.data() + sorted.size();
  const T* const begin = std::partition_point(
      sorted.data(), last, [rank](const T& item) { return item.rank < rank; });
  const T* const end = std::partition_point(
      begin, last, [rank](const T& item) { return item.rank == rank; });
  return absl::MakeConstSpan(begin, end);
}

}  // namespace

void Tiling::Index() {
  holdings_.clear();
  holdings_.reserve(holders.size());
  for (size_t tile = 0; tile < tiles.size(); ++tile) {
    int position = 0;
    for (const Holder& holder : HoldersOf(tiles[tile])) {
      holdings_.push_back({holder.rank, static_cast<int>(tile), position++});
    }
  }
  StableSortByRank(holdings_);
  StableSortByRank(locals);
}

absl::Span<const Holding> Tiling::HoldingsOf(GlobalRank rank) const {
  return OfRank(holdings_, rank);
}

int Tiling::PositionOf(GlobalRank rank, int tile) const {
  const auto found = std::partition_point(
      holdings_.begin(), holdings_.end(), [&](const Holding& holding) {
        return holding.rank == rank ? holding.tile < tile : holding.rank < rank;
      });
  const bool holds =
      found != holdings_.end() && found->rank == rank && found->tile == tile;
  return holds ? found->position : -1;
}

absl::Span<const LocalTensor> Tiling::LocalsOf(GlobalRank rank) const {
  return OfRank(locals, rank);
}

std::string Tiling::ToString() const {
  std::string text = absl::StrCat("Layout(", shape.ToString());
  if (addends > 1) {
    absl::StrAppend(&text, ", ", ReduceOpName(op), " of ", addends);
    if (op != ReduceOp::kAvg && divisor != 1) {
      absl::StrAppend(&text, " over ", divisor);
    }
  }
  for (const Tile& tile : tiles) {
    absl::StrAppend(&text, "; ", DimsToString(tile.box.sizes), " at ",
                    DimsToString(tile.box.offsets),
                    tile.num_holders == 1 ? " on rank " : " on ranks ");
    int position = 0;
    for (const Holder& holder : HoldersOf(tile)) {
      if (position > 0) text += position % addends == 0 ? ", " : "+";
      absl::StrAppend(&text, holder.rank.value());
      ++position;
    }
  }
  return text + ")";
}

bool operator==(const Holder& a, const Holder& b) {
  return a.rank == b.rank && a.local == b.local &&
         a.local_offsets == b.local_offsets;
}

bool operator==(const Tile& a, const Tile& b) {
  return a.box == b.box && a.first_holder == b.first_holder &&
         a.num_holders == b.num_holders;
}

bool operator==(const LocalTensor& a, const LocalTensor& b) {
  return a.rank == b.rank && a.shape == b.shape && a.device == b.device;
}

bool operator==(const Tiling& a, const Tiling& b) {
  return a.shape == b.shape && a.addends == b.addends && a.op == b.op &&
         a.divisor == b.divisor && a.tiles == b.tiles &&
         a.holders == b.holders && a.locals == b.locals;
}

bool operator!=(const Tiling& a, const Tiling& b) { return !(a == b); }

std::ostream& operator<<(std::ostream& out, const Tiling& tiling) {
  return out << tiling.ToString();
}

}  // namespace shardkit::internal
