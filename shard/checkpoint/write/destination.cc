#include "shardkit/shard/checkpoint/write/destination.h"

#include <optional>
#include <vector>

#include "absl/strings/str_cat.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/checkpoint/format/file_names.h"
#include "shardkit/shard/checkpoint/format/json.h"
#include "shardkit/shard/checkpoint/format/safetensors/file_header.h"
#include "shardkit/shard/checkpoint/io/atomic_file.h"
#include "shardkit/shard/checkpoint/io/file.h"
#include "shardkit/shard/checkpoint/io/quoting.h"

namespace shardkit::internal {
namespace {

// The files that the old manifest lists, if there is one that can be read. A
// later version is an error, since we cannot know which files it has.
absl::StatusOr<std::map<std::string, Manifest::File>> ListedFiles(
    const std::string& directory) {
  std::map<std::string, Manifest::File> none;
  const absl::StatusOr<InputFile> file =
      InputFile::Open(directory + kManifestName);
  if (absl::IsResourceExhausted(file.status())) return file.status();
  if (!file.ok() || file->size() > kMaxJsonBytes) return none;
  const absl::StatusOr<std::string> json = file->ReadString(0, file->size());
  absl::StatusOr<Manifest> manifest =
      json.ok() ? ParseManifest(*json) : json.status();
  if (absl::IsUnimplemented(manifest.status()) ||
      absl::IsResourceExhausted(manifest.status())) {
    return Annotate(manifest.status(), "cannot replace the checkpoint there");
  }
  if (!manifest.ok()) return none;
  return std::move(manifest->files);
}

// Returns AlreadyExists unless Shardkit saved this file. Its header says so,
// and if the header is damaged, the old manifest must have `listed` the file.
absl::Status CheckOurs(const std::string& directory, const std::string& name,
                       bool listed) {
  if (name == kManifestName) return absl::OkStatus();
  if (IsRankFile(name)) {
    const absl::StatusOr<FileHeader> file = ReadFileHeader(directory + name);
    if (absl::IsResourceExhausted(file.status())) return file.status();
    if (file.ok() ? file->header.metadata.count(kChecksumsKey) > 0 : listed) {
      return absl::OkStatus();
    }
  }
  return absl::AlreadyExistsError(
      absl::StrCat("the file ", Quote(name),
                   " is part of a checkpoint that Shardkit did not save; "
                   "move it, or save elsewhere"));
}

// Returns AlreadyExists if this file has a tensor that `manifest` has too.
absl::Status CheckUnrelated(const std::string& directory,
                            const std::string& name, const Manifest& manifest) {
  const absl::StatusOr<FileHeader> file = ReadFileHeader(directory + name);
  if (absl::IsResourceExhausted(file.status())) return file.status();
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
  Destination destination(std::move(swap), replace);
  SHARDKIT_RETURN_IF_ERROR(destination.FindOldFiles(manifest));
  return destination;
}

absl::Status Destination::FindOldFiles(const Manifest* manifest) {
  const std::string& directory = swap_->directory();
  SHARDKIT_ASSIGN_OR_RETURN(const auto names, ListDirectory(directory));
  std::optional<std::map<std::string, Manifest::File>> listed;
  std::set<std::string> found;
  for (const std::string& name : names) {
    if (!IsCheckpointName(name)) {
      if (manifest != nullptr && IsSafetensorsName(name)) {
        SHARDKIT_RETURN_IF_ERROR(CheckUnrelated(directory, name, *manifest));
      }
      continue;
    }
    found.insert(name);
    if (old_files_.count(name) > 0) continue;  // Begin has checked it.
    if (!listed) {
      SHARDKIT_ASSIGN_OR_RETURN(listed, ListedFiles(directory));
    }
    if (replace_ == Replace::kNothing) {
      return absl::AlreadyExistsError(
          absl::StrCat("it already has the file ", Quote(name)));
    }
    if (replace_ == Replace::kOurs) {
      SHARDKIT_RETURN_IF_ERROR(
          CheckOurs(directory, name, listed->count(name) > 0));
    }
  }
  old_files_ = std::move(found);
  return absl::OkStatus();
}

absl::Status Destination::WriteJson(const std::string& name,
                                    const std::string& json) const {
  const auto write = [&]() -> absl::Status {
    const auto bytes = static_cast<int64_t>(json.size());
    if (bytes > kMaxJsonBytes) {
      return Invalid("it would take ", bytes, " bytes, over the limit of ",
                     kMaxJsonBytes);
    }
    SHARDKIT_ASSIGN_OR_RETURN(
        AtomicFile file,
        AtomicFile::Create(PathOf(name), AtomicFile::Mode::kHidden));
    SHARDKIT_RETURN_IF_ERROR(file.Append(json.data(), bytes));
    return file.Commit();
  };
  return Annotate(write(), "file ", Quote(name));
}

absl::Status Destination::Commit(const std::set<std::string>& new_files) {
  SHARDKIT_RETURN_IF_ERROR(FindOldFiles(nullptr));
  return swap_->Commit(old_files_, new_files);
}

absl::Status Destination::Commit(const Manifest& manifest) {
  SHARDKIT_RETURN_IF_ERROR(
      WriteJson(kManifestName, SerializeManifest(manifest)));
  std::set<std::string> names = {kManifestName};
  for (const auto& [name, file] : manifest.files) names.insert(name);
  SHARDKIT_RETURN_IF_ERROR(FindOldFiles(&manifest));
  return swap_->Commit(old_files_, names);
}

}  // namespace shardkit::internal
