#ifndef SHARDKIT_SHARD_SPEC_MESH_H_
#define SHARDKIT_SHARD_SPEC_MESH_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "shardkit/base/rank.h"
#include "shardkit/tensor/device.h"
#include "shardkit/tensor/shape.h"

namespace shardkit {

// An n-dimensional array of distinct global ranks, with optional names for its
// dimensions. This is the geometry alone: it has no process groups and never
// communicates. An immutable value that is cheap to copy.
class Mesh {
 public:
  static constexpr int kMaxSize = 1 << 20;

  // `ranks` fills the array in row-major order, by default with 0, 1, 2, ...
  // They may come in any order and need not be the whole job.
  //
  // Returns InvalidArgument if `shape` is empty, has an entry below 1 or more
  // than kMaxSize elements; if `ranks` is given but is not one distinct,
  // non-negative rank per element; or if `names` is given but is not one
  // distinct, non-empty name per dimension.
  static absl::StatusOr<Mesh> Create(absl::Span<const int64_t> shape,
                                     std::vector<std::string> names = {},
                                     std::vector<GlobalRank> ranks = {});

  int ndim() const { return static_cast<int>(shape().size()); }
  absl::Span<const int64_t> shape() const;
  int size() const { return static_cast<int>(ranks().size()); }
  absl::Span<const GlobalRank> ranks() const;
  // Empty if the dimensions have no names.
  absl::Span<const std::string> names() const;

  // Where this rank keeps its local tensors: by default, "cpu".
  Device device() const { return device_; }

  // The same mesh on another device, which its slices inherit. All ranks must
  // give one type, but each its own index, or none for its current device.
  Mesh On(Device device) const;

  // Returns InvalidArgument, listing the names, if none matches.
  absl::StatusOr<int> DimOf(absl::string_view name) const;

  // Rank 5 of a default 2 x 2 x 2 mesh is at [1, 0, 1]. A rank outside the mesh
  // has no coordinate.
  std::optional<Dims> CoordinateOf(GlobalRank rank) const;

  // Keeps the named dimensions and fixes the others at the coordinate of
  // `through`: with the names a, b, c above, {"b"} through rank 5 is [5, 7].
  //
  // Returns InvalidArgument if `through` is outside the mesh, or if the names
  // are missing, unknown, repeated or out of the mesh's order. Dimensions of
  // size 1 may be named in any order.
  absl::StatusOr<Mesh> Slice(absl::Span<const std::string> names,
                             GlobalRank through) const;

  // As Slice, for one dimension given by number, which may be negative.
  absl::StatusOr<Mesh> Line(int dim, GlobalRank through) const;

  // The same ranks in one dimension. Its name defaults to the mesh's names
  // joined by '_', or to none if there are none.
  absl::StatusOr<Mesh> Flatten(std::string name = "") const;

  // Lists the ranks unless they are the default ones, and the device's type
  // unless it is the cpu.
  std::string ToString() const;

  // Meshes that differ only in their names or devices are not equal.
  friend bool operator==(const Mesh& a, const Mesh& b);
  friend bool operator!=(const Mesh& a, const Mesh& b) { return !(a == b); }

 private:
  struct Data;

  explicit Mesh(std::shared_ptr<const Data> data);

  // Slice, with the dimensions given by number.
  absl::StatusOr<Mesh> Keep(absl::Span<const int> dims,
                            GlobalRank through) const;

  std::shared_ptr<const Data> data_;
  Device device_;
};

std::ostream& operator<<(std::ostream& out, const Mesh& mesh);

}  // namespace shardkit

#endif  // SHARDKIT_SHARD_SPEC_MESH_H_
