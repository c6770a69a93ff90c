#include <algorithm>
#include <cstdint>
#include <optional>
#include <set>
#include <utility>
#include <variant>
#include <vector>

#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/mapping.h"
#include "shardkit/shard/spec/selection.h"

namespace shardkit {
namespace internal {
namespace {

// Follows the splits of one dimension of a weight with splits of its scales.
class ScaledDim {
 public:
  ScaledDim(int64_t extent, int64_t block)
      : block_(block), lengths_({extent}) {}

  // Guesses the scales' Shard by dividing the sizes, and checks each rank.
  std::optional<Shard> Follow(const Shard& weight, int64_t ranks) {
    Shard scales = weight;
    scales.unit = Divided(weight.unit);
    for (Section& section : scales.sections) {
      section = {BlocksIn(section.size),
                 Divided(section.unit == 1 ? weight.unit : section.unit),
                 section.subunit == 0 ? 0 : Divided(section.subunit)};
      scales.unit = 1;
    }
    if (Try(weight, scales, ranks)) return scales;
    scales.replicate_units = true;
    if (Try(weight, scales, ranks)) return scales;
    return std::nullopt;
  }

 private:
  int64_t BlocksIn(int64_t size) const {
    return size / block_ + (size % block_ != 0 ? 1 : 0);
  }
  int64_t Divided(int64_t unit) const {
    return std::max<int64_t>(unit / block_, 1);
  }

  // Whether `blocks` has just the scales of `rows`, and entry i of the rows
  // uses number i / block_ of them.
  bool Covers(Interval blocks, Interval rows) const {
    if (rows.size == 0) return blocks.size == 0;
    const int64_t first = rows.offset / block_;
    const int64_t count = BlocksIn(rows.offset + rows.size) - first;
    return blocks == Interval{first, count} &&
           (count == 1 || rows.offset % block_ == 0);
  }

  bool Try(const Shard& weight, const Shard& scales, int64_t ranks) {
    if (ragged_) return false;
    std::set<int64_t> lengths;
    bool ragged = false;
    const bool whole = weight.sections.empty();
    for (const int64_t length : lengths_) {
      for (int64_t rank = 0; rank < ranks; ++rank) {
        int64_t held = 0;
        for (size_t i = 0; i < (whole ? 1 : weight.sections.size()); ++i) {
          const Interval rows =
              SplitSection(whole ? Section(length) : weight.sections[i], weight,
                           ranks, rank);
          const Interval blocks = SplitSection(
              whole ? Section(BlocksIn(length)) : scales.sections[i], scales,
              ranks, rank);
          if (!Covers(blocks, rows)) return false;
          ragged |= held % block_ != 0 && rows.size > 0;
          held += rows.size;
        }
        lengths.insert(held);
      }
    }
    lengths_ = std::move(lengths);
    ragged_ = ragged;
    return true;
  }

  int64_t block_;
  std::set<int64_t>
      lengths_;          // Of the pieces that the splits so far have left.
  bool ragged_ = false;  // Whether one has a short block before its end.
};

absl::StatusOr<MeshShardingSpec> FollowWeight(const MeshShardingSpec& spec,
                                              const Shape& shape,
                                              absl::Span<const int64_t> block) {
  const auto refuse = [&](const auto&... cause) {
    return Invalid("BlockScaleSpec for blocks of ", DimsToString(block),
                   " in a weight of ", shape.ToString(), " under ",
                   spec.ToString(), ": ", cause...);
  };
  if (block.size() != shape.dims().size() ||
      std::any_of(block.begin(), block.end(),
                  [](int64_t size) { return size < 1; })) {
    return refuse("expected a positive size for each dimension");
  }
  SHARDKIT_ASSIGN_OR_RETURN(const MeshShardingSpec normal,
                            spec.Normalize(shape));
  std::vector<ScaledDim> dims;
  dims.reserve(block.size());
  for (int d = 0; d < shape.ndim(); ++d) dims.emplace_back(shape[d], block[d]);
  std::vector<MeshPlacement> placements = normal.placements();
  for (size_t m = 0; m < placements.size(); ++m) {
    if (std::holds_alternative<Partial>(placements[m]))
      return refuse("addends have no common scales");
    const std::optional<int> dim = SplitDim(placements[m]);
    if (!dim || block[*dim] == 1) continue;
    const Shard* const shard = std::get_if<Shard>(&placements[m]);
    const std::optional<Shard> scales =
        shard != nullptr ? dims[*dim].Follow(*shard, spec.mesh().shape()[m])
                         : std::nullopt;
    if (!scales) {
      return refuse("the scales cannot follow ", ToString(placements[m]),
                    "; split dimension ", *dim, " in units of ", block[*dim]);
    }
    placements[m] = *scales;
  }
  return MeshShardingSpec::Create(spec.mesh(), std::move(placements));
}

}  // namespace
}  // namespace internal

absl::StatusOr<MeshShardingSpec> BlockScaleSpec(
    const MeshShardingSpec& weight_spec, const Shape& weight_shape,
    absl::Span<const int64_t> block) {
  return internal::CatchExceptions(
      [&] { return internal::FollowWeight(weight_spec, weight_shape, block); });
}

}  // namespace shardkit
