#include "shardkit/shard/checkpoint/catalog/discovery.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/checkpoint/catalog/take_state.h"
#include "shardkit/shard/checkpoint/format/file_names.h"
#include "shardkit/shard/checkpoint/format/hugging_face/model_index.h"
#include "shardkit/shard/checkpoint/format/json.h"
#include "shardkit/shard/checkpoint/format/pytorch/sharding_info.h"
#include "shardkit/shard/checkpoint/format/safetensors/file_header.h"
#include "shardkit/shard/checkpoint/format/shardkit/manifest.h"
#include "shardkit/shard/checkpoint/format/shardkit/save_links.h"
#include "shardkit/shard/checkpoint/io/damaged.h"
#include "shardkit/shard/checkpoint/io/file.h"
#include "shardkit/shard/checkpoint/io/quoting.h"

namespace shardkit::internal {
namespace {

// A `directory` here is empty or ends in a slash, and `Names` are sorted.
using Names = std::vector<std::string>;

bool Has(const Names& names, const std::string& name) {
  return std::binary_search(names.begin(), names.end(), name);
}

template <typename Predicate>
Names Select(const Names& names, Predicate predicate) {
  Names selected;
  for (const std::string& name : names) {
    if (predicate(name)) selected.push_back(name);
  }
  return selected;
}

absl::StatusOr<std::string> ReadJson(const std::string& path) {
  SHARDKIT_ASSIGN_OR_RETURN(const InputFile file, InputFile::Open(path));
  if (file.size() > kMaxJsonBytes) {
    return Damaged("it has ", file.size(), " bytes, over the limit of ",
                   kMaxJsonBytes);
  }
  SHARDKIT_ASSIGN_OR_RETURN(std::string json, file.ReadString(0, file.size()));
  if (absl::StartsWith(json, "version https://git-lfs")) {
    return Invalid(
        "this is a Git LFS pointer; fetch the real file with `git lfs pull`");
  }
  return json;
}

template <typename T>
absl::StatusOr<T> ParseFile(const std::string& directory,
                            const std::string& name,
                            absl::StatusOr<T> (*parse)(absl::string_view)) {
  const absl::StatusOr<std::string> json = ReadJson(directory + name);
  absl::StatusOr<T> parsed = json.ok() ? parse(*json) : json.status();
  if (parsed.ok()) return parsed;
  return Annotate(parsed.status(), "file ", Quote(name));
}

absl::Status AddFile(CatalogBuilder& builder, const std::string& directory,
                     const std::string& name) {
  absl::StatusOr<FileHeader> file = ReadFileHeader(directory + name);
  if (absl::IsNotFound(file.status())) {
    return Damaged("the file ", Quote(name),
                   " is missing, or is a broken link");
  }
  if (!file.ok()) return Annotate(file.status(), "file ", Quote(name));
  return Annotate(builder.AddFile(name, std::move(*file)), "file ",
                  Quote(name));
}

// Adds to the error for a `missing` file which tensor is incomplete without it.
absl::Status AddLostTensor(const absl::Status& missing,
                           CatalogBuilder builder) {
  const absl::Status lost = std::move(builder).Finish().status();
  if (lost.ok() || absl::IsResourceExhausted(lost)) return missing;
  return Damaged(missing.message(), ": ", lost.message());
}

absl::StatusOr<Catalog> OpenWithManifest(const std::string& directory,
                                         const Names& names) {
  SHARDKIT_ASSIGN_OR_RETURN(const Manifest manifest,
                            ParseFile(directory, kManifestName, ParseManifest));
  for (const std::string& name : Select(names, IsCheckpointName)) {
    if (name == kManifestName || manifest.files.count(name) > 0) continue;
    return Damaged("the file ", Quote(name), " is not in ", kManifestName,
                   ", so one of the two is stale; move it elsewhere");
  }
  CatalogBuilder builder(directory, &manifest);
  absl::Status missing;
  for (const auto& [name, file] : manifest.files) {
    if (Has(names, name)) {
      SHARDKIT_RETURN_IF_ERROR(AddFile(builder, directory, name));
    } else {
      missing.Update(Damaged("the file ", Quote(name), " is missing"));
    }
  }
  if (!missing.ok()) return AddLostTensor(missing, std::move(builder));
  return std::move(builder).Finish();
}

absl::StatusOr<Catalog> OpenWithIndex(const std::string& directory,
                                      const std::string& index_name) {
  SHARDKIT_ASSIGN_OR_RETURN(const ModelIndex index,
                            ParseFile(directory, index_name, ParseModelIndex));
  std::map<std::string, std::string> first_tensors;
  for (const auto& [tensor, file] : index)
    first_tensors.try_emplace(file, tensor);
  CatalogBuilder builder(directory, nullptr);
  for (const auto& [file, tensor] : first_tensors) {
    const absl::Status status = AddFile(builder, directory, file);
    if (!status.ok())
      return Annotate(status, "following the index to tensor ", Quote(tensor));
  }
  SHARDKIT_ASSIGN_OR_RETURN(Catalog catalog, std::move(builder).Finish());
  for (const auto& [tensor, file] : index) {
    const auto found = catalog.tensors.find(tensor);
    if (found == catalog.tensors.end() ||
        catalog.files[found->second.shards.front().file].name != file) {
      return Damaged(Quote(index_name), " puts tensor ", Quote(tensor), " in ",
                     Quote(file), ", which lacks it; one of the two is stale");
    }
  }
  return catalog;
}

// Returns an error if the directory has weights that its index does not list: a
// whole model, or per-rank files. No reader could tell which are the newer.
// Numbered parts that an earlier model left behind are harmless.
absl::Status CheckNoRival(const Catalog& indexed, const Names& usual) {
  std::set<absl::string_view> listed;
  for (const StoredFile& file : indexed.files) listed.insert(file.name);
  for (const std::string& name : usual) {
    if ((name != kModelName && !IsRankFile(name)) || listed.count(name) > 0)
      continue;
    return Damaged("the file ", Quote(name), " is not in ", kIndexName,
                   ", so one of the two is stale; move it elsewhere");
  }
  return absl::OkStatus();
}

// Without an index, only the names show that a part of a model is missing.
absl::Status CheckNumbering(const Names& files) {
  for (const std::string& name : files) {
    const std::optional<NumberedName> part = NumberedName::Parse(name);
    if (!part || IsRankFile(name)) continue;
    for (const int number : {part->number - 1, part->number + 1}) {
      const std::string next =
          NumberedName{part->stem, number, part->count}.ToString();
      if (number >= 1 && number <= part->count && !Has(files, next)) {
        return Damaged("the file ", Quote(next), " is missing");
      }
    }
  }
  return absl::OkStatus();
}

absl::Status ExplainAbsence(const Names& names) {
  if (names.empty())
    return Invalid("the directory is empty; expected *.safetensors files");
  for (const std::string& name : names) {
    if (!absl::StartsWith(name, kSavePrefix)) continue;
    return Invalid(
        "there is no checkpoint yet: a save to this directory was interrupted, "
        "or is still under way; saving again removes what it left in ",
        Quote(name));
  }
  for (const std::string& name : names) {
    for (const char* suffix : {".bin", ".pt", ".pth", ".ckpt", ".distcp"}) {
      if (!absl::EndsWith(name, suffix)) continue;
      return Invalid("there is no *.safetensors file, and ", Quote(name),
                     " is named like a PyTorch pickle; convert it to "
                     "safetensors with PyTorch");
    }
    if (absl::EndsWith(name, ".gguf")) {
      return Invalid("there is no *.safetensors file, and ", Quote(name),
                     " is named like a GGUF model");
    }
  }
  return Invalid("the directory has no *.safetensors file");
}

absl::StatusOr<Catalog> OpenDirectory(const std::string& directory) {
  SHARDKIT_ASSIGN_OR_RETURN(Names names, ListDirectory(directory + "."));
  names = Select(names, [&](const std::string& name) {
    return !IsStandIn(directory, name);
  });
  if (Has(names, kManifestName)) return OpenWithManifest(directory, names);
  const Names usual = Select(names, IsCheckpointName);
  if (Has(names, kIndexName)) {
    SHARDKIT_ASSIGN_OR_RETURN(Catalog catalog,
                              OpenWithIndex(directory, kIndexName));
    SHARDKIT_RETURN_IF_ERROR(CheckNoRival(catalog, usual));
    return catalog;
  }

  const Names indexes = Select(names, [](const std::string& name) {
    return absl::StrContains(name, ".safetensors") &&
           absl::EndsWith(name, kIndexSuffix) && !absl::StartsWith(name, "._");
  });
  if (usual.empty() && indexes.size() == 1)
    return OpenWithIndex(directory, indexes[0]);
  if (usual.empty() && indexes.size() > 1) {
    return Invalid("both ", Quote(indexes[0]), " and ", Quote(indexes[1]),
                   " are indexes; pass the path of one");
  }

  const Names files = usual.empty() ? Select(names, IsSafetensorsName) : usual;
  if (files.empty()) return ExplainAbsence(names);
  SHARDKIT_RETURN_IF_ERROR(CheckNumbering(files));
  CatalogBuilder builder(directory, nullptr);
  for (const std::string& name : files) {
    SHARDKIT_RETURN_IF_ERROR(AddFile(builder, directory, name));
  }
  return std::move(builder).Finish();
}

absl::StatusOr<Catalog> Open(const std::string& path) {
  SHARDKIT_RETURN_IF_ERROR(CheckPath(path));
  struct stat info = {};
  if (stat(path.c_str(), &info) != 0)
    return absl::ErrnoToStatus(errno, "cannot open it");
  if (S_ISDIR(info.st_mode))
    return OpenDirectory(path.back() == '/' ? path : path + "/");

  const std::string directory = path.substr(0, path.rfind('/') + 1);
  const std::string name = path.substr(directory.size());
  if (name == kManifestName) return OpenDirectory(directory);
  if (absl::EndsWith(name, kIndexSuffix)) return OpenWithIndex(directory, name);
  SHARDKIT_ASSIGN_OR_RETURN(FileHeader file, ReadFileHeader(path));
  // Opened alone, the first rank's file would seem to hold whole, smaller
  // tensors.
  if (IsRankFile(name) && file.header.metadata.count(kShardingInfoKey) > 0) {
    return Invalid(
        "this is one rank's part of a checkpoint; pass its directory");
  }
  CatalogBuilder builder(directory, nullptr);
  SHARDKIT_RETURN_IF_ERROR(builder.AddFile(name, std::move(file)));
  return std::move(builder).Finish();
}

}  // namespace

absl::StatusOr<Catalog> OpenCatalog(const std::string& path) {
  absl::StatusOr<Catalog> catalog =
      CatchExceptions([&]() -> absl::StatusOr<Catalog> {
        SHARDKIT_ASSIGN_OR_RETURN(Catalog found, Open(path));
        SHARDKIT_RETURN_IF_ERROR(TakeTrainingState(found));
        return found;
      });
  if (catalog.ok()) return catalog;
  return Annotate(catalog.status(), "opening ", Quote(path));
}

}  // namespace shardkit::internal
