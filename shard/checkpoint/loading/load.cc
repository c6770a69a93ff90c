#include "shardkit/shard/checkpoint/load.h"

#include <cstdio>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_format.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/base/trace/trace.h"
#include "shardkit/collectives/call/communicator.h"
#include "shardkit/shard/checkpoint/catalog/catalog.h"
#include "shardkit/shard/checkpoint/loading/shared_catalog.h"
#include "shardkit/shard/checkpoint/loading/shared_reading.h"
#include "shardkit/shard/checkpoint/read/sample_data.h"
#include "shardkit/shard/checkpoint/view/request.h"
#include "shardkit/shard/checkpoint/view/tensor_reader.h"
#include "shardkit/shard/checkpoint/view/view.h"
#include "shardkit/shard/internal/agree.h"
#include "shardkit/shard/internal/binding.h"
#include "shardkit/shard/internal/check_locals.h"
#include "shardkit/shard/internal/describe.h"
#include "shardkit/shard/internal/move_tensors.h"
#include "shardkit/shard/internal/tensor_factory.h"
#include "shardkit/shard/plan/planner.h"
#include "shardkit/shard/spec/tiling.h"

namespace shardkit {
namespace internal {
namespace {

bool IsPartial(const Layout& layout) { return layout.tiling().addends > 1; }

// The same boxes on the same ranks, each holding the value and not an addend.
Layout ValueLayout(const Layout& layout) {
  Tiling tiling = layout.tiling();
  tiling.addends = 1;
  tiling.op = ReduceOp::kSum;
  tiling.divisor = 1;
  return Layout(std::move(tiling));
}

// One rank's part in a load. Each step ends in a call on the group, so that an
// error on one rank stops them all at the same place.
class Load {
 public:
  // Lists the tensors to fill, once it has checked them against the view.
  using Choose = absl::FunctionRef<absl::StatusOr<std::vector<NamedTensor>>(
      const CheckpointView&)>;

  Load(const ProcessGroup& group, absl::string_view operation,
       const std::string& path, const LoadOptions& options)
      : group_(group), operation_(operation), path_(path), options_(options) {}

  absl::Status Run(Choose choose) {
    const TraceSpan span("load");
    if (options_.report != nullptr) *options_.report = {};
    SHARDKIT_ASSIGN_OR_RETURN(shared_catalog_,
                              ShareCatalog(group_, operation_, path_));
    // Slow work is done between calls, and only its outcome is sent.
    const absl::Status opened = CatchExceptions([&] { return Open(choose); });
    SHARDKIT_RETURN_IF_ERROR(
        Agree(opened, [&](Signature& signature) { DescribeLoad(signature); }));
    const bool may_share = shared_->is_possible();
    if (may_share) SHARDKIT_RETURN_IF_ERROR(shared_->Plan());
    absl::Status status = shared_->Run(CatchExceptions(
        [&] { return reader_->Read(parts_, shared_->shared_names()); }));
    if (options_.report != nullptr) {
      options_.report->bytes_read =
          reader_->bytes_read() + shared_->bytes_read();
    }
    status = CatchExceptions([&] { return AfterWriting(status); });
    // One rank's error may have left its neighbours' tensors unfinished.
    if (may_share) SHARDKIT_RETURN_IF_ERROR(Agree(status, [](Signature&) {}));
    if (has_partial_) {
      SHARDKIT_RETURN_IF_ERROR(
          RunMoves(group_, operation_, [&](MoveList& list) {
            if (status.ok()) ListMovesToAddends(list);
            return status;
          }));
    }
    if (status.ok()) {
      status =
          CatchExceptions([&] { return AfterWriting(targets_.CheckTies()); });
    }
    return Agree(status, [](Signature&) {});
  }

 private:
  // One tensor on its way from the files to a layout.
  struct Item {
    const std::string* name;
    const DistributedTensor* tensor;
    // Its local tensors, except where ReadTargets gives others for tied
    // weights.
    std::vector<Tensor> outs = {};
    // If it is Partial, where its value is read, before it becomes addends.
    std::vector<Tensor> values = {};
  };

  absl::Status Agree(const absl::Status& own, Describe describe) const {
    return DoAndAgree(group_, operation_, [&] { return own; }, describe);
  }

  absl::Status OpenView() {
    SHARDKIT_ASSIGN_OR_RETURN(
        view_,
        CheckpointView::Of(
            path_, CatalogFor(path_, std::exchange(shared_catalog_, {}))));
    absl::StatusOr<CheckpointView::Pointer> mapped = view_;
    if (options_.mapping)
      mapped = CheckpointView::Forwards(view_, *options_.mapping);
    // A warning may be what explains an error.
    const std::vector<std::string>& warnings =
        (mapped.ok() ? *mapped : view_)->warnings;
    if (options_.report != nullptr) {
      options_.report->warnings = warnings;
    } else if (group_.rank() == GroupRank(0)) {
      for (const std::string& warning : warnings)
        absl::FPrintF(stderr, "shardkit: warning: %s\n", warning);
    }
    SHARDKIT_ASSIGN_OR_RETURN(view_, std::move(mapped));
    return absl::OkStatus();
  }

