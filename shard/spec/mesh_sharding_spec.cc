#include "shardkit/shard/spec/mesh_sharding_spec.h"

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <ostream>
#include <set>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/types/span.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/spec/mesh_tiling.h"
#include "shardkit/shard/spec/selection.h"
#include "shardkit/shard/spec/tiling.h"

namespace shardkit {
namespace {

using internal::Selection;
using internal::SplitDim;

std::string List(absl::Span<const MeshPlacement> placements) {
  const auto format = [](std::string* out, const MeshPlacement& placement) {
    out->append(ToString(placement));
  };
  return absl::StrCat("[", absl::StrJoin(placements, ", ", format), "]");
}

template <typename... Parts>
absl::Status InvalidPlacement(const MeshPlacement& placement,
                              const Parts&... parts) {
  return internal::Invalid(ToString(placement), ": ", parts...);
}

absl::Status CheckShard(const Shard& shard, const Mesh& mesh) {
  if (shard.unit < 1)
    return InvalidPlacement(shard, "the unit must be at least 1");
  const auto sections = static_cast<int64_t>(shard.sections.size());
  if (sections > MeshShardingSpec::kMaxPieces / mesh.size()) {
    return internal::Invalid(sections, " sections on ", mesh.size(),
                             " ranks exceed the limit of ",
                             MeshShardingSpec::kMaxPieces, " pieces");
  }
  int64_t room = std::numeric_limits<int64_t>::max();
  for (const Section& section : shard.sections) {
    if (section.size < 0)
      return InvalidPlacement(shard, "a section's size is negative");
    if (section.unit < 1) {
      return InvalidPlacement(shard, "a section's unit must be at least 1");
    }
    if (section.subunit < 0) {
      return InvalidPlacement(shard, "a section's subunit is negative");
    }
    room -= section.size;
    if (room < 0)
      return InvalidPlacement(shard, "the sections overflow 64 bits");
  }
  return absl::OkStatus();
}

// Refuses Partial placements whose result would depend on the order in which
// they are reduced. Of two different operations, only sum and avg commute.
absl::Status CheckPartials(absl::Span<const MeshPlacement> placements) {
  std::set<ReduceOp> ops;
  for (const MeshPlacement& placement : placements) {
    if (const auto* partial = std::get_if<Partial>(&placement)) {
      ops.insert(partial->op == ReduceOp::kAvg ? ReduceOp::kSum : partial->op);
    }
  }
  if (ops.size() > 1) {
    return internal::Invalid(List(placements),
                             " mixes Partial operations; only sum and avg can "
                             "be used together");
  }
  return absl::OkStatus();
}

// Checks that the sections of placement `m` add up to the length that they
// split. Earlier placements may have split the same dimension, so this checks
// every length that those leave to some rank.
absl::Status CheckSections(const MeshShardingSpec& spec, int m,
                           const Shard& shard, const Shape& shape) {
  std::set<int64_t> lengths = {shape[shard.dim]};
  for (int earlier = 0; earlier < m; ++earlier) {
    const MeshPlacement& placement = spec.placements()[earlier];
    if (SplitDim(placement) != shard.dim) continue;
    const int64_t ranks = spec.mesh().shape()[earlier];
    std::set<int64_t> next;
    for (const int64_t length : lengths) {
      for (int64_t i = 0; i < ranks; ++i) {
        next.insert(Selection(placement, length, ranks, i).size());
      }
    }
    lengths = std::move(next);
  }
  int64_t total = 0;
  for (const Section& section : shard.sections) total += section.size;
  for (const int64_t length : lengths) {
    if (length == total) continue;
    return InvalidPlacement(
        shard, "the sections add up to ", total, ", but ",
        length == shape[shard.dim] ? "there are "
                                   : "the earlier placements leave a rank ",
        length, " entries in that dimension of shape ", shape.ToString());
  }
  return absl::OkStatus();
}

// What each placement that splits tensor dimension `dim` leaves to the rank at
// `coordinate`, in order. Each selects from the result of the one before.
std::vector<Selection> SelectionsOf(const MeshShardingSpec& normal,
                                    const Shape& shape, int dim,
                                    const Dims& coordinate) {
  std::vector<Selection> selections;
  int64_t length = shape[dim];
  for (size_t m = 0; m < coordinate.size(); ++m) {
    if (SplitDim(normal.placements()[m]) != dim) continue;
    selections.emplace_back(normal.placements()[m], length,
                            normal.mesh().shape()[m], coordinate[m]);
    length = selections.back().size();
  }
  return selections;
}

}  // namespace

absl::StatusOr<MeshShardingSpec> MeshShardingSpec::Create(
    Mesh mesh, std::vector<MeshPlacement> placements) {
  return internal::CatchExceptions([&]() -> absl::StatusOr<MeshShardingSpec> {
    if (placements.size() != mesh.shape().size()) {
      return internal::Invalid(
          "the placements ", List(placements), " do not fit a mesh of shape ",
          DimsToString(mesh.shape()), "; expected one per mesh dimension");
    }
    for (const MeshPlacement& placement : placements) {
      if (const auto* shard = std::get_if<Shard>(&placement)) {
        SHARDKIT_RETURN_IF_ERROR(CheckShard(*shard, mesh));
      }
      const auto* strided = std::get_if<StridedShard>(&placement);
      if (strided != nullptr && strided->split_factor < 1) {
        return InvalidPlacement(placement,
                                "the split factor must be at least 1");
      }
    }
    SHARDKIT_RETURN_IF_ERROR(CheckPartials(placements));
    return MeshShardingSpec(std::move(mesh), std::move(placements));
  });
}

absl::StatusOr<MeshShardingSpec> MeshShardingSpec::Normalize(
    const Shape& shape) const {
  return internal::CatchExceptions([&]() -> absl::StatusOr<MeshShardingSpec> {
    MeshShardingSpec normal = *this;
    for (int m = 0; m < mesh_.ndim(); ++m) {
      MeshPlacement& placement = normal.placements_[m];
      const std::optional<int> given = SplitDim(placement);
      if (!given) continue;
      const absl::StatusOr<int> dim = shape.NormalizeDim(*given);
      if (!dim.ok()) {
        return InvalidPlacement(placement, "a tensor of shape ",
                                shape.ToString(), " has no dimension ", *given);
      }
      if (auto* strided = std::get_if<StridedShard>(&placement)) {
        strided->dim = *dim;
      } else if (auto* shard = std::get_if<Shard>(&placement)) {
        shard->dim = *dim;
        if (shard->sections.empty()) continue;
        SHARDKIT_RETURN_IF_ERROR(CheckSections(normal, m, *shard, shape));
      }
    }
    return normal;
  });
}

absl::StatusOr<Shape> MeshShardingSpec::LocalShape(const Shape& shape,
                                                   GlobalRank rank) const {
  return internal::CatchExceptions([&]() -> absl::StatusOr<Shape> {
    SHARDKIT_ASSIGN_OR_RETURN(const MeshShardingSpec normal, Normalize(shape));
    const std::optional<Dims> coordinate = mesh_.CoordinateOf(rank);
    if (!coordinate) return Shape::Create({int64_t{0}});
    Dims sizes;
    for (int dim = 0; dim < shape.ndim(); ++dim) {
      const std::vector<Selection> selections =
          SelectionsOf(normal, shape, dim, *coordinate);
      sizes.push_back(selections.empty() ? shape[dim]
                                         : selections.back().size());
    }
    return Shape::Create(sizes);
  });
}

absl::StatusOr<Dims> MeshShardingSpec::LocalOffsets(const Shape& shape,
                                                    GlobalRank rank) const {
  return internal::CatchExceptions([&]() -> absl::StatusOr<Dims> {
    SHARDKIT_ASSIGN_OR_RETURN(const MeshShardingSpec normal, Normalize(shape));
    const std::optional<Dims> coordinate = mesh_.CoordinateOf(rank);
    if (!coordinate) {
      const Dims none;  // GCC 12 warns falsely if an empty one is moved.
      return none;      // NOLINT(performance-no-automatic-move)
    }
    Dims offsets(shape.ndim(), 0);
    for (int dim = 0; dim < shape.ndim(); ++dim) {
      const std::vector<Selection> selections =
          SelectionsOf(normal, shape, dim, *coordinate);
      if (!selections.empty() && selections.back().size() == 0) {
        offsets[dim] = shape[dim];
        continue;
      }
      for (auto it = selections.rbegin(); it != selections.rend(); ++it) {
        offsets[dim] = it->PositionOf(offsets[dim]);
      }
    }
    return offsets;
  });
}

absl::StatusOr<Layout> MeshShardingSpec::BuildLayout(const Shape& shape) const {
  return internal::CatchExceptions([&]() -> absl::StatusOr<Layout> {
    SHARDKIT_ASSIGN_OR_RETURN(const MeshShardingSpec normal, Normalize(shape));
    absl::StatusOr<internal::Tiling> tiling =
        internal::TileMesh(mesh_, normal.placements_, shape, kMaxPieces);
    if (!tiling.ok()) {
      return internal::Annotate(tiling.status(), List(placements_),
                                " of shape ", shape.ToString());
    }
    return Layout(*std::move(tiling));
  });
}

std::string MeshShardingSpec::ToString() const {
  return absl::StrCat(List(placements_), " on ", mesh_.ToString());
}

std::ostream& operator<<(std::ostream& out, const MeshShardingSpec& spec) {
  return out << spec.ToString();
}

}  // namespace shardkit
