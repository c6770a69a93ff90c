#include "shardkit/shard/checkpoint/checkpoint.h"

#include <cstddef>
#include <optional>
#include <utility>

#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/checkpoint/view/request.h"
#include "shardkit/shard/checkpoint/view/tensor_reader.h"
#include "shardkit/shard/checkpoint/view/view.h"
#include "shardkit/shard/plan/allocate_locals.h"
#include "shardkit/shard/plan/planner.h"
#include "shardkit/shard/spec/tiling.h"
#include "shardkit/tensor/copy.h"

namespace shardkit {

using internal::Annotate;
using internal::CheckpointView;
using internal::CheckRequests;
using internal::Quote;
using internal::Request;
using internal::TensorReader;

namespace {

void AddStoredSources(const CheckpointView& view, const std::string& name,
                      std::vector<std::string>& stored) {
  if (view.base == nullptr) return stored.push_back(name);
  for (const std::string& source : view.lowered.results.at(name).sources) {
    AddStoredSources(*view.base, source, stored);
  }
}

}  // namespace

const CheckpointView& internal::ViewOf(const Checkpoint& checkpoint) {
  return *checkpoint.view_;
}

const internal::Catalog& internal::CatalogOf(const Checkpoint& checkpoint) {
  return *ViewOf(checkpoint).catalog;
}

Checkpoint::Checkpoint(CheckpointView::Pointer view) : view_(std::move(view)) {}

absl::StatusOr<Checkpoint> Checkpoint::Open(const std::string& path) {
  return internal::CatchExceptions([&]() -> absl::StatusOr<Checkpoint> {
    SHARDKIT_ASSIGN_OR_RETURN(auto view, CheckpointView::Open(path));
    return Checkpoint(std::move(view));
  });
}

absl::StatusOr<Checkpoint> Checkpoint::Mapped(const Mapping& mapping) const {
  return internal::CatchExceptions([&]() -> absl::StatusOr<Checkpoint> {
    SHARDKIT_ASSIGN_OR_RETURN(auto view,
                              CheckpointView::Forwards(view_, mapping));
    return Checkpoint(std::move(view));
  });
}

absl::StatusOr<Checkpoint> Checkpoint::Unmapped(
    const Mapping& mapping, const Checkpoint* like,
    std::optional<DType> dtype) const {
  return internal::CatchExceptions([&]() -> absl::StatusOr<Checkpoint> {
    const CheckpointView* originals =
        like != nullptr ? like->view_.get() : nullptr;
    SHARDKIT_ASSIGN_OR_RETURN(
        auto view, CheckpointView::Backwards(view_, mapping, originals, dtype));
    return Checkpoint(std::move(view));
  });
}

const std::map<std::string, TensorType>& Checkpoint::tensors() const {
  return view_->types;
}

std::map<std::string, std::vector<std::string>> Checkpoint::Sources() const {
  std::map<std::string, std::vector<std::string>> sources;
  for (const auto& [name, type] : tensors())
    AddStoredSources(*view_, name, sources[name]);
  return sources;
}

const std::map<std::string, std::string>& Checkpoint::metadata() const {
  return view_->catalog->metadata;
}

const std::map<std::string, PlainValue>& Checkpoint::values() const {
  return view_->catalog->values;
}

const std::vector<std::string>& Checkpoint::warnings() const {
  return view_->warnings;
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
    SHARDKIT_RETURN_IF_ERROR(CheckRequests(*view_, requests));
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
    SHARDKIT_RETURN_IF_ERROR(CheckRequests(*view_, requests));
    internal::ReadTargets targets;
    std::vector<internal::ReadPart> parts;
    parts.reserve(tensors.size());
    for (const auto& [name, tensor] : tensors) {
      SHARDKIT_ASSIGN_OR_RETURN(const Tensor out, targets.Add(name, tensor));
      parts.push_back({&name, Box::Whole(out.shape()), out});
    }
    SHARDKIT_RETURN_IF_ERROR(targets.CheckDisjoint());
    SHARDKIT_RETURN_IF_ERROR(
        internal::AfterWriting(TensorReader::Of(*view_)->Read(parts)));
    return internal::AfterWriting(targets.CheckTies());
  });
}

absl::Status Checkpoint::ReadPartInto(const std::string& name,
                                      absl::Span<const int64_t> offsets,
                                      const TensorView& out) const {
  return internal::CatchExceptions([&]() -> absl::Status {
    SHARDKIT_RETURN_IF_ERROR(CheckRequests(*view_, {{name, std::nullopt}}));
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
      return internal::Invalid("reading ", Quote(view_->path), ": tensor ",
                               Quote(name), " is ", type.ToString(),
                               ", which has no part ",
                               TensorType{out.dtype(), out.shape()}.ToString(),
                               " at ", DimsToString(offsets));
    }
    SHARDKIT_RETURN_IF_ERROR(
        Annotate(internal::CheckWritable(out), "tensor ", Quote(name)));
    return internal::AfterWriting(
        TensorReader::Of(*view_)->Read({{&name, box, out}}));
  });
}

absl::StatusOr<std::vector<Tensor>> Checkpoint::ReadLocal(
    const std::string& name, const Layout& layout, GlobalRank rank) const {
  return internal::CatchExceptions(
      [&]() -> absl::StatusOr<std::vector<Tensor>> {
        SHARDKIT_RETURN_IF_ERROR(CheckRequests(*view_, {{name, std::nullopt}}));
        const DType dtype = tensors().at(name).dtype;
        SHARDKIT_RETURN_IF_ERROR(
            CheckRequests(*view_, {{name, TensorType{dtype, layout.shape()}}}));
        if (layout.tiling().addends > 1) {
          return internal::Invalid("the layout of tensor ", Quote(name),
                                   " is Partial; use LoadDTensors");
        }
        absl::StatusOr<std::vector<Tensor>> locals =
            internal::AllocateLocals(layout, {dtype}, rank);
        if (!locals.ok()) return internal::AboutTensor(name, locals.status());
        std::vector<internal::ReadPart> parts;
        SHARDKIT_RETURN_IF_ERROR(
            internal::AddLocalParts(name, layout, rank, *locals, parts));
        SHARDKIT_RETURN_IF_ERROR(TensorReader::Of(*view_)->Read(parts));
        return locals;
      });
}

}  // namespace shardkit