  absl::Status Open(Choose choose) {
    SHARDKIT_RETURN_IF_ERROR(OpenView());
    SHARDKIT_ASSIGN_OR_RETURN(const auto chosen, choose(*view_));
    for (const auto& [name, tensor] : chosen) {
      SHARDKIT_RETURN_IF_ERROR(AddItem({name, tensor}));
    }
    SHARDKIT_RETURN_IF_ERROR(targets_.CheckDisjoint());
    std::vector<SharedReading::Target> targets;
    for (const Item& item : items_) {
      const Layout& layout = item.tensor->layout();
      const std::vector<Tensor>& locals =
          IsPartial(layout) ? item.values : item.outs;
      SHARDKIT_RETURN_IF_ERROR(AddLocalParts(
          *item.name, layout, group_.global_rank(), locals, parts_));
      targets.push_back({item.name, layout, locals});
    }
    reader_ = TensorReader::Of(*view_);
    shared_.emplace(group_, operation_, *view_, std::move(targets));
    return group_.size() > 1 ? Identify() : absl::OkStatus();
  }

  // Finds what the ranks compare, besides headers and layouts.
  absl::Status Identify() {
    if (view_->base != nullptr) fingerprint_ = FingerprintOf(view_->lowered);
    // Shardkit's own headers hold checksums of all the data.
    if (view_->catalog->block_bytes > 0) return absl::OkStatus();
    std::vector<const std::string*> names;
    std::set<int> sources;
    for (const Item& item : items_) {
      if (view_->base == nullptr) {
        names.push_back(item.name);
        continue;
      }
      for (const MappedPiece& piece :
           view_->lowered.results.at(*item.name).pieces) {
        if (sources.insert(piece.source).second)
          names.push_back(&view_->lowered.sources[piece.source].name);
      }
    }
    SHARDKIT_ASSIGN_OR_RETURN(samples_,
                              ChecksumOfSamples(*view_->catalog, names));
    return absl::OkStatus();
  }

  absl::Status AddItem(Item item) {
    const Layout& layout = item.tensor->layout();
    SHARDKIT_RETURN_IF_ERROR(
        AboutTensor(*item.name, CheckRanks(layout, group_.communicator())));
    has_partial_ = has_partial_ || IsPartial(layout);
    for (const Tensor& local : item.tensor->local_tensors()) {
      SHARDKIT_ASSIGN_OR_RETURN(item.outs.emplace_back(),
                                targets_.Add(*item.name, local));
      if (!IsPartial(layout)) continue;
      SHARDKIT_ASSIGN_OR_RETURN(
          item.values.emplace_back(),
          Tensor::Empty(local.dtype(), local.shape().dims()));
    }
    items_.push_back(std::move(item));
    return absl::OkStatus();
  }

  void DescribeLoad(Signature& signature) const {
    for (const StoredFile& file : view_->catalog->files) {
      signature.Add("the checkpoint's next file, by its header's checksum",
                    file.header_checksum);
    }
    signature.Add("the mapping, by a hash of what it makes",
                  static_cast<int64_t>(fingerprint_));
    for (const Item& item : items_) {
      signature.SetSubject("");
      signature.Add("the next tensor's name", *item.name);
      if (signature.wants_text()) signature.SetSubject(TensorLabel(*item.name));
      DescribeLayout(signature, "the layout", item.tensor->layout());
    }
    signature.SetSubject("");
    signature.Add("the tensors", "no more");
    signature.Add("the checkpoint's data, by the checksum of samples of it",
                  samples_);
  }

  // The planner turns values into addends. No data leaves its rank.
  void ListMovesToAddends(MoveList& list) const {
    for (const Item& item : items_) {
      const Layout& layout = item.tensor->layout();
      if (!IsPartial(layout)) continue;
      list.AddMove(*item.name, {item.tensor->dtype()}, ValueLayout(layout));
      list.moves.back().to = layout;
      list.sources.insert(list.sources.end(), item.values.begin(),
                          item.values.end());
      list.AddTargets(item.outs);
    }
  }

