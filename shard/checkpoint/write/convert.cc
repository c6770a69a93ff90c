#include "shardkit/shard/checkpoint/write/convert.h"

#include <sys/stat.h>

#include <cstddef>
#include <limits>
#include <set>
#include <utility>
#include <vector>

#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/checkpoint/format/file_names.h"
#include "shardkit/shard/checkpoint/format/hugging_face/model_index.h"
#include "shardkit/shard/checkpoint/format/safetensors/file_writer.h"
#include "shardkit/shard/checkpoint/io/quoting.h"
#include "shardkit/shard/checkpoint/read/shard_reader.h"
#include "shardkit/shard/checkpoint/write/destination.h"
#include "shardkit/shard/checkpoint/write/save_plan.h"

namespace shardkit::internal {
namespace {

// Writes files whose shards come from the input.
class Copier {
 public:
  Copier(const Catalog& input, const ConvertOptions& options)
      : reader_(input), options_(options) {}

  absl::StatusOr<Manifest::File> Write(const std::string& path,
                                       const FilePlan& plan) {
    return WriteFile(
        path, plan, [&](const std::string& name, const Box& box, Sink sink) {
          return reader_.Stream(name, box,
                                [&](const Box&, const ConstTensorView& slab) {
                                  SHARDKIT_RETURN_IF_ERROR(sink(slab));
                                  options_.progress(slab.num_bytes());
                                  return absl::OkStatus();
                                });
        });
  }

 private:
  ShardReader reader_;
  const ConvertOptions& options_;
};

Replace ReplaceOf(const ConvertOptions& options) {
  return options.replace ? Replace::kAny : Replace::kNothing;
}

// Files of whole tensors, in the order of their names.
std::vector<FilePlan> Pack(const Catalog& input, int64_t max_file_bytes) {
  FilePlan blank;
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
  return Annotate(CatchExceptions(work), "writing ", Quote(path));
}

}  // namespace

absl::Status ConvertToFile(const Catalog& input, const std::string& path,
                           const ConvertOptions& options) {
  return Writing(path, [&] {
    struct stat info = {};
    if (!options.replace && lstat(path.c_str(), &info) == 0) {
      return absl::AlreadyExistsError("it already exists");
    }
    const std::string directory = path.substr(0, path.rfind('/') + 1);
    if (IsSafetensorsName(path.substr(directory.size())) &&
        lstat((directory + kManifestName).c_str(), &info) == 0) {
      return absl::AlreadyExistsError(
          "its directory holds a sharded checkpoint, which another safetensors "
          "file would spoil; write it elsewhere");
    }
    return Copier(input, options)
        .Write(path, Pack(input, std::numeric_limits<int64_t>::max()).front())
        .status();
  });
}

absl::Status ConvertToModel(const Catalog& input, const std::string& path,
                            int64_t max_file_bytes,
                            const ConvertOptions& options) {
  return Writing(path, [&]() -> absl::Status {
    const std::vector<FilePlan> files = Pack(input, max_file_bytes);
    const int count = static_cast<int>(files.size());
    SHARDKIT_ASSIGN_OR_RETURN(
        Destination destination,
        Destination::Begin(path, ReplaceOf(options), nullptr));
    Copier copier(input, options);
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

absl::Status ConvertToRanks(const Catalog& input, const std::string& path,
                            int ranks, LayoutRule rule,
                            const ConvertOptions& options) {
  return Writing(path, [&]() -> absl::Status {
    std::vector<TensorToSave> tensors;
    for (const auto& [name, tensor] : input.tensors) {
      absl::StatusOr<Layout> layout = rule(name, tensor.shape);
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
    Copier copier(input, options);
    for (int rank = 0; rank < ranks; ++rank) {
      for (const auto& [name, file] : plan.FilesOf(rank)) {
        SHARDKIT_ASSIGN_OR_RETURN(manifest.files[name],
                                  copier.Write(destination.PathOf(name), file));
      }
    }
    return destination.Commit(manifest);
  });
}

}  // namespace shardkit::internal
