#include "shardkit/shard/spec/selection.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "shardkit/shard/spec/unit_chunks.h"

namespace shardkit::internal {

std::optional<int> SplitDim(const MeshPlacement& placement) {
  if (const auto* shard = std::get_if<Shard>(&placement)) return shard->dim;
  if (const auto* strided = std::get_if<StridedShard>(&placement)) {
    return strided->dim;
  }
  return std::nullopt;
}

Interval SplitSection(const Section& section, const Shard& shard, int64_t ranks,
                      int64_t index) {
  const UnitChunks chunks(section.size,
                          section.unit == 1 ? shard.unit : section.unit, ranks);
  const int64_t units = chunks.units();
  const bool shares_units = units > 0 && units < ranks &&
                            (shard.replicate_units || section.subunit > 0);
  if (!shares_units) {
    return shard.balanced ? chunks.BalancedPiece(index) : chunks.Piece(index);
  }
  const int64_t number = index * units / ranks;
  const Interval unit = chunks.Units(number, 1);
  if (section.subunit == 0) return unit;

  // The ranks from `first` up to `end` divide this unit.
  const int64_t first = (number * ranks + units - 1) / units;
  const int64_t end = ((number + 1) * ranks + units - 1) / units;
  const Interval part = UnitChunks(unit.size, section.subunit, end - first)
                            .BalancedPiece(index - first);
  return {unit.offset + part.offset, part.size};
}

Row::Row(std::vector<Interval> intervals) : intervals(std::move(intervals)) {
  int64_t end = 0;
  for (const Interval& interval : this->intervals) {
    end += interval.size;
    ends.push_back(end);
  }
}

Selection::Selection(const MeshPlacement& placement, int64_t length,
                     int64_t ranks, int64_t index) {
  if (length == 0) return;
  if (const auto* shard = std::get_if<Shard>(&placement)) {
    int64_t offset = 0;
    const auto add_section = [&](const Section& section) {
      const Interval piece = SplitSection(section, *shard, ranks, index);
      Add({offset + piece.offset, piece.size, 0, 1});
      offset += section.size;
    };
    if (shard->sections.empty()) add_section(length);
    for (const Section& section : shard->sections) add_section(section);
  } else if (const auto* strided = std::get_if<StridedShard>(&placement)) {
    // All parts are equally long but for a short last one.
    const int64_t part = ChunkInterval(length, strided->split_factor, 0).size;
    const Interval piece = ChunkInterval(part, ranks, index);
    Add({piece.offset, piece.size, part, length / part});
    const int64_t rest = length % part;
    const Interval last = ChunkInterval(rest, ranks, index);
    Add({length - rest + last.offset, last.size, 0, 1});
  } else {
    Add({0, length, 0, 1});
  }
}

void Selection::Add(Run run) {
  if (run.size == 0) return;
  size_ += run.size * run.count;
  // Merges intervals that touch, so that the time that Apply takes depends on
  // the size of its result.
  if (run.size == run.stride) run = {run.offset, run.size * run.count, 0, 1};
  runs_.push_back(run);
}

int64_t Selection::PositionOf(int64_t kept) const {
  const Run* run = runs_.data();
  for (; kept >= run->size * run->count; ++run) kept -= run->size * run->count;
  return run->offset + kept / run->size * run->stride + kept % run->size;
}

std::optional<std::vector<Interval>> Selection::Apply(const Row& row,
                                                      size_t limit) const {
  std::vector<Interval> kept;
  for (const Run& run : runs_) {
    for (int64_t i = 0; i < run.count; ++i) {
      int64_t position = run.offset + i * run.stride;
      const int64_t end = position + run.size;
      size_t at = std::upper_bound(row.ends.begin(), row.ends.end(), position) -
                  row.ends.begin();
      for (; position < end; ++at) {
        const Interval& source = row.intervals[at];
        const int64_t offset =
            source.offset + source.size - (row.ends[at] - position);
        const int64_t size = std::min(end, row.ends[at]) - position;
        if (!kept.empty() && kept.back().offset + kept.back().size == offset) {
          kept.back().size += size;
        } else if (kept.size() < limit) {
          kept.push_back({offset, size});
        } else {
          return std::nullopt;
        }
        position += size;
      }
    }
  }
  return kept;
}

}  // namespace shardkit::internal
