#include "shardkit/shard/checkpoint/view/view.h"

#include <unistd.h>

#include <map>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/checkpoint/catalog/discovery.h"
#include "shardkit/shard/checkpoint/format/shardkit/originals.h"
#include "shardkit/shard/mapping/rules.h"
#include "shardkit/tensor/kernels/cast.h"

namespace shardkit::internal {
namespace {

absl::StatusOr<std::shared_ptr<CheckpointView>> ViewOver(
    CheckpointView::Pointer base, absl::StatusOr<LoweredMapping> lowered) {
  if (absl::IsInvalidArgument(lowered.status())) {
    // These would otherwise just seem to be missing.
    std::string message(lowered.status().message());
    for (const auto& [name, kind] : base->catalog->unsupported) {
      if (!absl::StrContains(message, name)) continue;
      absl::StrAppend(&message, "; ", Quote(name), " is ", kind,
                      ", which cannot be read");
    }
    if (absl::StrContains(message, "has been given no value")) {
      message +=
          "; numbers come from the top level of config.json, or from "
          "WithNumbers (--set)";
    }
    return Invalid("mapping ", Quote(base->path), ": ", message);
  }
  if (!lowered.ok()) return lowered.status();
  auto view = std::make_shared<CheckpointView>();
  view->path = base->path;
  view->catalog = base->catalog;
  view->warnings = base->warnings;
  view->config_dtype = base->config_dtype;
  view->lowered = *std::move(lowered);
  for (const auto& [name, result] : view->lowered.results) {
    view->types.emplace_hint(view->types.end(), name, result.type);
  }
  for (const std::string& rule : view->lowered.unmatched_rules) {
    view->warnings.push_back(
        absl::StrCat("the mapping's ", rule, " matches no tensor"));
  }
  view->base = std::move(base);
  return view;
}

bool IsWideFloat(DType dtype) {
  return CanCast(dtype, DType::kF32) && BitWidth(dtype) >= 16;
}

// Of the floating-point dtypes of 16 bits or more, that of the most elements.
std::optional<DType> MainDType(const TensorTypes& types) {
  std::map<DType, double> elements;
  std::optional<DType> most;
  for (const auto& [name, type] : types) {
    if (!IsWideFloat(type.dtype)) continue;
    elements[type.dtype] += static_cast<double>(type.shape.num_elements());
    if (!most || elements[type.dtype] > elements[*most]) most = type.dtype;
  }
  return most;
}

absl::StatusOr<Originals> OriginalsOf(const CheckpointView& view,
                                      const CheckpointView* like) {
  if (like != nullptr) return Originals{like->types, {}};
  if (view.originals.empty()) {
    return Invalid(Quote(view.path),
                   " was not written through a mapping, so it does not record "
                   "the original names, shapes and dtypes; give a checkpoint "
                   "that has them as `like` (--like)");
  }
  absl::StatusOr<Originals> recorded = ParseOriginals(view.originals);
  if (recorded.ok()) return recorded;
  return Annotate(recorded.status(), kOriginalsKey, " of ", Quote(view.path));
}

}  // namespace

absl::StatusOr<LoweredMapping> LowerWithConfig(
    Mapping& mapping, const std::optional<std::string>& config,
    absl::FunctionRef<absl::StatusOr<LoweredMapping>(const Mapping&)> lower) {
  absl::StatusOr<LoweredMapping> lowered = lower(mapping);
  if (!absl::IsInvalidArgument(lowered.status()) || !config) return lowered;
  const absl::StatusOr<Mapping> fuller = mapping.WithNumbersFromFile(*config);
  if (absl::IsResourceExhausted(fuller.status())) return fuller.status();
  if (!fuller.ok()) {
    return Invalid(lowered.status().message(), "; also, ",
                   fuller.status().message());
  }
  mapping = fuller->WithNumbers(mapping.numbers());
  return lower(mapping);
}

std::optional<std::string> CheckpointView::ConfigPath() const {
  std::string config = catalog->directory + "config.json";
  if (access(config.c_str(), F_OK) != 0) return std::nullopt;
  return config;
}

absl::StatusOr<CheckpointView::Pointer> CheckpointView::Open(
    const std::string& path) {
  return Of(path, OpenCatalog(path));
}

absl::StatusOr<CheckpointView::Pointer> CheckpointView::Of(
    const std::string& path, absl::StatusOr<Catalog> opened) {
  SHARDKIT_ASSIGN_OR_RETURN(Catalog catalog, std::move(opened));
  auto view = std::make_shared<CheckpointView>();
  view->path = path;
  for (const auto& [name, tensor] : catalog.tensors) {
    view->types.emplace_hint(view->types.end(), name,
                             TensorType{tensor.dtype, tensor.shape});
  }
  view->warnings = catalog.warnings;
  if (const auto found = catalog.reserved.find(kOriginalsKey);
      found != catalog.reserved.end()) {
    view->originals = found->second;
  }
  view->catalog = std::make_shared<Catalog>(std::move(catalog));
  return view;
}

absl::StatusOr<CheckpointView::Pointer> CheckpointView::Forwards(
    Pointer base, const Mapping& mapping) {
  Mapping used = mapping;
  const auto lower = [&](const Mapping& tried) {
    return LowerMapping(tried, base->types);
  };
  SHARDKIT_ASSIGN_OR_RETURN(
      auto view,
      ViewOver(base, LowerWithConfig(used, base->ConfigPath(), lower)));
  // After a mere change of dtype, an earlier mapping can still run backwards.
  view->originals = MappingAccess::RulesOf(mapping).rules.empty()
                        ? base->originals
                        : SerializeOriginals({base->types, used.numbers()});
  if (mapping.dtype()) view->config_dtype = mapping.dtype();
  return view;
}

absl::StatusOr<CheckpointView::Pointer> CheckpointView::Backwards(
    Pointer base, const Mapping& mapping, const CheckpointView* like,
    std::optional<DType> dtype) {
  if (dtype) SHARDKIT_RETURN_IF_ERROR(CheckCastable(*dtype));
  SHARDKIT_ASSIGN_OR_RETURN(Originals originals, OriginalsOf(*base, like));
  for (auto& [name, type] : originals.tensors) {
    if (dtype && IsWideFloat(type.dtype)) type.dtype = *dtype;
  }
  Mapping used =
      mapping.WithNumbers(originals.numbers).WithNumbers(mapping.numbers());
  std::optional<std::string> config;
  if (like != nullptr) config = like->ConfigPath();
  if (!config) config = base->ConfigPath();
  const auto lower = [&](const Mapping& tried) {
    return LowerReversed(tried, originals.tensors, base->types);
  };
  SHARDKIT_ASSIGN_OR_RETURN(
      auto view, ViewOver(base, LowerWithConfig(used, config, lower)));
  if (!view->lowered.dropped.empty()) {
    view->warnings.push_back(
        absl::StrCat("what the mapping drops cannot come back: ",
                     QuoteSome(view->lowered.dropped)));
  }
  if (!dtype && MainDType(view->types) != MainDType(base->types)) {
    dtype = MainDType(view->types);
  }
  if (dtype) view->config_dtype = dtype;
  return view;
}

}  // namespace shardkit::internal
