// Layouts, and tensors whose memory is PyTorch's.

#include <cstdint>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "python/native/bindings.h"
#include "python/native/calling.h"
#include "python/native/casters.h"
#include "shardkit/shard/distributed_tensor.h"
#include "shardkit/shard/sharding.h"
#include "shardkit/shard/spec/mesh_sharding_spec.h"

namespace shardkit::python {
namespace {

namespace py = pybind11;

using PlacementSpec = std::tuple<std::string, int, int64_t>;
using ShardSpec = std::tuple<int, Sizes, Sizes>;

MeshPlacement ToPlacement(const PlacementSpec& spec) {
  const auto& [kind, dim, split_factor] = spec;
  if (kind == "replicate") return Replicate();
  if (kind == "shard") return Shard(dim);
  if (kind == "strided_shard") return StridedShard(dim, split_factor);
  return Partial(ParseReduceOp(kind));
}

Layout OnMesh(const Sizes& shape, const Sizes& mesh_shape,
              const std::vector<int>& ranks,
              const std::vector<PlacementSpec>& specs) {
  std::vector<MeshPlacement> placements;
  placements.reserve(specs.size());
  for (const PlacementSpec& spec : specs) {
    placements.push_back(ToPlacement(spec));
  }
  Mesh mesh = OrRaise(Mesh::Create(
      mesh_shape, {}, std::vector<GlobalRank>(ranks.begin(), ranks.end())));
  return OrRaise(
      OrRaise(MeshShardingSpec::Create(std::move(mesh), std::move(placements)))
          .BuildLayout(OrRaise(Shape::Create(shape))));
}

Layout OfShards(const Sizes& shape, const std::vector<ShardSpec>& shards) {
  ShardedTensorMetadata metadata;
  metadata.shape = OrRaise(Shape::Create(shape));
  for (const auto& [rank, offsets, sizes] : shards) {
    metadata.shards.push_back(OrRaise(
        ShardMetadata::Create(offsets, sizes, Placement(GlobalRank(rank)))));
  }
  return OrRaise(Layout::FromMetadata(metadata));
}

std::vector<Sizes> LocalShapes(const Layout& layout, int rank) {
  std::vector<Sizes> shapes;
  for (const Shape& shape : layout.LocalShapes(GlobalRank(rank))) {
    shapes.push_back(SizesOf(shape));
  }
  return shapes;
}

// A tensor in any layout. Unlike ShardedTensor and DTensor, it is made without
// communicating.
class AnyDistributedTensor : public DistributedTensor {
 public:
  AnyDistributedTensor(DType dtype, const Layout& layout, GlobalRank rank,
                       std::vector<Tensor> locals)
      : DistributedTensor({dtype}, layout, rank, std::move(locals)) {}
};

DistributedTensor Borrow(DType dtype, const Layout& layout, int rank,
                         const std::vector<TensorView>& views) {
  const std::vector<Shape> shapes = layout.LocalShapes(GlobalRank(rank));
  if (shapes.size() != views.size()) {
    throw py::value_error(absl::StrCat("its layout gives rank ", rank, " ",
                                       shapes.size(), " local tensors, not ",
                                       views.size()));
  }
  std::vector<Tensor> locals;
  for (size_t i = 0; i < views.size(); ++i) {
    const TensorType wanted{dtype, shapes[i]};
    TensorView view = views[i];
    // PyTorch's empty pieces have shapes of their own.
    if (view.num_elements() == 0 && shapes[i].num_elements() == 0) {
      view = OrRaise(TensorView::Create(nullptr, dtype, shapes[i]));
    }
    if (const TensorType found{view.dtype(), view.shape()}; found != wanted) {
      throw py::value_error(absl::StrCat(
          "its local tensor on rank ", rank, " is ", found.ToString(),
          ", but its layout gives that rank ", wanted.ToString()));
    }
    locals.push_back(Tensor::Borrow(view));
  }
  return AnyDistributedTensor(dtype, layout, GlobalRank(rank),
                              std::move(locals));
}

}  // namespace

void BindDistributedTensors(py::module_& module) {
  py::class_<Layout>(module, "Layout")
      .def_static("on_mesh", &OnMesh)
      .def_static("of_shards", &OfShards)
      .def("local_shapes", &LocalShapes);
  py::class_<DistributedTensor>(module, "Distributed")
      .def(py::init(&Borrow))
      .def("with_locals", [](const DistributedTensor& self,
                             const std::vector<TensorView>& views) {
        return Borrow(self.dtype(), self.layout(), self.rank().value(), views);
      });

  module.def("type_of", [](const TensorView& view) {
    return std::pair(view.dtype(), SizesOf(view.shape()));
  });
  module.def("move",
             [](const ProcessGroup& group, const DistributedTensor& from,
                const DistributedTensor& to) {
               Blocking([&] { return ReshardInto(group, from, to); });
             });
}

}  // namespace shardkit::python
