#include "shardkit/shard/dtensor.h"

#include <string>
#include <utility>
#include <variant>

#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/call/communicator.h"
#include "shardkit/shard/internal/binding.h"
#include "shardkit/shard/internal/describe.h"
#include "shardkit/shard/internal/tensor_factory.h"

namespace shardkit {
namespace {

using internal::Invalid;

// The global shape, if every rank's piece is like `local`.
absl::StatusOr<Shape> EvenShape(const Shape& local,
                                const MeshShardingSpec& spec) {
  Dims dims(local.dims().begin(), local.dims().end());
  for (int i = 0; i < spec.mesh().ndim(); ++i) {
    const auto* shard = std::get_if<Shard>(&spec.placements()[i]);
    const auto* strided = std::get_if<StridedShard>(&spec.placements()[i]);
    if (shard == nullptr && strided == nullptr) continue;
    if (shard != nullptr && shard->replicate_units) {
      return Invalid("with replicated units, the global shape must be given");
    }
    const int given = shard != nullptr ? shard->dim : strided->dim;
    const int dim = local.NormalizeDim(given).value_or(-1);
    if (dim < 0) {
      return Invalid(ToString(spec.placements()[i]), ": the local shape ",
                     local.ToString(), " has no dimension ", given);
    }
    if (__builtin_mul_overflow(dims[dim], spec.mesh().shape()[i], &dims[dim])) {
      return Invalid("the global shape for the local shape ", local.ToString(),
                     " overflows");
    }
  }
  return Shape::Create(dims);
}

}  // namespace

absl::StatusOr<DTensor> DTensor::FromLocal(const ProcessGroup& group,
                                           const Tensor& local,
                                           const MeshShardingSpec& spec,
                                           const std::optional<Shape>& shape,
                                           bool requires_grad) {
  const GlobalRank rank = group.global_rank();
  const TensorProperties properties{local.dtype(), requires_grad};
  std::optional<DTensor> result;
  std::string spec_text;
  const auto prepare = [&](internal::Exchange&) -> absl::Status {
    const bool inside = spec.mesh().CoordinateOf(rank).has_value();
    if (!inside && (!shape || local.num_elements() > 0)) {
      return Invalid("this rank is outside the mesh ", spec.mesh().ToString(),
                     ", so it must pass the global shape and an empty tensor");
    }
    SHARDKIT_ASSIGN_OR_RETURN(const Shape global,
                              shape ? *shape : EvenShape(local.shape(), spec));
    SHARDKIT_ASSIGN_OR_RETURN(result, internal::TensorFactory::WithoutLocals(
                                          spec, global, properties, rank));
    SHARDKIT_ASSIGN_OR_RETURN(const Shape expected,
                              spec.LocalShape(global, rank));
    if (inside && local.shape() != expected) {
      return Invalid("the local shape is ", local.shape().ToString(), ", but ",
                     spec.ToString(), " of ", global.ToString(),
                     " gives this rank ", expected.ToString(),
                     "; pass that piece, or correct the global shape");
    }
    const Device home = spec.mesh().device();
    if (inside && (local.device().type() != home.type() ||
                   (home.index() >= 0 && local.device() != home))) {
      return Invalid("the local tensor is on ", local.device().ToString(),
                     ", but the mesh is on ", home.ToString(),
                     "; see Mesh::On");
    }
    if (inside) internal::TensorFactory::SetLocals(*result, {local});
    spec_text = result->spec().ToString();
    return internal::CheckRanks(result->layout(), group.communicator());
  };
  const auto describe = [&](internal::Signature& signature) {
    signature.Add("the global shape (which uneven pieces must state)",
                  result->layout().shape().dims());
    internal::DescribeProperties(signature, properties);
    signature.Add("the spec", spec_text);
    internal::DescribeLayout(signature, "the layout", result->layout());
  };
  SHARDKIT_RETURN_IF_ERROR(
      group.communicator().Run("FromLocal", prepare, describe));
  return *std::move(result);
}

}  // namespace shardkit