  const ProcessGroup& group_;
  const absl::string_view operation_;
  const std::string& path_;
  const LoadOptions& options_;
  std::string shared_catalog_;
  CheckpointView::Pointer view_;
  std::vector<Item> items_;
  bool has_partial_ = false;
  ReadTargets targets_;
  std::vector<ReadPart> parts_;
  std::unique_ptr<TensorReader> reader_;
  std::optional<SharedReading> shared_;
  uint64_t fingerprint_ = 0;
  std::string samples_;
};

absl::StatusOr<std::set<std::string>> NamesToLoad(const CheckpointView& view,
                                                  const LoadOptions& options) {
  std::set<std::string> names;
  if (!options.names) {
    for (const auto& [name, type] : view.types) names.insert(names.end(), name);
    return names;
  }
  std::vector<Request> requests;
  for (const std::string& name : *options.names) {
    if (names.insert(name).second) requests.push_back({name, std::nullopt});
  }
  SHARDKIT_RETURN_IF_ERROR(CheckRequests(view, requests));
  return names;
}

// Loads into new tensors of type `Result`, with the specs that `rule` gives.
template <typename Result, typename Rule>
absl::StatusOr<std::map<std::string, Result>> LoadNew(
    const ProcessGroup& group, absl::string_view operation,
    const std::string& path, const Rule& rule, const LoadOptions& options) {
  const auto make = [&](const CheckpointView& view,
                        const std::string& name) -> absl::StatusOr<Result> {
    const TensorType& type = view.types.at(name);
    SHARDKIT_ASSIGN_OR_RETURN(auto spec, rule(name, type));
    if constexpr (std::is_same_v<Result, DTensor>) {
      if (view.base != nullptr) {
        SHARDKIT_ASSIGN_OR_RETURN(
            spec, view.lowered.results.at(name).WithSections(spec));
      }
    }
    return TensorFactory::WithoutLocals(spec, type.shape, {type.dtype},
                                        group.global_rank());
  };
  std::map<std::string, Result> results;
  const auto choose = [&](const CheckpointView& view)
      -> absl::StatusOr<std::vector<NamedTensor>> {
    SHARDKIT_ASSIGN_OR_RETURN(const auto names, NamesToLoad(view, options));
    for (const std::string& name : names) {
      absl::StatusOr<Result> result = make(view, name);
      if (!result.ok()) return AboutTensor(name, result.status());
      results.emplace_hint(results.end(), name, *std::move(result));
    }
    SHARDKIT_RETURN_IF_ERROR(TensorFactory::AllocateLocals(results));
    return DistributedDictView(results).entries();
  };
  SHARDKIT_RETURN_IF_ERROR(Load(group, operation, path, options).Run(choose));
  return results;
}

absl::Status LoadInto(const ProcessGroup& group, absl::string_view operation,
                      const std::string& path,
                      const DistributedDictView& tensors,
                      const LoadOptions& options) {
  const auto choose = [&](const CheckpointView& view)
      -> absl::StatusOr<std::vector<NamedTensor>> {
    std::set<std::string> unmet;
    if (options.names)
      unmet.insert(options.names->begin(), options.names->end());
    std::vector<NamedTensor> chosen;
    std::vector<Request> requests;
    for (const auto& [name, tensor] : tensors.entries()) {
      if (options.names && unmet.erase(*name) == 0) continue;
      SHARDKIT_RETURN_IF_ERROR(
          AboutTensor(*name, CheckLocals(*tensor, group.global_rank())));
      chosen.push_back({name, tensor});
      requests.push_back({*name, TensorType{tensor->dtype(), tensor->shape()}});
    }
    if (!unmet.empty()) {
      return Invalid("`names` has what `tensors` lacks: ",
                     QuoteSome(std::vector(unmet.begin(), unmet.end())));
    }
    SHARDKIT_RETURN_IF_ERROR(CheckRequests(view, requests));
    return chosen;
  };
  return Load(group, operation, path, options).Run(choose);
}

}  // namespace
}  // namespace internal

absl::StatusOr<ShardedTensorDict> LoadShardedTensors(
    const ProcessGroup& group, const std::string& path,
    const ShardingRule& rule, const LoadOptions& options) {
  return internal::LoadNew<ShardedTensor>(group, "LoadShardedTensors", path,
                                          rule, options);
}

absl::StatusOr<DTensorDict> LoadDTensors(const ProcessGroup& group,
                                         const std::string& path,
                                         const MeshRule& rule,
                                         const LoadOptions& options) {
  return internal::LoadNew<DTensor>(group, "LoadDTensors", path, rule, options);
}

absl::Status LoadCheckpointInto(const ProcessGroup& group,
                                const std::string& path,
                                const DistributedDictView& tensors) {
  return internal::LoadInto(group, "LoadCheckpointInto", path, tensors, {});
}

absl::Status LoadTensorsInto(const ProcessGroup& group, const std::string& path,
                             const DistributedDictView& tensors,
                             const LoadOptions& options) {
  return internal::LoadInto(group, "LoadTensorsInto", path, tensors, options);
}

}  // namespace shardkit
