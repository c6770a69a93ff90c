#include "shardkit/shard/spec/mesh_tiling.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/spec/selection.h"
#include "shardkit/tensor/box.h"

// Each tensor dimension is first cut into segments on its own. A tile is then
// one segment of every dimension.
//
// To find a tile's holders without visiting every rank, note that a rank's
// position in Mesh::ranks() is the sum of coordinate * stride over the mesh's
// dimensions. A "term" is the part of that sum from some of them: those that
// split one tensor dimension, those that replicate, or those that are Partial.
// Adding one term of each kind gives the position of a holder.

namespace shardkit::internal {
namespace {

// The entries of one tensor dimension that a rank holds. Ranks have the same
// share if they have the same coordinates in the mesh dimensions that split it.
struct Share {
  int64_t term = 0;
  int64_t size = 0;
  std::vector<Interval> intervals;
};

// A range of one tensor dimension that is never divided between shares.
// Axis::owners[first_owner, end_owner) are the shares that include it.
struct Segment {
  Interval interval;
  size_t first_owner;
  size_t end_owner;
};

// A share that includes a segment, and where the segment starts within it.
struct Owner {
  int64_t term;
  int64_t local_offset;
};

// One tensor dimension, cut into segments.
struct Axis {
  std::vector<Segment> segments;
  std::vector<Owner> owners;
};

// A team that holds a tile: its first rank's position, and where the tile lies.
struct Team {
  int64_t position;
  Dims local_offsets;
};

class MeshTiler {
 public:
  MeshTiler(const Mesh& mesh, absl::Span<const MeshPlacement> placements,
            const Shape& shape, int64_t max_holders)
      : mesh_(mesh),
        placements_(placements),
        shape_(shape),
        max_holders_(max_holders),
        strides_(mesh.ndim(), 1) {
    for (int m = mesh.ndim() - 1; m > 0; --m) {
      strides_[m - 1] = strides_[m] * mesh.shape()[m];
    }
  }

  absl::StatusOr<Tiling> Run() && {
    tiling_.shape = shape_;
    tiling_.knows_device_indices = false;
    FindReplicasAndAddends();
    std::vector<std::vector<Share>> shares(shape_.ndim());
    for (int dim = 0; dim < shape_.ndim(); ++dim) {
      SHARDKIT_ASSIGN_OR_RETURN(shares[dim], SharesOf(dim));
    }
    SHARDKIT_RETURN_IF_ERROR(AddLocals(shares));
    if (shape_.num_elements() == 0) return std::move(tiling_);

    size_t tiles = 1;
    size_t holders = replicas_.size() * addends_.size();
    for (const std::vector<Share>& of_dim : shares) {
      SHARDKIT_ASSIGN_OR_RETURN(Axis axis, Cut(of_dim, max_holders_ / holders));
      tiles *= axis.segments.size();
      holders *= axis.owners.size();
      axes_.push_back(std::move(axis));
    }
    tiling_.tiles.reserve(tiles);
    tiling_.holders.reserve(holders);
    box_ = Box::Whole(shape_);
    segments_.resize(axes_.size());
    AddTiles(0);
    return std::move(tiling_);
  }

 private:
  absl::Status TooManyPieces() const {
    return Invalid("the ranks would hold more than ", max_holders_,
                   " pieces between them, which is the limit; use a smaller "
                   "split factor or fewer sections");
  }

  // Replaces each of `terms` by its sums with the term of every coordinate in
  // mesh dimension `m`.
  void Extend(std::vector<int64_t>& terms, int m) const {
    std::vector<int64_t> extended;
    extended.reserve(terms.size() * mesh_.shape()[m]);
    for (const int64_t term : terms) {
      for (int64_t i = 0; i < mesh_.shape()[m]; ++i) {
        extended.push_back(term + i * strides_[m]);
      }
    }
    terms = std::move(extended);
  }

  void FindReplicasAndAddends() {
    for (int m = 0; m < mesh_.ndim(); ++m) {
      if (placements_[m] == MeshPlacement(Replicate())) Extend(replicas_, m);
      if (placements_[m] == MeshPlacement(Partial(ReduceOp::kAvg))) {
        Extend(addends_, m);
        tiling_.op = ReduceOp::kAvg;
      }
    }
    tiling_.divisor = static_cast<int64_t>(addends_.size());
    for (int m = 0; m < mesh_.ndim(); ++m) {
      const auto* partial = std::get_if<Partial>(&placements_[m]);
      if (partial != nullptr && partial->op != ReduceOp::kAvg) {
        Extend(addends_, m);
        tiling_.op = partial->op;
      }
    }
    tiling_.addends = static_cast<int>(addends_.size());
  }

  // Every share of tensor dimension `dim`, in the order of their coordinates.
  // For an empty tensor the intervals are left out, since it has no tiles.
  absl::StatusOr<std::vector<Share>> SharesOf(int dim) const {
    const bool empty = shape_.num_elements() == 0;
    std::vector<Share> shares = {{0, shape_[dim], {{0, shape_[dim]}}}};
    for (int m = 0; m < mesh_.ndim(); ++m) {
      if (SplitDim(placements_[m]) != dim) continue;
      const int64_t ranks = mesh_.shape()[m];
      size_t budget = max_holders_;
      std::vector<Share> next;
      next.reserve(shares.size() * ranks);
      for (Share& outer : shares) {
        const Row row(std::move(outer.intervals));
        for (int64_t i = 0; i < ranks; ++i) {
          const Selection selection(placements_[m], outer.size, ranks, i);
          next.push_back({outer.term + i * strides_[m], selection.size(), {}});
          if (empty) continue;
          std::optional<std::vector<Interval>> kept =
              selection.Apply(row, budget);
          if (!kept) return TooManyPieces();
          budget -= kept->size();
          next.back().intervals = *std::move(kept);
        }
      }
      shares = std::move(next);
    }
    return shares;
  }

