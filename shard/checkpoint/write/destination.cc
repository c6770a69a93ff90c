#include "shardkit/shard/checkpoint/write/destination.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/checkpoint/format/file_names.h"
#include "shardkit/shard/checkpoint/format/json.h"
#include "shardkit/shard/checkpoint/format/safetensors/file_header.h"
#include "shardkit/shard/checkpoint/io/file.h"
#include "shardkit/shard/checkpoint/io/quoting.h"

namespace shardkit::internal {
namespace {

// The files that the old manifest lists, if there is one that can be read.
// Returns an error only for a later version, whose files we cannot know.
absl::StatusOr<std::map<std::string, Manifest::File>> ListedFiles(
    const std::string& directory) {
  std::map<std::string, Manifest::File> none;
  const absl::StatusOr<InputFile> file =
      InputFile::Open(directory + kManifestName);
  if (!file.ok() || file->size() > kMaxJsonBytes) return none;
  const absl::StatusOr<std::string> json = file->ReadString(0, file->size());
  absl::StatusOr<Manifest> manifest =
      json.ok() ? ParseManifest(*json) : json.status();
  if (absl::IsUnimplemented(manifest.status())) {
    return Annotate(manifest.status(), "cannot replace the checkpoint there");
  }
  if (!manifest.ok()) return none;
  return std::move(manifest->files);
}

// A file of ours says so in its header. A damaged one has to be listed.
bool IsOurs(const std::string& directory, const std::string& name,
            bool listed) {
  if (name == kManifestName) return true;
  if (!IsRankFile(name)) return false;
  const absl::StatusOr<FileHeader> file = ReadFileHeader(directory + name);
  return file.ok() ? file->header.metadata.count(kChecksumsKey) > 0 : listed;
}

absl::Status CheckUnrelated(const std::string& directory,
                            const std::string& name, const Manifest& manifest) {
  const absl::StatusOr<FileHeader> file = ReadFileHeader(directory + name);
  if (!file.ok()) return absl::OkStatus();
  for (const SafetensorsEntry& entry : file->header.tensors) {
    if (manifest.tensors.count(entry.name) == 0) continue;
    return absl::AlreadyExistsError(absl::StrCat(
        "the file ", Quote(name), " also has tensor ", Quote(entry.name),
        ", which PyTorch would mix into this checkpoint; move it, or save "
        "elsewhere"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Destination> Destination::Begin(const std::string& path,
                                               Replace replace,
                                               const Manifest* manifest) {
  SHARDKIT_ASSIGN_OR_RETURN(auto swap, DirectorySwap::Begin(path));
  const std::string directory = swap->directory();
  Destination destination(std::move(swap));
  SHARDKIT_ASSIGN_OR_RETURN(const auto names, ListDirectory(directory));
  SHARDKIT_ASSIGN_OR_RETURN(const auto listed, ListedFiles(directory));
  for (const std::string& name : names) {
    if (!IsCheckpointName(name)) {
      if (manifest != nullptr && IsSafetensorsName(name)) {
        SHARDKIT_RETURN_IF_ERROR(CheckUnrelated(directory, name, *manifest));
      }
    } else if (replace == Replace::kNothing) {
      return absl::AlreadyExistsError(
          absl::StrCat("it already has the file ", Quote(name)));
    } else if (replace == Replace::kOurs &&
               !IsOurs(directory, name, listed.count(name) > 0)) {
      return absl::AlreadyExistsError(
          absl::StrCat("the file ", Quote(name),
                       " is part of a checkpoint that Shardkit did not save; "
                       "move it, or save elsewhere"));
    } else {
      destination.old_files_.insert(name);
    }
  }
  return destination;
}

absl::Status Destination::WriteJson(const std::string& name,
                                    const std::string& json) const {
  const auto write = [&]() -> absl::Status {
    const auto bytes = static_cast<int64_t>(json.size());
    if (bytes > kMaxJsonBytes) {
      return Invalid("it would take ", bytes, " bytes, over the limit of ",
                     kMaxJsonBytes);
    }
    SHARDKIT_ASSIGN_OR_RETURN(AtomicFile file,
                              AtomicFile::Create(PathOf(name)));
    SHARDKIT_RETURN_IF_ERROR(file.Append(json.data(), bytes));
    return file.Commit();
  };
  return Annotate(write(), "file ", Quote(name));
}

absl::Status Destination::Commit(const Manifest& manifest) {
  SHARDKIT_RETURN_IF_ERROR(
      WriteJson(kManifestName, SerializeManifest(manifest)));
  std::set<std::string> names = {kManifestName};
  for (const auto& [name, file] : manifest.files) names.insert(name);
  return Commit(names);
}

}  // namespace shardkit::internal
