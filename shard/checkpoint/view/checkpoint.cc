#include "shardkit/shard/checkpoint/checkpoint.h"

#include <cstddef>
#include <optional>
#include <utility>

#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/checkpoint/io/quoting.h"
#include "shardkit/shard/checkpoint/read/catalog.h"
#include "shardkit/shard/checkpoint/read/discovery.h"
#include "shardkit/shard/checkpoint/read/shard_reader.h"
#include "shardkit/shard/checkpoint/view/request.h"
#include "shardkit/shard/plan/allocate_locals.h"
#include "shardkit/shard/plan/planner.h"
#include "shardkit/shard/spec/tiling.h"
#include "shardkit/tensor/copy.h"

namespace shardkit {

using internal::Annotate;
using internal::Quote;
using internal::Request;
using internal::ShardReader;

struct Checkpoint::Contents {
  absl::Status Check(absl::Span<const Request> requests) const {
    return Annotate(internal::CheckRequests(catalog, requests), "reading ",
                    Quote(path));
  }

  std::string path;
  internal::Catalog catalog;
  std::map<std::string, TensorType> types;
};

const internal::Catalog& internal::CatalogOf(const Checkpoint& checkpoint) {
  return checkpoint.contents_->catalog;
}

Checkpoint::Checkpoint(std::shared_ptr<const Contents> contents)
    : contents_(std::move(contents)) {}

absl::StatusOr<Checkpoint> Checkpoint::Open(const std::string& path) {
  return internal::CatchExceptions([&]() -> absl::StatusOr<Checkpoint> {
    auto contents = std::make_shared<Contents>();
    contents->path = path;
    SHARDKIT_ASSIGN_OR_RETURN(contents->catalog, internal::OpenCatalog(path));
    for (const auto& [name, tensor] : contents->catalog.tensors) {
      contents->types.emplace_hint(contents->types.end(), name,
                                   TensorType{tensor.dtype, tensor.shape});
    }
    return Checkpoint(std::move(contents));
  });
}

const std::map<std::string, TensorType>& Checkpoint::tensors() const {
  return contents_->types;
}

const std::map<std::string, std::string>& Checkpoint::metadata() const {
  return contents_->catalog.metadata;
}

const std::map<std::string, PlainValue>& Checkpoint::values() const {
  return contents_->catalog.values;
}

const std::vector<std::string>& Checkpoint::warnings() const {
  return contents_->catalog.warnings;
}

absl::StatusOr<TensorDict> Checkpoint::ReadAll() const {
  return internal::CatchExceptions([&]() -> absl::StatusOr<TensorDict> {
    std::vector<std::string> names;
    names.reserve(tensors().size());
    for (const auto& [name, type] : tensors()) names.push_back(name);
    return Read(names);
  });
}

absl::StatusOr<TensorDict> Checkpoint::Read(
    absl::Span<const std::string> names) const {
  return internal::CatchExceptions([&]() -> absl::StatusOr<TensorDict> {
    std::vector<Request> requests;
    requests.reserve(names.size());
    for (const std::string& name : names)
      requests.push_back({name, std::nullopt});
    SHARDKIT_RETURN_IF_ERROR(contents_->Check(requests));
    std::vector<TensorType> types;
    types.reserve(names.size());
    for (const std::string& name : names) types.push_back(tensors().at(name));
    SHARDKIT_ASSIGN_OR_RETURN(std::vector<Tensor> blank,
                              Tensor::EmptyMany(types));
    TensorDict result;
    for (size_t i = 0; i < names.size(); ++i)
      result[names[i]] = std::move(blank[i]);
    SHARDKIT_RETURN_IF_ERROR(ReadInto(result));
    return result;
  });
}

absl::Status Checkpoint::ReadInto(const TensorDict& tensors) const {
  return internal::CatchExceptions([&]() -> absl::Status {
    std::vector<Request> requests;
    requests.reserve(tensors.size());
    for (const auto& [name, tensor] : tensors) {
      requests.push_back({name, TensorType{tensor.dtype(), tensor.shape()}});
    }
    SHARDKIT_RETURN_IF_ERROR(contents_->Check(requests));
    internal::ReadTargets targets;
    std::vector<Tensor> outs;
    for (const auto& [name, tensor] : tensors) {
      SHARDKIT_ASSIGN_OR_RETURN(outs.emplace_back(), targets.Add(name, tensor));
    }
    SHARDKIT_RETURN_IF_ERROR(targets.CheckDisjoint());
    ShardReader reader(contents_->catalog);
    for (size_t i = 0; i < outs.size(); ++i) {
      SHARDKIT_RETURN_IF_ERROR(internal::AfterWriting(
          reader.Read(requests[i].name, {Box::Whole(outs[i].shape())},
                      {TensorView(outs[i])})));
    }
    return internal::AfterWriting(targets.CheckTies());
  });
}

absl::Status Checkpoint::ReadPartInto(const std::string& name,
                                      absl::Span<const int64_t> offsets,
                                      const TensorView& out) const {
  return internal::CatchExceptions([&]() -> absl::Status {
    SHARDKIT_RETURN_IF_ERROR(contents_->Check({{name, std::nullopt}}));
    const TensorType& type = tensors().at(name);
    Box box = Box::Whole(out.shape());
    box.offsets.assign(offsets.begin(), offsets.end());
    bool fits = out.dtype() == type.dtype && box.ndim() == type.shape.ndim() &&
                box.offsets.size() == box.sizes.size();
    for (int dim = 0; fits && !box.empty() && dim < box.ndim(); ++dim) {
      fits =
          offsets[dim] >= 0 && offsets[dim] <= type.shape[dim] - box.sizes[dim];
    }
    if (!fits) {
      return internal::Invalid("reading ", Quote(contents_->path), ": tensor ",
                               Quote(name), " is ", type.ToString(),
                               ", which has no part ",
                               TensorType{out.dtype(), out.shape()}.ToString(),
                               " at ", DimsToString(offsets));
    }
    SHARDKIT_RETURN_IF_ERROR(
        Annotate(internal::CheckWritable(out), "tensor ", Quote(name)));
    return internal::AfterWriting(
        ShardReader(contents_->catalog).Read(name, {box}, {out}));
  });
}

absl::StatusOr<std::vector<Tensor>> Checkpoint::ReadLocal(
    const std::string& name, const Layout& layout, GlobalRank rank) const {
  return internal::CatchExceptions(
      [&]() -> absl::StatusOr<std::vector<Tensor>> {
        SHARDKIT_RETURN_IF_ERROR(contents_->Check({{name, std::nullopt}}));
        const DType dtype = tensors().at(name).dtype;
        SHARDKIT_RETURN_IF_ERROR(
            contents_->Check({{name, TensorType{dtype, layout.shape()}}}));
        if (layout.tiling().addends > 1) {
          return internal::Invalid("the layout of tensor ", Quote(name),
                                   " is Partial; use LoadDTensors");
        }
        absl::StatusOr<std::vector<Tensor>> locals =
            internal::AllocateLocals(layout, {dtype}, rank);
        if (!locals.ok()) return internal::AboutTensor(name, locals.status());
        SHARDKIT_RETURN_IF_ERROR(ShardReader(contents_->catalog)
                                     .ReadLocals(name, layout, rank, *locals));
        return locals;
      });
}

}  // namespace shardkit
