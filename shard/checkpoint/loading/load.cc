#include "shardkit/shard/checkpoint/load.h"

#include <map>
#include <set>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/call/communicator.h"
#include "shardkit/shard/checkpoint/io/quoting.h"
#include "shardkit/shard/checkpoint/read/catalog.h"
#include "shardkit/shard/checkpoint/read/discovery.h"
#include "shardkit/shard/checkpoint/read/sample_data.h"
#include "shardkit/shard/checkpoint/read/shard_reader.h"
#include "shardkit/shard/checkpoint/view/request.h"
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
  // Lists the tensors to fill, once it has checked them against the catalog.
  using Choose = absl::FunctionRef<absl::StatusOr<std::vector<NamedTensor>>(
      const Catalog&)>;

  Load(const ProcessGroup& group, absl::string_view operation,
       const std::string& path)
      : group_(group), operation_(operation), path_(path) {}

  absl::Status Run(Choose choose) {
    // Slow work is done between calls, and only its outcome is sent.
    const absl::Status opened = CatchExceptions([&] { return Open(choose); });
    SHARDKIT_RETURN_IF_ERROR(
        Agree(opened, [&](Signature& signature) { DescribeLoad(signature); }));
    absl::Status status = CatchExceptions([&] { return AfterWriting(Read()); });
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
    return group_.communicator().Run(
        operation_, [&](Exchange&) { return own; }, describe);
  }

  absl::Status Open(Choose choose) {
    SHARDKIT_ASSIGN_OR_RETURN(catalog_, OpenCatalog(path_));
    const absl::StatusOr<std::vector<NamedTensor>> chosen = choose(catalog_);
    if (!chosen.ok())
      return Annotate(chosen.status(), "reading ", Quote(path_));
    std::vector<const std::string*> names;
    for (const auto& [name, tensor] : *chosen) {
      SHARDKIT_RETURN_IF_ERROR(AddItem({name, tensor}));
      names.push_back(name);
    }
    SHARDKIT_RETURN_IF_ERROR(targets_.CheckDisjoint());
    // Shardkit's own headers hold checksums of all the data.
    if (catalog_.block_bytes == 0 && group_.size() > 1) {
      SHARDKIT_ASSIGN_OR_RETURN(samples_, ChecksumOfSamples(catalog_, names));
    }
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
    for (const StoredFile& file : catalog_.files) {
      signature.Add("the checkpoint's next file, by its header's checksum",
                    file.header_checksum);
    }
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

  absl::Status Read() const {
    ShardReader reader(catalog_);
    for (const Item& item : items_) {
      const Layout& layout = item.tensor->layout();
      SHARDKIT_RETURN_IF_ERROR(
          reader.ReadLocals(*item.name, layout, group_.global_rank(),
                            IsPartial(layout) ? item.values : item.outs));
    }
    return absl::OkStatus();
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
  Catalog catalog_;
  std::vector<Item> items_;
  bool has_partial_ = false;
  ReadTargets targets_;
  std::string samples_;
};

absl::StatusOr<std::set<std::string>> NamesToLoad(const Catalog& catalog,
                                                  const LoadOptions& options) {
  std::set<std::string> names;
  if (!options.names) {
    for (const auto& [name, tensor] : catalog.tensors)
      names.insert(names.end(), name);
    return names;
  }
  std::vector<Request> requests;
  for (const std::string& name : *options.names) {
    if (names.insert(name).second) requests.push_back({name, std::nullopt});
  }
  SHARDKIT_RETURN_IF_ERROR(CheckRequests(catalog, requests));
  return names;
}

// Loads into new tensors of type `Result`, with the specs that `rule` gives.
template <typename Result, typename Rule>
absl::StatusOr<std::map<std::string, Result>> LoadNew(
    const ProcessGroup& group, absl::string_view operation,
    const std::string& path, const Rule& rule, const LoadOptions& options) {
  const auto make = [&](const std::string& name,
                        const StoredTensor& stored) -> absl::StatusOr<Result> {
    SHARDKIT_ASSIGN_OR_RETURN(const auto spec,
                              rule(name, {stored.dtype, stored.shape}));
    return TensorFactory::WithoutLocals(spec, stored.shape, {stored.dtype},
                                        group.global_rank());
  };
  std::map<std::string, Result> results;
  const auto choose =
      [&](const Catalog& catalog) -> absl::StatusOr<std::vector<NamedTensor>> {
    SHARDKIT_ASSIGN_OR_RETURN(const auto names, NamesToLoad(catalog, options));
    for (const std::string& name : names) {
      absl::StatusOr<Result> result = make(name, catalog.tensors.at(name));
      if (!result.ok()) return AboutTensor(name, result.status());
      results.emplace_hint(results.end(), name, *std::move(result));
    }
    SHARDKIT_RETURN_IF_ERROR(TensorFactory::AllocateLocals(results));
    return DistributedDictView(results).entries();
  };
  SHARDKIT_RETURN_IF_ERROR(Load(group, operation, path).Run(choose));
  return results;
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
  const auto choose = [&](const internal::Catalog& catalog)
      -> absl::StatusOr<std::vector<internal::NamedTensor>> {
    std::vector<internal::NamedTensor> entries = tensors.entries();
    std::vector<internal::Request> requests;
    for (const auto& [name, tensor] : entries) {
      SHARDKIT_RETURN_IF_ERROR(internal::AboutTensor(
          *name, internal::CheckLocals(*tensor, group.global_rank())));
      requests.push_back({*name, TensorType{tensor->dtype(), tensor->shape()}});
    }
    SHARDKIT_RETURN_IF_ERROR(internal::CheckRequests(catalog, requests));
    return entries;
  };
  return internal::Load(group, "LoadCheckpointInto", path).Run(choose);
}

}  // namespace shardkit
