#include "shardkit/shard/checkpoint/convert.h"

#include <sys/stat.h>

#include <cstddef>
#include <limits>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/match.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/checkpoint/format/file_names.h"
#include "shardkit/shard/checkpoint/format/safetensors/file_writer.h"
#include "shardkit/shard/checkpoint/io/quoting.h"
#include "shardkit/shard/checkpoint/read/catalog.h"
#include "shardkit/shard/checkpoint/write/destination.h"
#include "shardkit/shard/checkpoint/write/file_copier.h"
#include "shardkit/shard/checkpoint/write/model_plan.h"
#include "shardkit/shard/checkpoint/write/save_plan.h"
#include "shardkit/shard/spec/mesh_sharding_spec.h"
#include "shardkit/shard/spec/tiling.h"

namespace shardkit::internal {
namespace {

constexpr int kMaxConvertRanks = 99'999;

Replace ReplaceOf(const ConvertOptions& options) {
  return options.replace ? Replace::kAny : Replace::kNothing;
}

absl::Status Writing(const std::string& path,
                     absl::FunctionRef<absl::Status()> work) {
  // Made first, so that nothing can fail once the output is in place.
  const std::string quoted = Quote(path);
  return Annotate(CatchExceptions(work), "writing ", quoted);
}

absl::Status ConvertToFile(const Checkpoint& input, const std::string& path,
                           const ConvertOptions& options) {
  return Writing(path, [&] {
    struct stat info = {};
    const std::string directory = path.substr(0, path.rfind('/') + 1);
    if (IsSafetensorsName(path.substr(directory.size())) &&
        lstat((directory + kManifestName).c_str(), &info) == 0) {
      return absl::AlreadyExistsError(
          "its directory holds a sharded checkpoint, which another safetensors "
          "file would spoil; write it elsewhere");
    }
    SHARDKIT_ASSIGN_OR_RETURN(
        ModelPlan model,
        ModelPlan::Create(input.tensors(), input.metadata(),
                          std::numeric_limits<int64_t>::max()));
    FilePlan& plan = model.files.begin()->second;
    plan.mode = options.replace ? AtomicFile::Mode::kReplace
                                : AtomicFile::Mode::kCreate;
    return FileCopier(CatalogOf(input), options.progress)
        .Write(path, plan)
        .status();
  });
}

absl::Status ConvertToModel(const Checkpoint& input, const std::string& path,
                            const ConvertOptions& options) {
  return Writing(path, [&]() -> absl::Status {
    SHARDKIT_ASSIGN_OR_RETURN(
        const ModelPlan model,
        ModelPlan::Create(input.tensors(), input.metadata(),
                          options.max_file_bytes));
    SHARDKIT_ASSIGN_OR_RETURN(
        Destination destination,
        Destination::Begin(path, ReplaceOf(options), model));
    FileCopier copier(CatalogOf(input), options.progress);
    for (const auto& [name, file] : model.files) {
      SHARDKIT_RETURN_IF_ERROR(
          copier.Write(destination.PathOf(name), file).status());
    }
    return destination.Commit(model);
  });
}

absl::StatusOr<Layout> ChooseLayout(const std::string& name,
                                    const TensorType& type,
                                    const ConvertOptions& options) {
  if (!options.layout) {
    if (type.shape.ndim() == 0) return Layout::Whole(type.shape, GlobalRank(0));
    SHARDKIT_ASSIGN_OR_RETURN(const Mesh mesh, Mesh::Create({options.ranks}));
    SHARDKIT_ASSIGN_OR_RETURN(const auto spec,
                              MeshShardingSpec::Create(mesh, {Shard(0)}));
    return spec.BuildLayout(type.shape);
  }
  SHARDKIT_ASSIGN_OR_RETURN(Layout layout, options.layout(name, type));
  if (layout.shape() != type.shape) {
    return Invalid("its shape is ", type.shape.ToString(),
                   ", but its layout is for ", layout.shape().ToString());
  }
  for (const LocalTensor& local : layout.tiling().locals) {
    const int rank = local.rank.value();
    if (rank >= 0 && rank < options.ranks) continue;
    return Invalid("its layout has rank ", rank, "; expected 0 to ",
                   options.ranks - 1);
  }
  return layout;
}

absl::Status ConvertToRanks(const Catalog& input, const std::string& path,
                            const ConvertOptions& options) {
  const int ranks = options.ranks;
  return Writing(path, [&]() -> absl::Status {
    std::vector<TensorToSave> tensors;
    for (const auto& [name, tensor] : input.tensors) {
      absl::StatusOr<Layout> layout =
          ChooseLayout(name, {tensor.dtype, tensor.shape}, options);
      if (!layout.ok())
        return Annotate(layout.status(), "tensor ", Quote(name));
      tensors.push_back({name, tensor.dtype, *std::move(layout)});
    }
    std::vector<GlobalRank> members(ranks);
    for (int rank = 0; rank < ranks; ++rank) members[rank] = GlobalRank(rank);
    SHARDKIT_ASSIGN_OR_RETURN(
        const SavePlan plan,
        SavePlan::Create(tensors, members, input.metadata));
    Manifest manifest = plan.manifest();
    SHARDKIT_ASSIGN_OR_RETURN(
        Destination destination,
        Destination::Begin(path, ReplaceOf(options), manifest));
    FileCopier copier(input, options.progress);
    for (int rank = 0; rank < ranks; ++rank) {
      for (auto& [name, file] : plan.FilesOf(rank)) {
        file.hash_first = destination.hash_first();
        SHARDKIT_RETURN_IF_ERROR(copier.Queue(
            destination.PathOf(name), std::move(file), manifest.files[name]));
      }
    }
    SHARDKIT_RETURN_IF_ERROR(copier.Flush());
    return destination.Commit(manifest);
  });
}

absl::Status CheckConvertOptions(bool to_file, const ConvertOptions& options) {
  if (options.ranks < 0 || options.ranks > kMaxConvertRanks) {
    return Invalid("`ranks` is ", options.ranks, "; expected 1 to ",
                   kMaxConvertRanks, ", or 0 for whole tensors");
  }
  if (options.max_file_bytes < 1) {
    return Invalid("`max_file_bytes` is ", options.max_file_bytes,
                   "; expected at least 1");
  }
  if (options.ranks == 0 && options.layout) {
    return Invalid("a `layout` needs `ranks`");
  }
  if (options.ranks > 0 && to_file) {
    return Invalid("`ranks` needs a directory to write to, not one file");
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace shardkit::internal

namespace shardkit {

absl::Status ConvertCheckpoint(const Checkpoint& input, const std::string& path,
                               const ConvertOptions& options) {
  return internal::CatchExceptions([&]() -> absl::Status {
    const bool to_file = absl::EndsWith(path, ".safetensors");
    SHARDKIT_RETURN_IF_ERROR(internal::Writing(
        path, [&] { return internal::CheckConvertOptions(to_file, options); }));
    const internal::Catalog& catalog = internal::CatalogOf(input);
    if (to_file) return internal::ConvertToFile(input, path, options);
    return options.ranks > 0 ? internal::ConvertToRanks(catalog, path, options)
                             : internal::ConvertToModel(input, path, options);
  });
}

}  // namespace shardkit
