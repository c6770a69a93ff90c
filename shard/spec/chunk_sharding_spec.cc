#include "shardkit/shard/spec/chunk_sharding_spec.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <ostream>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/spec/join_strings.h"
#include "shardkit/shard/spec/unit_chunks.h"
#include "shardkit/tensor/box.h"

namespace shardkit {
namespace {

using internal::Interval;

template <typename... Parts>
absl::Status InvalidChunkSpec(const Parts&... parts) {
  return internal::Invalid("ChunkShardingSpec: ", parts...);
}

}  // namespace

absl::StatusOr<ChunkShardingSpec> ChunkShardingSpec::Create(
    int dim, std::vector<Placement> placements) {
  return internal::CatchExceptions([&]() -> absl::StatusOr<ChunkShardingSpec> {
    if (placements.empty()) {
      return InvalidChunkSpec("there are no placements; expected at least one");
    }
    for (const Placement& placement : placements) {
      SHARDKIT_RETURN_IF_ERROR(internal::CheckPlacement(placement));
    }
    ChunkShardingSpec spec;
    spec.dim_ = dim;
    spec.placements_ = std::move(placements);
    return spec;
  });
}

absl::StatusOr<ChunkShardingSpec> ChunkShardingSpec::Create(
    std::string dim_name, std::vector<Placement> placements) {
  return internal::CatchExceptions([&]() -> absl::StatusOr<ChunkShardingSpec> {
    if (dim_name.empty())
      return InvalidChunkSpec("the dimension's name is empty");
    SHARDKIT_ASSIGN_OR_RETURN(ChunkShardingSpec spec,
                              Create(0, std::move(placements)));
    spec.dim_name_ = std::move(dim_name);
    return spec;
  });
}

absl::StatusOr<ChunkShardingSpec> ChunkShardingSpec::Parse(
    int dim, absl::Span<const std::string> placements) {
  return internal::CatchExceptions([&]() -> absl::StatusOr<ChunkShardingSpec> {
    std::vector<Placement> parsed;
    parsed.reserve(placements.size());
    for (const std::string& text : placements) {
      SHARDKIT_ASSIGN_OR_RETURN(Placement placement, Placement::Parse(text));
      parsed.push_back(std::move(placement));
    }
    return Create(dim, std::move(parsed));
  });
}

absl::StatusOr<ChunkShardingSpec> ChunkShardingSpec::OverRanks(
    int dim, absl::Span<const GlobalRank> ranks) {
  return internal::CatchExceptions([&]() -> absl::StatusOr<ChunkShardingSpec> {
    return Create(dim, std::vector<Placement>(ranks.begin(), ranks.end()));
  });
}

absl::StatusOr<ChunkShardingSpec> ChunkShardingSpec::WithUnit(
    int64_t unit) const {
  return internal::CatchExceptions([&]() -> absl::StatusOr<ChunkShardingSpec> {
    if (unit < 1)
      return InvalidChunkSpec("the unit is ", unit, "; expected at least 1");
    ChunkShardingSpec spec = *this;
    spec.unit_ = unit;
    return spec;
  });
}

absl::StatusOr<ChunkShardingSpec> ChunkShardingSpec::Resolve(
    absl::Span<const std::string> dim_names) const {
  return internal::CatchExceptions([&]() -> absl::StatusOr<ChunkShardingSpec> {
    std::set<absl::string_view> seen;
    for (const std::string& name : dim_names) {
      if (!name.empty() && !seen.insert(name).second) {
        return InvalidChunkSpec("the name \"", name, "\" is repeated in [",
                                absl::StrJoin(dim_names, ", "), "]");
      }
    }
    ChunkShardingSpec spec = *this;
    if (dim_name_.empty()) return spec;
    const auto* found =
        std::find(dim_names.begin(), dim_names.end(), dim_name_);
    if (found == dim_names.end()) {
      return InvalidChunkSpec("no dimension is named \"", dim_name_,
                              "\"; the names are [",
                              absl::StrJoin(dim_names, ", "), "]");
    }
    spec.dim_ = static_cast<int>(found - dim_names.begin());
    spec.dim_name_.clear();
    return spec;
  });
}

absl::StatusOr<ShardedTensorMetadata> ChunkShardingSpec::BuildMetadata(
    const Shape& shape, TensorProperties properties) const {
  return internal::CatchExceptions(
      [&]() -> absl::StatusOr<ShardedTensorMetadata> {
        if (!dim_name_.empty()) {
          return InvalidChunkSpec(
              "dimension \"", dim_name_,
              "\" is a name; pass the names of the tensor's dimensions to "
              "Resolve(), or as dim_names to BuildMetadata(spec, ...)");
        }
        const absl::StatusOr<int> dim = shape.NormalizeDim(dim_);
        if (!dim.ok()) {
          return InvalidChunkSpec("cannot split dimension ", dim_,
                                  " of a tensor of shape ", shape.ToString(),
                                  ", which has no such dimension");
        }

        const internal::UnitChunks chunks(
            shape[*dim], unit_, static_cast<int64_t>(placements_.size()));
        ShardedTensorMetadata metadata{shape, properties, {}};
        metadata.shards.reserve(placements_.size());
        const ShardMetadata whole(Box::Whole(shape), placements_.front());
        int64_t index = 0;
        for (const Placement& placement : placements_) {
          const Interval piece = chunks.Piece(index);
          ShardMetadata& shard = metadata.shards.emplace_back(whole);
          shard.placement_ = placement;
          // Without a unit we match PyTorch, whose empty pieces start at
          // multiples of the chunk size even when that is past the end of the
          // tensor.
          shard.box_.offsets[*dim] =
              unit_ == 1 ? index * chunks.units_per_piece() : piece.offset;
          shard.box_.sizes[*dim] = piece.size;
          ++index;
        }
        return metadata;
      });
}

std::string ChunkShardingSpec::ToString() const {
  return absl::StrCat("ChunkShardingSpec(dim=",
                      dim_name_.empty() ? absl::StrCat(dim_)
                                        : absl::StrCat("\"", dim_name_, "\""),
                      unit_ == 1 ? "" : absl::StrCat(", unit=", unit_),
                      ", placements=[", internal::JoinStrings(placements_),
                      "])");
}

std::ostream& operator<<(std::ostream& out, const ChunkShardingSpec& spec) {
  return out << spec.ToString();
}

}  // namespace shardkit
