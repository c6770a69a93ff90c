#include "shardkit/shard/checkpoint/training/step_store.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <functional>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/checkpoint/catalog/discovery.h"
#include "shardkit/shard/checkpoint/format/file_names.h"
#include "shardkit/shard/checkpoint/format/json.h"
#include "shardkit/shard/checkpoint/format/safetensors/file_header.h"
#include "shardkit/shard/checkpoint/format/shardkit/manifest.h"
#include "shardkit/shard/checkpoint/io/atomic_file.h"
#include "shardkit/shard/checkpoint/io/damaged.h"
#include "shardkit/shard/checkpoint/io/file.h"
#include "shardkit/shard/checkpoint/io/file_system.h"
#include "shardkit/shard/checkpoint/write/directory_swap.h"

namespace shardkit::internal {
namespace {

using NewestFirst = std::set<int64_t, std::greater<>>;

NewestFirst StepsAmong(const std::vector<std::string>& names,
                       std::optional<int64_t> (*parse)(absl::string_view)) {
  NewestFirst steps;
  for (const std::string& name : names) {
    if (const std::optional<int64_t> step = parse(name)) steps.insert(*step);
  }
  return steps;
}

// Where a path leads, or nothing if it leads nowhere.
std::string RealPath(const std::string& path) {
  char real[PATH_MAX];
  return realpath(path.c_str(), real) != nullptr ? real : "";
}

// Does not follow a link.
bool HasType(const std::string& path, mode_t type) {
  struct stat info = {};
  return lstat(path.c_str(), &info) == 0 && (info.st_mode & S_IFMT) == type;
}

absl::Status Unlink(const std::string& path) {
  if (unlinkat(AT_FDCWD, path.c_str(), 0) == 0 || errno == ENOENT)
    return absl::OkStatus();
  return CheckCall(-1, "remove", path);
}

absl::Status RemoveIfEmpty(const std::string& directory) {
  if (unlinkat(AT_FDCWD, directory.c_str(), AT_REMOVEDIR) == 0 ||
      errno == ENOTEMPTY || errno == EEXIST || errno == ENOENT ||
      errno == ENOTDIR) {
    return absl::OkStatus();
  }
  return CheckCall(-1, "remove", directory);
}

// An error that says a file is not what it should be. Others say only that it
// could not be read this time.
bool IsDamage(const absl::Status& status) {
  return absl::IsDataLoss(status) || absl::IsInvalidArgument(status) ||
         absl::IsNotFound(status);
}

// Removes the files that a save wrote to `directory`, which ends in a slash.
// The manifest goes last, since it tells which those are.
absl::Status RemoveSavedFiles(const std::string& directory) {
  const std::string manifest_path = directory + kManifestName;
  const absl::StatusOr<std::string> json =
      ReadSmallFile(manifest_path, kMaxJsonBytes);
  const absl::StatusOr<Manifest> manifest =
      json.ok() ? ParseManifest(*json) : json.status();
  if (!manifest.ok() && !IsDamage(manifest.status())) return manifest.status();
  SHARDKIT_ASSIGN_OR_RETURN(const auto names, ListDirectory(directory));
  for (const std::string& name : names) {
    const std::string path = directory + name;
    if (!IsRankFile(name) || !HasType(path, S_IFREG)) continue;
    if (manifest.ok() && manifest->files.count(name) == 0) continue;
    const absl::StatusOr<FileHeader> file = ReadFileHeader(path);
    if (!file.ok() && !IsDamage(file.status())) return file.status();
    if (file.ok() ? file->header.metadata.count(kChecksumsKey) > 0
                  : manifest.ok()) {
      SHARDKIT_RETURN_IF_ERROR(Unlink(path));
    }
  }
  return HasType(manifest_path, S_IFREG) ? Unlink(manifest_path)
                                         : absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<std::string>> StepStore::Names() const {
  absl::StatusOr<std::vector<std::string>> names = ListDirectory(root_);
  if (absl::IsNotFound(names.status())) return std::vector<std::string>();
  return names;
}

std::string StepStore::MarkOf(int64_t step) const {
  return absl::StrCat(PathOf(step), "/.shardkit-", StepName(step));
}

bool StepStore::IsOurs(int64_t step) const {
  return HasType(PathOf(step), S_IFDIR) && HasType(MarkOf(step), S_IFREG);
}

absl::Status StepStore::CheckWhole(int64_t step) const {
  const std::string manifest = absl::StrCat(PathOf(step), "/", kManifestName);
  if (access(manifest.c_str(), F_OK) != 0) {
    if (errno == ENOENT || errno == ENOTDIR || errno == ELOOP) {
      return Damaged(Quote(manifest), " is missing");
    }
    return CheckCall(-1, "reach", manifest);
  }
  const absl::Status status = OpenCatalog(PathOf(step)).status();
  return IsDamage(status) ? Damaged(status.message()) : status;
}

absl::StatusOr<std::optional<int64_t>> StepStore::Latest(
    int64_t at_most) const {
  SHARDKIT_ASSIGN_OR_RETURN(std::vector<std::string> names, Names());
  while (true) {
    const NewestFirst claimed = StepsAmong(names, StepClaimedBy);
    absl::Status damage;
    for (const int64_t step : StepsAmong(names, StepNamed)) {
      if (step > at_most) continue;
      absl::Status whole = CheckWhole(step);
      if (whole.ok()) return step;
      if (!absl::IsDataLoss(whole)) return whole;
      if (IsOurs(step) && claimed.count(step) == 0) damage.Update(whole);
    }
    // Meanwhile another job may have saved one step and deleted the rest.
    const NewestFirst before = StepsAmong(names, StepNamed);
    SHARDKIT_ASSIGN_OR_RETURN(names, Names());
    if (StepsAmong(names, StepNamed) != before ||
        StepsAmong(names, StepClaimedBy) != claimed) {
      continue;
    }
    if (damage.ok()) return std::nullopt;
    return Annotate(damage,
                    "no step is whole; repair the damaged ones, or move them "
                    "away to start afresh");
  }
}

absl::Status StepStore::Clear(int64_t step, Whole whole) const {
  if (IsOurs(step)) {
    // This takes a save's lock, and removes what killed saves have left.
    SHARDKIT_ASSIGN_OR_RETURN(const auto lock,
                              DirectorySwap::Begin(PathOf(step)));
    if (whole == Whole::kKeep) {
      absl::Status status = CheckWhole(step);
      if (!absl::IsDataLoss(status)) return status;
    }
    SHARDKIT_RETURN_IF_ERROR(RemoveSavedFiles(lock->directory()));
  }
  // The lock's hidden directory has gone, so nothing of ours outlives the mark.
  if (IsOurs(step)) SHARDKIT_RETURN_IF_ERROR(Unlink(MarkOf(step)));
  return RemoveIfEmpty(PathOf(step));
}

absl::Status StepStore::ClearIfFree(int64_t step, Whole whole) const {
  SHARDKIT_ASSIGN_OR_RETURN(std::optional<StepClaim> claim,
                            StepClaim::Take(root_, step, abandoned_after_,
                                            /*overrule_doubts=*/false));
  if (!claim) return absl::OkStatus();
  const absl::Status status = Clear(step, whole);
  if (status.ok()) claim->Release();
  // A plain SaveCheckpoint makes no claim, but has the directory's lock.
  if (status == AnotherSaveIsUnderWay()) return absl::OkStatus();
  return Annotate(status, "deleting ", StepName(step));
}

absl::Status StepStore::Reclaim() const {
  SHARDKIT_ASSIGN_OR_RETURN(const auto names, Names());
  absl::Status status;
  for (const int64_t step : StepsAmong(names, StepClaimedBy)) {
    status.Update(ClearIfFree(step, Whole::kKeep));
  }
  return status;
}

absl::Status StepStore::CheckMayUse(int64_t step) const {
  const std::string path = PathOf(step);
  struct stat info = {};
  if (IsOurs(step) || lstat(path.c_str(), &info) != 0) return absl::OkStatus();
  const auto taken = [&](absl::string_view why) {
    return absl::AlreadyExistsError(
        absl::StrCat(Quote(path), why, "; move it, or save another step"));
  };
  if (!S_ISDIR(info.st_mode)) return taken(" is a link or a file");
  SHARDKIT_ASSIGN_OR_RETURN(const auto names, ListDirectory(path));
  if (std::none_of(names.begin(), names.end(), IsCheckpointName)) {
    return absl::OkStatus();
  }
  return taken(" has a checkpoint that was not saved as this step");
}

absl::StatusOr<StepClaim> StepStore::ClaimToSave(int64_t step) const {
  // Another job that only looks at the claim holds it up for a moment.
  constexpr int kTries = 10;
  for (int tries = 0; tries < kTries; ++tries) {
    absl::SleepFor(absl::Milliseconds(5) * tries);
    SHARDKIT_ASSIGN_OR_RETURN(std::optional<StepClaim> claim,
                              StepClaim::Take(root_, step, abandoned_after_,
                                              /*overrule_doubts=*/true));
    if (claim) return *std::move(claim);
  }
  return absl::FailedPreconditionError(
      absl::StrCat("another job is saving or deleting ", StepName(step)));
}

absl::StatusOr<StepClaim> StepStore::BeginSave(int64_t step) const {
  SHARDKIT_RETURN_IF_ERROR(MakeDirectories(root_).status());
  // This frees space for the save. FinishSave tries again, and reports errors.
  Reclaim().IgnoreError();
  SHARDKIT_RETURN_IF_ERROR(CheckMayUse(step));
  SHARDKIT_ASSIGN_OR_RETURN(StepClaim claim, ClaimToSave(step));
  // A damaged step goes first, as not every file system could replace it.
  if (IsOurs(step)) SHARDKIT_RETURN_IF_ERROR(Clear(step, Whole::kKeep));
  if (IsOurs(step)) return claim;
  SHARDKIT_RETURN_IF_ERROR(MakeDirectories(PathOf(step)).status());
  SHARDKIT_RETURN_IF_ERROR(
      WriteWholeFile(MarkOf(step), AtomicFile::Mode::kPart, ""));
  return claim;
}

void StepStore::CancelSave(int64_t step, StepClaim claim) const {
  // The owner of a claim in doubt may be writing there now.
  if (claim.has_doubts() || Clear(step, Whole::kKeep).ok()) claim.Release();
}

absl::Status StepStore::FinishSave(int64_t step, StepClaim claim) const {
  const auto finish = [&] {
    SHARDKIT_RETURN_IF_ERROR(CheckWhole(step));
    claim.Release(/*saved=*/true);
    absl::Status status = Reclaim();
    status.Update(Prune(step));
    return status;
  };
  return Annotate(CatchExceptions(finish), "step ", step,
                  " is saved, but checking it and tidying up failed");
}

absl::Status StepStore::Prune(int64_t saved) const {
  SHARDKIT_ASSIGN_OR_RETURN(const auto names, Names());
  std::vector<int64_t> older;
  for (const int64_t step : StepsAmong(names, StepNamed)) {
    if (step < saved && IsOurs(step)) older.push_back(step);
  }
  if (older.size() < static_cast<size_t>(keep_)) return absl::OkStatus();
  std::set<std::string> linked;
  for (const std::string& name : names) {
    if (HasType(root_ + name, S_IFLNK)) linked.insert(RealPath(root_ + name));
  }
  absl::Status status;
  int kept = 1;
  for (const int64_t step : older) {
    if (kept < keep_) {
      const absl::Status whole = CheckWhole(step);
      if (whole.ok()) ++kept;
      if (!absl::IsDataLoss(whole)) status.Update(whole);
    } else if (linked.count(RealPath(PathOf(step))) == 0) {
      status.Update(ClearIfFree(step, Whole::kRemove));
    }
  }
  return status;
}

}  // namespace shardkit::internal
