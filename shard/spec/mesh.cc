#include "shardkit/shard/spec/mesh.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <numeric>
#include <optional>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"

namespace shardkit {

struct Mesh::Data {
  Shape shape;
  std::vector<GlobalRank> ranks;
  std::vector<std::string> names;
  std::vector<int> by_rank;  // Positions in `ranks`, by ascending rank.
};

namespace {

template <typename... Parts>
absl::Status InvalidMesh(const Parts&... parts) {
  return internal::Invalid("Mesh: ", parts...);
}

std::string List(absl::Span<const std::string> names) {
  return absl::StrCat("[", absl::StrJoin(names, ", "), "]");
}

absl::StatusOr<Shape> CheckShape(absl::Span<const int64_t> dims) {
  if (dims.empty() || *std::min_element(dims.begin(), dims.end()) < 1) {
    return InvalidMesh("the shape is ", DimsToString(dims),
                       "; expected one or more sizes, each at least 1");
  }
  absl::StatusOr<Shape> shape = Shape::Create(dims);
  if (!shape.ok()) return internal::Annotate(shape.status(), "Mesh");
  if (shape->num_elements() > Mesh::kMaxSize) {
    return InvalidMesh("the shape ", DimsToString(dims), " has ",
                       shape->num_elements(), " ranks; the limit is ",
                       Mesh::kMaxSize);
  }
  return shape;
}

absl::Status CheckNames(const std::vector<std::string>& names,
                        const Shape& shape) {
  if (!names.empty() && names.size() != shape.dims().size()) {
    return InvalidMesh("the names ", List(names), " do not fit the shape ",
                       shape.ToString(), "; expected one name per dimension");
  }
  for (auto name = names.begin(); name != names.end(); ++name) {
    if (name->empty()) return InvalidMesh("a name is empty in ", List(names));
    if (std::find(names.begin(), name, *name) != name) {
      return InvalidMesh("the name \"", *name, "\" is repeated in ",
                         List(names));
    }
  }
  return absl::OkStatus();
}

}  // namespace

Mesh::Mesh(std::shared_ptr<const Data> data) : data_(std::move(data)) {}

absl::StatusOr<Mesh> Mesh::Create(absl::Span<const int64_t> shape,
                                  std::vector<std::string> names,
                                  std::vector<GlobalRank> ranks) {
  return internal::CatchExceptions([&]() -> absl::StatusOr<Mesh> {
    auto data = std::make_shared<Data>();
    SHARDKIT_ASSIGN_OR_RETURN(data->shape, CheckShape(shape));
    SHARDKIT_RETURN_IF_ERROR(CheckNames(names, data->shape));
    const auto size = static_cast<size_t>(data->shape.num_elements());
    std::vector<int> by_rank(size);
    std::iota(by_rank.begin(), by_rank.end(), 0);
    if (ranks.empty()) {
      ranks = std::vector<GlobalRank>(by_rank.begin(), by_rank.end());
    } else if (ranks.size() != size) {
      return InvalidMesh("the shape ", DimsToString(shape), " needs ", size,
                         " ranks, but ", ranks.size(), " were given");
    }

    std::sort(by_rank.begin(), by_rank.end(),
              [&](int a, int b) { return ranks[a] < ranks[b]; });
    int previous = -1;
    for (const int position : by_rank) {
      const int rank = ranks[position].value();
      if (rank <= previous) {
        return InvalidMesh("rank ", rank,
                           rank < 0 ? " is negative" : " is repeated");
      }
      previous = rank;
    }
    data->ranks = std::move(ranks);
    data->names = std::move(names);
    data->by_rank = std::move(by_rank);
    return Mesh(std::move(data));
  });
}

absl::Span<const int64_t> Mesh::shape() const { return data_->shape.dims(); }
absl::Span<const GlobalRank> Mesh::ranks() const { return data_->ranks; }
absl::Span<const std::string> Mesh::names() const { return data_->names; }

Mesh Mesh::On(Device device) const {
  Mesh mesh = *this;
  mesh.device_ = device;
  return mesh;
}

absl::StatusOr<int> Mesh::DimOf(absl::string_view name) const {
  return internal::CatchExceptions([&]() -> absl::StatusOr<int> {
    const auto* found = std::find(names().begin(), names().end(), name);
    if (found == names().end()) {
      return InvalidMesh("no dimension is named \"", name, "\"; the names are ",
                         List(names()));
    }
    return static_cast<int>(found - names().begin());
  });
}

std::optional<Dims> Mesh::CoordinateOf(GlobalRank rank) const {
  const auto found = std::partition_point(
      data_->by_rank.begin(), data_->by_rank.end(),
      [&](int position) { return data_->ranks[position] < rank; });
  if (found == data_->by_rank.end() || data_->ranks[*found] != rank) {
    return std::nullopt;
  }
  Dims coordinate(ndim());
  int64_t position = *found;
  for (int dim = ndim() - 1; dim >= 0; --dim) {
    coordinate[dim] = position % shape()[dim];
    position /= shape()[dim];
  }
  return coordinate;
}

absl::StatusOr<Mesh> Mesh::Slice(absl::Span<const std::string> names,
                                 GlobalRank through) const {
  return internal::CatchExceptions([&]() -> absl::StatusOr<Mesh> {
    if (names.empty()) return InvalidMesh("a slice needs at least one name");
    std::vector<int> dims;
    int previous = -1;
    for (const std::string& name : names) {
      SHARDKIT_ASSIGN_OR_RETURN(const int dim, DimOf(name));
      if (std::find(dims.begin(), dims.end(), dim) != dims.end()) {
        return InvalidMesh("the name \"", name, "\" is repeated in ",
                           List(names));
      }
      dims.push_back(dim);
      if (shape()[dim] == 1) continue;
      if (dim < previous) {
        return InvalidMesh("the slice ", List(names),
                           " is not in the mesh's order, ", List(data_->names));
      }
      previous = dim;
    }
    return Keep(dims, through);
  });
}

absl::StatusOr<Mesh> Mesh::Line(int dim, GlobalRank through) const {
  return internal::CatchExceptions([&]() -> absl::StatusOr<Mesh> {
    const absl::StatusOr<int> kept = data_->shape.NormalizeDim(dim);
    if (!kept.ok()) {
      return InvalidMesh("a mesh of shape ", DimsToString(shape()),
                         " has no dimension ", dim);
    }
    return Keep({*kept}, through);
  });
}

absl::StatusOr<Mesh> Mesh::Keep(absl::Span<const int> dims,
                                GlobalRank through) const {
  const std::optional<Dims> coordinate = CoordinateOf(through);
  if (!coordinate) {
    return InvalidMesh("rank ", through.value(), " is not in ", ToString());
  }
  std::vector<int64_t> positions = {0};
  for (int dim = 0; dim < ndim(); ++dim) {
    const bool kept = std::find(dims.begin(), dims.end(), dim) != dims.end();
    const int64_t begin = kept ? 0 : (*coordinate)[dim];
    const int64_t end = kept ? shape()[dim] : begin + 1;
    std::vector<int64_t> next;
    for (const int64_t outer : positions) {
      for (int64_t i = begin; i < end; ++i) {
        next.push_back(outer * shape()[dim] + i);
      }
    }
    positions = std::move(next);
  }

  std::vector<GlobalRank> kept_ranks;
  kept_ranks.reserve(positions.size());
  for (const int64_t at : positions) kept_ranks.push_back(ranks()[at]);
  Dims kept_shape;
  std::vector<std::string> kept_names;
  for (const int dim : dims) {
    kept_shape.push_back(shape()[dim]);
    if (!names().empty()) kept_names.push_back(names()[dim]);
  }
  SHARDKIT_ASSIGN_OR_RETURN(
      const Mesh part,
      Create(kept_shape, std::move(kept_names), std::move(kept_ranks)));
  return part.On(device_);
}

absl::StatusOr<Mesh> Mesh::Flatten(std::string name) const {
  return internal::CatchExceptions([&]() -> absl::StatusOr<Mesh> {
    if (name.empty()) name = absl::StrJoin(names(), "_");
    std::vector<std::string> flat_names;
    if (!name.empty()) flat_names.push_back(std::move(name));
    SHARDKIT_ASSIGN_OR_RETURN(
        const Mesh flat, Create({size()}, std::move(flat_names), data_->ranks));
    return flat.On(device_);
  });
}

std::string Mesh::ToString() const {
  std::string text = absl::StrCat("Mesh(", DimsToString(shape()));
  const bool default_ranks = std::is_sorted(ranks().begin(), ranks().end()) &&
                             ranks().back().value() == size() - 1;
  if (!default_ranks) {
    const auto format = [](std::string* out, GlobalRank rank) {
      absl::StrAppend(out, rank.value());
    };
    absl::StrAppend(&text, ", ranks=[", absl::StrJoin(ranks(), ", ", format),
                    "]");
  }
  if (!names().empty()) absl::StrAppend(&text, ", names=", List(names()));
  if (!device_.is_cpu()) absl::StrAppend(&text, ", on ", device_.type());
  return text + ")";
}

bool operator==(const Mesh& a, const Mesh& b) {
  if (a.device_ != b.device_) return false;
  return a.data_ == b.data_ ||
         (a.shape() == b.shape() && a.ranks() == b.ranks() &&
          a.names() == b.names());
}

std::ostream& operator<<(std::ostream& out, const Mesh& mesh) {
  return out << mesh.ToString();
}

}  // namespace shardkit
