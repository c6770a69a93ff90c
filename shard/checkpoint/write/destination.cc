#include "shardkit/shard/checkpoint/write/destination.h"

#include <map>
#include <optional>
#include <vector>

#include "absl/strings/str_cat.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/checkpoint/format/file_names.h"
#include "shardkit/shard/checkpoint/format/json.h"
#include "shardkit/shard/checkpoint/format/safetensors/file_header.h"
#include "shardkit/shard/checkpoint/io/atomic_file.h"
#include "shardkit/shard/checkpoint/io/file.h"

namespace shardkit::internal {
namespace {

// The files that the old manifest lists, if there is one that can be read. A
// later version is an error, since we cannot know which files it has.
absl::StatusOr<std::map<std::string, Manifest::File>> ListedFiles(
    const std::string& directory) {
  std::map<std::string, Manifest::File> none;
  const absl::StatusOr<std::string> json =
      ReadSmallFile(directory + kManifestName, kMaxJsonBytes);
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
// An index is ours if there are `others`, which are checked in their turn.
absl::Status CheckOurs(const std::string& directory, const std::string& name,
                       bool listed, bool others) {
  if (name == kManifestName || (name == kIndexName && others))
    return absl::OkStatus();
  const absl::StatusOr<FileHeader> file = ReadFileHeader(directory + name);
  if (absl::IsResourceExhausted(file.status())) return file.status();
  const char* const mark = IsRankFile(name) ? kChecksumsKey : kSavedKey;
  if (file.ok() ? file->header.metadata.count(mark) > 0 : listed) {
    return absl::OkStatus();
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
                                               std::vector<std::string> names,
                                               const Manifest* manifest) {
  SHARDKIT_ASSIGN_OR_RETURN(auto swap, DirectorySwap::Begin(path));
  Destination self(std::move(swap), replace);
  SHARDKIT_RETURN_IF_ERROR(self.FindOldFiles(manifest));
  SHARDKIT_RETURN_IF_ERROR(self.swap_->CheckReplaceable(self.old_files_));
  self.new_files_.insert(names.begin(), names.end());
  if (self.swap_->in_place()) {
    SHARDKIT_RETURN_IF_ERROR(self.swap_->ListInPlace(std::move(names)));
  }
  return self;
}

absl::StatusOr<Destination> Destination::Begin(const std::string& path,
                                               Replace replace,
                                               const Manifest& manifest) {
  std::vector<std::string> names = {kManifestName};
  for (const auto& [name, file] : manifest.files) names.push_back(name);
  SHARDKIT_ASSIGN_OR_RETURN(Destination self,
                            Begin(path, replace, std::move(names), &manifest));
  SHARDKIT_ASSIGN_OR_RETURN(const bool overwrites, self.swap_->CanOverwrite());
  self.hash_first_ = !overwrites;
  return self;
}

absl::StatusOr<Destination> Destination::Begin(const std::string& path,
                                               Replace replace,
                                               const ModelPlan& model) {
  std::vector<std::string> names;
  if (!model.index.empty()) names.emplace_back(kIndexName);
  for (const auto& [name, file] : model.files) names.push_back(name);
  return Begin(path, replace, std::move(names), nullptr);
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
    if (swap_->in_place() && new_files_.count(name) > 0) continue;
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
      // The parts of a model sort before its index.
      SHARDKIT_RETURN_IF_ERROR(CheckOurs(directory, name,
                                         listed->count(name) > 0,
                                         /*others=*/found.size() > 1));
    }
  }
  old_files_ = std::move(found);
  return swap_->in_place() ? swap_->CheckReplaceable(old_files_)
                           : absl::OkStatus();
}

absl::Status Destination::WriteJson(const std::string& name,
                                    const std::string& json) const {
  const auto write = [&]() -> absl::Status {
    const auto bytes = static_cast<int64_t>(json.size());
    if (bytes > kMaxJsonBytes) {
      return Invalid("it would take ", bytes, " bytes, over the limit of ",
                     kMaxJsonBytes);
    }
    return WriteWholeFile(PathOf(name), AtomicFile::Mode::kPart, json);
  };
  return Annotate(write(), "file ", Quote(name));
}

// In place, the manifest or index is itself the commit, so the checks come
// before it.
absl::Status Destination::Commit(const Manifest& manifest) {
  SHARDKIT_RETURN_IF_ERROR(FindOldFiles(&manifest));
  SHARDKIT_RETURN_IF_ERROR(
      WriteJson(kManifestName, SerializeManifest(manifest)));
  return swap_->Commit(old_files_, new_files_);
}

absl::Status Destination::Commit(const ModelPlan& model) {
  SHARDKIT_RETURN_IF_ERROR(FindOldFiles(nullptr));
  if (!model.index.empty()) {
    SHARDKIT_RETURN_IF_ERROR(WriteJson(kIndexName, model.index));
  }
  return swap_->Commit(old_files_, new_files_);
}

}  // namespace shardkit::internal