  // Gives each rank of the mesh a local tensor with the sizes of its shares.
  absl::Status AddLocals(const std::vector<std::vector<Share>>& shares) {
    tiling_.locals.reserve(mesh_.size());
    Dims share_index(shape_.ndim());
    Dims sizes(shape_.ndim());
    for (int position = 0; position < mesh_.size(); ++position) {
      std::fill(share_index.begin(), share_index.end(), 0);
      for (int m = 0; m < mesh_.ndim(); ++m) {
        if (const std::optional<int> dim = SplitDim(placements_[m])) {
          const int64_t ranks = mesh_.shape()[m];
          share_index[*dim] =
              share_index[*dim] * ranks + position / strides_[m] % ranks;
        }
      }
      for (int dim = 0; dim < shape_.ndim(); ++dim) {
        sizes[dim] = shares[dim][share_index[dim]].size;
      }
      SHARDKIT_ASSIGN_OR_RETURN(Shape local, Shape::Create(sizes));
      tiling_.locals.push_back(
          {mesh_.ranks()[position], std::move(local), mesh_.device()});
    }
    return absl::OkStatus();
  }

  // Cuts a dimension wherever an interval of some share starts or ends, and
  // finds the owners of each segment. Every segment has one, because the shares
  // cover the dimension.
  absl::StatusOr<Axis> Cut(const std::vector<Share>& shares,
                           size_t max_owners) const {
    std::vector<int64_t> cuts;
    for (const Share& share : shares) {
      for (const Interval& interval : share.intervals) {
        cuts.push_back(interval.offset);
        cuts.push_back(interval.offset + interval.size);
      }
    }
    if (!std::is_sorted(cuts.begin(), cuts.end())) {
      std::sort(cuts.begin(), cuts.end());
    }
    cuts.erase(std::unique(cuts.begin(), cuts.end()), cuts.end());

    std::vector<std::pair<size_t, Owner>> owners;  // With their segments.
    for (const Share& share : shares) {
      int64_t local_offset = 0;
      for (const Interval& interval : share.intervals) {
        size_t cut =
            std::lower_bound(cuts.begin(), cuts.end(), interval.offset) -
            cuts.begin();
        for (; cuts[cut] < interval.offset + interval.size; ++cut) {
          if (owners.size() == max_owners) return TooManyPieces();
          owners.push_back({cut, {share.term, local_offset}});
          local_offset += cuts[cut + 1] - cuts[cut];
        }
      }
    }
    const auto by_segment = [](const auto& a, const auto& b) {
      return a.first < b.first;
    };
    if (!std::is_sorted(owners.begin(), owners.end(), by_segment)) {
      std::sort(owners.begin(), owners.end(), by_segment);
    }

    Axis axis;
    for (const auto& [cut, owner] : owners) {
      if (cut == axis.segments.size()) {
        axis.segments.push_back(
            {{cuts[cut], cuts[cut + 1] - cuts[cut]}, axis.owners.size(), 0});
      }
      axis.owners.push_back(owner);
      axis.segments.back().end_owner = axis.owners.size();
    }
    return axis;
  }

  // Adds a tile for every choice of segments in dimension `dim` and after.
  void AddTiles(size_t dim) {
    if (dim == axes_.size()) return AddTile();
    for (const Segment& segment : axes_[dim].segments) {
      segments_[dim] = &segment;
      box_.offsets[dim] = segment.interval.offset;
      box_.sizes[dim] = segment.interval.size;
      AddTiles(dim + 1);
    }
  }

  void AddTile() {
    teams_.clear();
    Dims local_offsets(axes_.size());
    FindTeams(0, 0, local_offsets);
    std::sort(teams_.begin(), teams_.end(), [](const Team& a, const Team& b) {
      return a.position < b.position;
    });
    tiling_.tiles.push_back(
        {box_, static_cast<int>(tiling_.holders.size()),
         static_cast<int>(teams_.size() * addends_.size())});
    for (const Team& team : teams_) {
      for (const int64_t addend : addends_) {
        tiling_.holders.push_back(
            {mesh_.ranks()[team.position + addend], 0, team.local_offsets});
      }
    }
  }

  // Finds a team for every choice of owners in dimension `dim` and after.
  void FindTeams(size_t dim, int64_t position, Dims& local_offsets) {
    if (dim == axes_.size()) {
      for (const int64_t replica : replicas_) {
        teams_.push_back({position + replica, local_offsets});
      }
      return;
    }
    const Segment& segment = *segments_[dim];
    for (size_t i = segment.first_owner; i < segment.end_owner; ++i) {
      const Owner& owner = axes_[dim].owners[i];
      local_offsets[dim] = owner.local_offset;
      FindTeams(dim + 1, position + owner.term, local_offsets);
    }
  }

  const Mesh& mesh_;
  absl::Span<const MeshPlacement> placements_;
  const Shape& shape_;
  size_t max_holders_;
  Dims strides_;

  std::vector<int64_t> replicas_ = {0};  // Terms of the Replicate dimensions.
  std::vector<int64_t> addends_ = {0};   // Terms of the Partial dimensions.
  std::vector<Axis> axes_;
  Tiling tiling_;

  // The tile being added.
  Box box_;
  std::vector<const Segment*> segments_;
  std::vector<Team> teams_;
};

}  // namespace

absl::StatusOr<Tiling> TileMesh(const Mesh& mesh,
                                absl::Span<const MeshPlacement> placements,
                                const Shape& shape, int64_t max_holders) {
  return MeshTiler(mesh, placements, shape, max_holders).Run();
}

}  // namespace shardkit::internal
