#ifndef SHARDKIT_SHARD_SPEC_MESH_PLACEMENT_H_
#define SHARDKIT_SHARD_SPEC_MESH_PLACEMENT_H_

#include <cstdint>
#include <ostream>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "shardkit/tensor/reduce_op.h"

// How a tensor is laid out along one dimension of a mesh. These are plain
// values, which MeshShardingSpec checks. A negative `dim` counts from the
// tensor's last dimension.

namespace shardkit {

// Every rank holds the same values.
struct Replicate {
  std::string ToString() const;
};

// One part of a fused weight, such as the keys of a QKV projection.
struct Section {
  // NOLINTNEXTLINE(google-explicit-constructor): sections read as {16, 8, 8}.
  Section(int64_t size, int64_t unit = 1, int64_t subunit = 0)
      : size(size), unit(unit), subunit(subunit) {}

  int64_t size;
  // Counted from the section's start. If it is 1, the Shard's unit applies.
  int64_t unit;
  // Matters only if it is not 0 and there are fewer units than ranks. The ranks
  // to which Shard::replicate_units would give copies of one unit then divide
  // that unit instead, as evenly as possible and at multiples of this.
  int64_t subunit;

  std::string ToString() const;
};

// Splits tensor dimension `dim` into consecutive pieces of ceil(extent / ranks)
// entries until the extent runs out: 5 rows over 4 ranks are 2, 2, 1 and 0.
// The other members serve inference, and PyTorch has nothing like them. For the
// weights of attention, let AttentionSplit choose them.
struct Shard {
  explicit Shard(int dim, int64_t unit = 1, std::vector<Section> sections = {},
                 bool replicate_units = false, bool balanced = false)
      : dim(dim),
        unit(unit),
        sections(std::move(sections)),
        replicate_units(replicate_units),
        balanced(balanced) {}

  int dim;

  // Cuts fall on multiples of this, such as the rows of an attention head or a
  // quantisation block. The last unit may be short.
  int64_t unit;

  // If given, their sizes add up to the extent, each is split on its own, and a
  // rank concatenates its pieces. Of 16 + 8 + 8 rows on 2 ranks, the first rank
  // holds rows 0-7, 16-19 and 24-27.
  std::vector<Section> sections;

  // If a section (or the whole extent) has fewer units than there are ranks,
  // rank i holds unit floor(i * units / ranks) and no rank goes without. Of 2
  // heads on 4 ranks, ranks 0 and 1 hold the first and ranks 2 and 3 the other.
  bool replicate_units;

  // Deals the units as evenly as possible, with any extra ones on the first
  // ranks: 10 units over 4 ranks are 3, 3, 2, 2 rather than 3, 3, 3, 1.
  bool balanced;

  std::string ToString() const;
};

// Chunks tensor dimension `dim` into `split_factor` parts and each part over
// the ranks, and a rank concatenates its pieces: 7 entries with a factor of 2
// over 2 ranks are 0, 1, 4, 5 and 2, 3, 6. PyTorch's _StridedShard, which FSDP
// puts before the Shard of tensor parallelism.
struct StridedShard {
  StridedShard(int dim, int64_t split_factor)
      : dim(dim), split_factor(split_factor) {}

  int dim;
  int64_t split_factor;

  std::string ToString() const;
};

// The value is the element-wise reduction of what the ranks hold.
struct Partial {
  Partial() = default;
  explicit Partial(ReduceOp op) : op(op) {}

  ReduceOp op = ReduceOp::kSum;

  std::string ToString() const;
};

using MeshPlacement = std::variant<Replicate, Shard, StridedShard, Partial>;

std::string ToString(const MeshPlacement& placement);

// These compare what was given, not its effect: StridedShard(0, 1) differs from
// Shard(0), and Shard(-1) from Shard(1).
bool operator==(const Replicate& a, const Replicate& b);
bool operator!=(const Replicate& a, const Replicate& b);
bool operator==(const Section& a, const Section& b);
bool operator!=(const Section& a, const Section& b);
bool operator==(const Shard& a, const Shard& b);
bool operator!=(const Shard& a, const Shard& b);
bool operator==(const StridedShard& a, const StridedShard& b);
bool operator!=(const StridedShard& a, const StridedShard& b);
bool operator==(const Partial& a, const Partial& b);
bool operator!=(const Partial& a, const Partial& b);

std::ostream& operator<<(std::ostream& out, const Section& section);
// Also prints each of the alternatives.
std::ostream& operator<<(std::ostream& out, const MeshPlacement& placement);

}  // namespace shardkit

#endif  // SHARDKIT_SHARD_SPEC_MESH_PLACEMENT_H_
