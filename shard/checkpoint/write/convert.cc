#include "shardkit/shard/checkpoint/convert.h"

#include <sys/stat.h>

#include <cstddef>
#include <limits>
#include <set>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/match.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/checkpoint/format/file_names.h"
#include "shardkit/shard/checkpoint/format/hugging_face/model_index.h"
#include "shardkit/shard/checkpoint/format/safetensors/file_writer.h"
#include "shardkit/shard/checkpoint/io/quoting.h"
#include "shardkit/shard/checkpoint/read/catalog.h"
#include "shardkit/shard/checkpoint/write/destination.h"
#include "shardkit/shard/checkpoint/write/file_copier.h"
#include "shardkit/shard/checkpoint/write/save_plan.h"
#include "shardkit/shard/spec/mesh_sharding_spec.h"
#include "shardkit/shard/spec/tiling.h"

namespace shardkit::internal {
namespace {

constexpr int kMaxConvertRanks = 99'999;

Replace ReplaceOf(const ConvertOptions& options) {
  return options.replace ? Replace::kAny : Replace::kNothing;
}

// Files of whole tensors, in the order of their names.
std::vector<FilePlan> Pack(const Catalog& input, int64_t max_file_bytes) {
  FilePlan blank;
  blank.mode = AtomicFile::Mode::kHidden;
  blank.metadata = input.metadata;
  blank.metadata.try_emplace("format", "pt");
  // Upper bounds on the JSON, whose numbers have at most 19 digits.
  const auto text_bytes = [](const std::string& text) {
    return static_cast<int64_t>(QuoteJson(text).size()) + 1;
  };
  constexpr int64_t kHeaderBytes = 40;
  constexpr int64_t kEntryBytes = 96;
  int64_t blank_bytes = kHeaderBytes;
  for (const auto& [key, value] : blank.metadata)
    blank_bytes += text_bytes(key) + text_bytes(value);

  std::vector<FilePlan> files = {blank};
  int64_t used = blank_bytes;
  for (const auto& [name, tensor] : input.tensors) {
    const int64_t bytes = tensor.bytes + kEntryBytes + text_bytes(name) +
                          static_cast<int64_t>(tensor.shape.ToString().size());
    if (!files.back().shards.empty() && bytes > max_file_bytes - used) {
      files.push_back(blank);
      used = blank_bytes;
    }
    files.back().shards[name] = {tensor.dtype, Box::Whole(tensor.shape)};
    used += bytes;
  }
  return files;
}

absl::Status Writing(const std::string& path,
                     absl::FunctionRef<absl::Status()> work) {
  // Made first, so that nothing can fail once the output is in place.
  const std::string quoted = Quote(path);
  return Annotate(CatchExceptions(work), "writing ", quoted);
}

absl::Status ConvertToFile(const Catalog& input, const std::string& path,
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
    FilePlan plan = Pack(input, std::numeric_limits<int64_t>::max()).front();
    plan.mode = options.replace ? AtomicFile::Mode::kReplace
                                : AtomicFile::Mode::kCreate;
    return FileCopier(input, options.progress).Write(path, plan).status();
  });
}

absl::Status ConvertToModel(const Catalog& input, const std::string& path,
                            const ConvertOptions& options) {
  return Writing(path, [&]() -> absl::Status {
    const std::vector<FilePlan> files = Pack(input, options.max_file_bytes);
    const int count = static_cast<int>(files.size());
    SHARDKIT_ASSIGN_OR_RETURN(
        Destination destination,
        Destination::Begin(path, ReplaceOf(options), nullptr));
    FileCopier copier(input, options.progress);
    std::set<std::string> names;
    ModelIndex index;
    for (int i = 0; i < count; ++i) {
      const std::string name =
          count == 1 ? kModelName
                     : NumberedName{"model", i + 1, count}.ToString();
      SHARDKIT_RETURN_IF_ERROR(
          copier.Write(destination.PathOf(name), files[i]).status());
      names.insert(name);
      for (const auto& [tensor, shard] : files[i].shards) index[tensor] = name;
    }
    if (count > 1) {
      SHARDKIT_RETURN_IF_ERROR(destination.WriteJson(
          kIndexName, SerializeModelIndex(index, input.total_bytes)));
      names.insert(kIndexName);
    }
    return destination.Commit(names);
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
        Destination::Begin(path, ReplaceOf(options), &manifest));
    FileCopier copier(input, options.progress);
    for (int rank = 0; rank < ranks; ++rank) {
      for (auto& [name, file] : plan.FilesOf(rank)) {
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
    if (to_file) return internal::ConvertToFile(catalog, path, options);
    return options.ranks > 0 ? internal::ConvertToRanks(catalog, path, options)
                             : internal::ConvertToModel(catalog, path, options);
  });
}

}  // namespace shardkit
