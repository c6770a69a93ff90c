#include "shardkit/shard/checkpoint/load.h"

#include <cstddef>
#include <map>
#include <set>
#include <utility>

#include "absl/functional/function_ref.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/call/communicator.h"
#include "shardkit/shard/checkpoint/io/quoting.h"
#include "shardkit/shard/checkpoint/read/catalog.h"
#include "shardkit/shard/checkpoint/read/discovery.h"
#include "shardkit/shard/checkpoint/read/request.h"
#include "shardkit/shard/checkpoint/read/shard_reader.h"
#include "shardkit/shard/internal/binding.h"
#include "shardkit/shard/internal/check_locals.h"
#include "shardkit/shard/internal/describe.h"
#include "shardkit/shard/internal/dtensor_blueprint.h"
#include "shardkit/shard/internal/move_tensors.h"
#include "shardkit/shard/internal/sharded_blueprint.h"
#include "shardkit/shard/plan/allocate_locals.h"
#include "shardkit/shard/plan/planner.h"
#include "shardkit/shard/spec/tiling.h"

namespace shardkit {
namespace internal {
namespace {

// One tensor on its way from the files to a layout.
struct Item {
  std::string name;
  DType dtype;
  Layout layout;
  std::vector<Tensor> locals;
  std::vector<Tensor> read_into = {};  // The locals, or stand-ins for them.

