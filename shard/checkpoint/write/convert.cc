#include "shardkit/shard/checkpoint/convert.h"

#include <sys/stat.h>

#include <algorithm>
#include <cstddef>
#include <limits>
#include <map>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/match.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/checkpoint/format/file_names.h"
#include "shardkit/shard/checkpoint/format/safetensors/file_writer.h"
#include "shardkit/shard/checkpoint/format/shardkit/originals.h"
#include "shardkit/shard/checkpoint/view/view.h"
#include "shardkit/shard/checkpoint/write/destination.h"
#include "shardkit/shard/checkpoint/write/file_copier.h"
#include "shardkit/shard/checkpoint/write/model_plan.h"
#include "shardkit/shard/checkpoint/write/save_plan.h"
#include "shardkit/shard/checkpoint/write/side_files.h"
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

// Only the first file gets it, since it grows with the number of tensors.
void RecordOriginals(const CheckpointView& input, FilePlan& first) {
  if (!input.originals.empty()) first.metadata[kOriginalsKey] = input.originals;
}

absl::StatusOr<ModelPlan> PlanConvertedModel(const CheckpointView& input,
                                             int64_t max_file_bytes) {
  if (!input.originals.empty()) {
    const std::string entry =
        QuoteJson(kOriginalsKey) + ":" + QuoteJson(input.originals) + ",";
    max_file_bytes = std::max<int64_t>(
        max_file_bytes - static_cast<int64_t>(entry.size()), 1);
  }
  SHARDKIT_ASSIGN_OR_RETURN(
      ModelPlan model,
      ModelPlan::Create(input.types, input.catalog->metadata, max_file_bytes));
  RecordOriginals(input, model.files.begin()->second);
  return model;
}

absl::Status CarrySideFiles(const CheckpointView& input,
                            const std::string& path,
                            const ConvertOptions& options) {
  if (!options.side_files) return absl::OkStatus();
  // A lone file may lie among others that have nothing to do with it.
  struct stat info = {};
  const bool is_directory =
      stat(input.path.c_str(), &info) == 0 && S_ISDIR(info.st_mode);
  if (!is_directory && !input.ConfigPath()) return absl::OkStatus();
  const std::string& directory = input.catalog->directory;
  SHARDKIT_ASSIGN_OR_RETURN(const SideFiles files,
                            CopySideFiles(directory.empty() ? "." : directory,
                                          path, input.config_dtype));
  if (!options.note) return absl::OkStatus();
  if (!files.copied.empty()) options.note("copied " + QuoteSome(files.copied));
  for (const std::string& warning : files.warnings) options.note(warning);
  return absl::OkStatus();
}

// Adds the side files to what `write_weights` writes and commits. They come
// last, so that a failure leaves none. But weights that are written in place
// cannot be replaced, so there a kill must not leave them without these files.
absl::Status FillDirectory(const CheckpointView& input, const std::string& path,
                           const ConvertOptions& options, bool in_place,
                           absl::FunctionRef<absl::Status()> write_weights) {
  const auto carry = [&] { return CarrySideFiles(input, path, options); };
  if (in_place) SHARDKIT_RETURN_IF_ERROR(carry());
  SHARDKIT_RETURN_IF_ERROR(write_weights());
  if (in_place) return absl::OkStatus();
  return Annotate(CatchExceptions(carry), "the new weights are in place, but");
}

absl::Status ConvertToFile(const CheckpointView& input, const std::string& path,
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
        PlanConvertedModel(input, std::numeric_limits<int64_t>::max()));
    FilePlan& plan = model.files.begin()->second;
    plan.mode = options.replace ? AtomicFile::Mode::kReplace
                                : AtomicFile::Mode::kCreate;
    return FileCopier(input, options.progress).Write(path, plan).status();
  });
}

absl::Status ConvertToModel(const CheckpointView& input,
                            const std::string& path,
                            const ConvertOptions& options) {
  return Writing(path, [&]() -> absl::Status {
    SHARDKIT_ASSIGN_OR_RETURN(
        const ModelPlan model,
        PlanConvertedModel(input, options.max_file_bytes));
    SHARDKIT_ASSIGN_OR_RETURN(
        Destination destination,
        Destination::Begin(path, ReplaceOf(options), model));
    return FillDirectory(
        input, path, options, destination.in_place(), [&]() -> absl::Status {
          FileCopier copier(input, options.progress);
          for (const auto& [name, file] : model.files) {
            SHARDKIT_RETURN_IF_ERROR(
                copier.Write(destination.PathOf(name), file).status());
          }
          return destination.Commit(model);
        });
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

absl::Status ConvertToRanks(const CheckpointView& input,
                            const std::string& path,
                            const ConvertOptions& options) {
  const int ranks = options.ranks;
  return Writing(path, [&]() -> absl::Status {
    std::vector<TensorToSave> tensors;
    for (const auto& [name, tensor] : input.types) {
      absl::StatusOr<Layout> layout = ChooseLayout(name, tensor, options);
      if (!layout.ok())
        return Annotate(layout.status(), "tensor ", Quote(name));
      tensors.push_back({name, tensor.dtype, *std::move(layout)});
    }
    std::vector<GlobalRank> members(ranks);
    for (int rank = 0; rank < ranks; ++rank) members[rank] = GlobalRank(rank);
    SHARDKIT_ASSIGN_OR_RETURN(
        const SavePlan plan,
        SavePlan::Create(tensors, members, input.catalog->metadata));
    Manifest manifest = plan.manifest();
    SHARDKIT_ASSIGN_OR_RETURN(
        Destination destination,
        Destination::Begin(path, ReplaceOf(options), manifest));
    return FillDirectory(
        input, path, options, destination.in_place(), [&]() -> absl::Status {
          FileCopier copier(input, options.progress);
          for (int rank = 0; rank < ranks; ++rank) {
            std::map<std::string, FilePlan> files = plan.FilesOf(rank);
            if (rank == 0) RecordOriginals(input, files.begin()->second);
            for (auto& [name, file] : files) {
              file.hash_first = destination.hash_first();
              SHARDKIT_RETURN_IF_ERROR(copier.Queue(destination.PathOf(name),
                                                    std::move(file),
                                                    manifest.files[name]));
            }
          }
          SHARDKIT_RETURN_IF_ERROR(copier.Flush());
          return destination.Commit(manifest);
        });
  });
}

void NoteWhatIsLeftOut(const Catalog& input, const ConvertOptions& options) {
  if (!options.note) return;
  std::vector<std::string> names;
  names.reserve(input.values.size());
  for (const auto& [name, value] : input.values) names.push_back(name);
  if (!names.empty()) {
    options.note("did not write the plain values " + QuoteSome(names));
  }
  if (!input.hidden.empty()) options.note("did not write the ranks' own state");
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
    const internal::CheckpointView& view = internal::ViewOf(input);
    internal::NoteWhatIsLeftOut(*view.catalog, options);
    if (to_file) return internal::ConvertToFile(view, path, options);
    return options.ranks > 0 ? internal::ConvertToRanks(view, path, options)
                             : internal::ConvertToModel(view, path, options);
  });
}

}  // namespace shardkit