  bool partial() const { return layout.tiling().addends > 1; }
};

using Items = std::vector<Item>;

// The same boxes on the same ranks, each holding the value and not an addend.
Layout ValueLayout(const Layout& layout) {
  Tiling tiling = layout.tiling();
  tiling.addends = 1;
  tiling.op = ReduceOp::kSum;
  tiling.divisor = 1;
  return Layout(std::move(tiling));
}

// Has the planner turn the values that were read into addends, on each rank.
absl::Status MakeAddends(const ProcessGroup& group, absl::string_view operation,
                         const Items& items) {
  std::vector<Source> sources;
  std::map<std::string, const Item*> by_name;
  for (const Item& item : items) {
    if (!item.partial()) continue;
    sources.push_back(
        {item.name, {item.dtype}, ValueLayout(item.layout), item.read_into});
    by_name[item.name] = &item;
  }
  if (sources.empty()) return absl::OkStatus();
  return MoveAll(group, operation, sources,
                 [&](const Source& source) -> absl::StatusOr<Target> {
                   const Item& item = *by_name.at(source.name);
                   return Target(item.layout, TensorViews(item.locals));
                 })
      .status();
}

absl::Status PrepareTargets(const ProcessGroup& group, Items& items,
                            ReadTargets& targets) {
  for (Item& item : items) {
    SHARDKIT_RETURN_IF_ERROR(
        AboutTensor(item.name, CheckRanks(item.layout, group.communicator())));
    for (const Tensor& local : item.locals) {
      SHARDKIT_ASSIGN_OR_RETURN(
          item.read_into.emplace_back(),
          item.partial() ? Tensor::Empty(item.dtype, local.shape().dims())
                         : targets.Add(item.name, local));
    }
  }
  return targets.CheckDisjoint();
}

// Agrees on the checkpoint and on the items that `choose` lists, reads them,
// and agrees on the outcome.
absl::StatusOr<Items> Load(
    const ProcessGroup& group, absl::string_view operation,
    const std::string& path,
    absl::FunctionRef<absl::StatusOr<Items>(const Catalog&)> choose) {
  const absl::StatusOr<Catalog> catalog = OpenCatalog(path);
  Items items;
  ReadTargets targets;
  const auto prepare = [&](Exchange&) -> absl::Status {
    SHARDKIT_RETURN_IF_ERROR(catalog.status());
    absl::StatusOr<Items> chosen = choose(*catalog);
    if (!chosen.ok()) return Annotate(chosen.status(), "reading ", Quote(path));
    items = *std::move(chosen);
    return PrepareTargets(group, items, targets);
  };
  const auto describe = [&](Signature& signature) {
    for (const StoredFile& file : catalog->files) {
      signature.Add("the checkpoint's next file, by its header's checksum",
                    file.header_checksum);
    }
    for (const Item& item : items) {
      signature.SetSubject("");
      signature.Add("the next tensor's name", item.name);
      if (signature.wants_text()) signature.SetSubject(TensorLabel(item.name));
      DescribeLayout(signature, "the layout", item.layout);
    }
  };
  SHARDKIT_RETURN_IF_ERROR(
      group.communicator().Call(operation, prepare, describe));

  const absl::Status read = CatchExceptions([&]() -> absl::Status {
    ShardReader reader(*catalog);
    for (const Item& item : items) {
      SHARDKIT_RETURN_IF_ERROR(reader.ReadLocals(
          item.name, item.layout, group.global_rank(), item.read_into));
    }
    return targets.CheckTies();
  });
  SHARDKIT_RETURN_IF_ERROR(group.communicator().Call(
      operation, [&](Exchange&) { return AfterWriting(read); },
      [](Signature&) {}));
  SHARDKIT_RETURN_IF_ERROR(MakeAddends(group, operation, items));
  return items;
}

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

// Gives the items their local tensors.
absl::Status Allocate(Items& items, GlobalRank rank) {
  std::vector<LocalsRequest> requests;
  requests.reserve(items.size());
  for (const Item& item : items) {
    requests.push_back({item.name, &item.layout, {item.dtype}});
  }
  SHARDKIT_ASSIGN_OR_RETURN(auto locals, AllocateLocals(requests, rank));
  for (size_t i = 0; i < items.size(); ++i)
    items[i].locals = std::move(locals[i]);
  return absl::OkStatus();
}

template <typename Result, typename Blueprint>
absl::StatusOr<std::map<std::string, Result>> LoadNew(
    const ProcessGroup& group, absl::string_view operation,
    const std::string& path, const LoadOptions& options,
    absl::FunctionRef<absl::StatusOr<Blueprint>(const std::string&,
                                                const StoredTensor&)>
        draw) {
  std::vector<Blueprint> blueprints;
  const auto choose = [&](const Catalog& catalog) -> absl::StatusOr<Items> {
    SHARDKIT_ASSIGN_OR_RETURN(const auto names, NamesToLoad(catalog, options));
    Items items;
    for (const std::string& name : names) {
      const StoredTensor& tensor = catalog.tensors.at(name);
      absl::StatusOr<Blueprint> blueprint = draw(name, tensor);
      SHARDKIT_RETURN_IF_ERROR(AboutTensor(name, blueprint.status()));
      items.push_back({name, tensor.dtype, blueprint->layout(), {}});
      blueprints.push_back(*std::move(blueprint));
    }
    SHARDKIT_RETURN_IF_ERROR(Allocate(items, group.global_rank()));
    return items;
  };
  SHARDKIT_ASSIGN_OR_RETURN(Items items, Load(group, operation, path, choose));
  std::map<std::string, Result> results;
  for (size_t i = 0; i < items.size(); ++i) {
    results.emplace(std::move(items[i].name),
                    blueprints[i].Build(std::move(items[i].locals)));
  }
  return results;
}

}  // namespace
}  // namespace internal

absl::StatusOr<ShardedTensorDict> LoadShardedTensors(
    const ProcessGroup& group, const std::string& path,
    const ShardingRule& rule, const LoadOptions& options) {
  using Blueprint = internal::ShardedBlueprint;
  return internal::LoadNew<ShardedTensor, Blueprint>(
      group, "LoadShardedTensors", path, options,
      [&](const std::string& name,
          const internal::StoredTensor& tensor) -> absl::StatusOr<Blueprint> {
        SHARDKIT_ASSIGN_OR_RETURN(const auto spec,
                                  rule(name, {tensor.dtype, tensor.shape}));
        return Blueprint::FromSpec(spec, tensor.shape, {tensor.dtype}, {},
                                   group.global_rank());
      });
}

absl::StatusOr<DTensorDict> LoadDTensors(const ProcessGroup& group,
                                         const std::string& path,
                                         const MeshRule& rule,
                                         const LoadOptions& options) {
  using Blueprint = internal::DTensorBlueprint;
  return internal::LoadNew<DTensor, Blueprint>(
      group, "LoadDTensors", path, options,
      [&](const std::string& name,
          const internal::StoredTensor& tensor) -> absl::StatusOr<Blueprint> {
        SHARDKIT_ASSIGN_OR_RETURN(const auto spec,
                                  rule(name, {tensor.dtype, tensor.shape}));
        return Blueprint::Create(spec, tensor.shape, {tensor.dtype},
                                 group.global_rank());
      });
}

absl::Status LoadCheckpointInto(const ProcessGroup& group,
                                const std::string& path,
                                const DistributedDictView& tensors) {
  const auto choose =
      [&](const internal::Catalog& catalog) -> absl::StatusOr<internal::Items> {
    std::vector<internal::Request> requests;
    internal::Items items;
    for (const auto& [name, tensor] : tensors.entries()) {
      SHARDKIT_RETURN_IF_ERROR(internal::AboutTensor(
          *name, internal::CheckLocals(*tensor, group.global_rank())));
      requests.push_back({*name, TensorType{tensor->dtype(), tensor->shape()}});
      items.push_back(
          {*name, tensor->dtype(), tensor->layout(), tensor->local_tensors()});
    }
    SHARDKIT_RETURN_IF_ERROR(internal::CheckRequests(catalog, requests));
    return items;
  };
  return internal::Load(group, "LoadCheckpointInto", path, choose).status();
}

}  // namespace shardkit
