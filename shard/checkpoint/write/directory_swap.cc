#include "shardkit/shard/checkpoint/write/directory_swap.h"

#include <fcntl.h>
#include <ftw.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdio>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/checkpoint/catalog/unfinished_save.h"
#include "shardkit/shard/checkpoint/format/file_names.h"
#include "shardkit/shard/checkpoint/format/safetensors/header.h"
#include "shardkit/shard/checkpoint/format/shardkit/save_links.h"
#include "shardkit/shard/checkpoint/io/atomic_file.h"
#include "shardkit/shard/checkpoint/io/file_system.h"

namespace shardkit::internal {
namespace {

constexpr char kLinkName[] = "/link";

// Removes as much of a directory as it can. Unlike std::filesystem::remove_all,
// it cannot throw or abort when memory runs out.
void RemoveTree(const std::string& path) {
  const auto remove_one = [](const char* name, const struct stat*, int, FTW*) {
    std::remove(name);
    return 0;
  };
  constexpr int kOpenDirectories = 4;
  nftw(path.c_str(), remove_one, kOpenDirectories, FTW_DEPTH | FTW_PHYS);
}

absl::Status WriteEmptySafetensors(const std::string& path) {
  SafetensorsHeader header;
  SHARDKIT_ASSIGN_OR_RETURN(const std::string bytes, LayOutSafetensors(header));
  return WriteWholeFile(path, AtomicFile::Mode::kPart, bytes);
}

}  // namespace

absl::Status AnotherSaveIsUnderWay() {
  return absl::FailedPreconditionError(
      "another save to this directory is under way");
}

absl::StatusOr<std::unique_ptr<DirectorySwap>> DirectorySwap::Begin(
    const std::string& path) {
  SHARDKIT_RETURN_IF_ERROR(CheckPath(path));
  std::unique_ptr<DirectorySwap> self(new DirectorySwap());
  self->directory_ = path.back() == '/' ? path : path + "/";
  self->name_ = kSavePrefix + UniqueName();
  self->hidden_path_ = self->directory_ + self->name_;
  self->link_name_ = self->name_ + kLinkName;
  SHARDKIT_ASSIGN_OR_RETURN(self->created_, MakeDirectories(path));
  SHARDKIT_RETURN_IF_ERROR(self->Lock());
  SHARDKIT_RETURN_IF_ERROR(self->FinishEarlierSaves());
  self->needs_finishing_ = true;
  for (const char* part : {"", "/new", "/old"}) {
    const std::string name = self->name_ + part;
    SHARDKIT_RETURN_IF_ERROR(CheckCall(
        mkdirat(self->fd_.get(), name.c_str(), 0777), "create", name));
  }
  SHARDKIT_RETURN_IF_ERROR(self->Probe());
  // Where locks do not work, two saves may have begun at once, and would write
  // the same files. Now at least one of them finds the other, and stops it.
  if (self->in_place()) SHARDKIT_RETURN_IF_ERROR(self->FinishEarlierSaves());
  return self;
}

DirectorySwap::~DirectorySwap() {
  // If this fails, the next save tries again.
  if (needs_finishing_) CatchExceptions([&] { return Finish(); }).IgnoreError();
  if (created_) rmdir(directory_.c_str());  // Only if it is empty.
  // A forked child would otherwise keep the lock.
  if (locked_) flock(fd_.get(), LOCK_UN);
}

absl::Status DirectorySwap::Lock() {
  fd_ =
      Descriptor(open(directory_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (fd_.get() < 0) return CheckCall(-1, "open the directory", directory_);
  // Any other error is from a file system that has no locks.
  if (flock(fd_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    created_ = false;
    return AnotherSaveIsUnderWay();
  }
  locked_ = true;
  return absl::OkStatus();
}

// Makes the calls of SetLink, on names that nothing else uses.
absl::Status DirectorySwap::Probe() {
  const int directory = fd_.get();
  const std::string from = name_ + "/old/probe";
  const std::string to = name_ + "/probe";
  SHARDKIT_ASSIGN_OR_RETURN(
      const bool links,
      IsSupported(symlinkat("old", directory, from.c_str()) == 0
                      ? symlinkat("old", directory, to.c_str())
                      : -1));
  if (!links) {
    lacking_ = "symbolic links";
    return absl::OkStatus();
  }
  SHARDKIT_ASSIGN_OR_RETURN(
      const bool renames,
      IsSupported(renameat(directory, from.c_str(), directory, to.c_str())));
  if (!renames) lacking_ = "rename";
  return absl::OkStatus();
}

absl::Status DirectorySwap::CheckReplaceable(
    const std::set<std::string>& old_files) const {
  constexpr char kWhat[] = "the old checkpoint";
  for (const std::string& name : old_files) {
    if (in_place()) return CannotReplace(kWhat, lacking_);
    // Each file is tried, since it may be another user's or on another disk.
    const std::string probe = absl::StrCat(name_, "/probe-", name);
    SHARDKIT_ASSIGN_OR_RETURN(
        const bool linked,
        IsSupported(linkat(fd_.get(), name.c_str(), fd_.get(), probe.c_str(),
                           AT_SYMLINK_FOLLOW)));
    if (!linked) return CannotReplace(kWhat, "a hard link to " + Quote(name));
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> DirectorySwap::CanOverwrite() const {
  // A file that is written in place must never look whole before it is.
  if (in_place()) return false;
  return ProbeOverwriting(fd_.get(), name_ + "/overwritten");
}

absl::Status DirectorySwap::ListInPlace(std::vector<std::string> names) {
  SHARDKIT_RETURN_IF_ERROR(Annotate(
      WriteWholeFile(absl::StrCat(hidden_path_, "/", kInPlaceList),
                     AtomicFile::Mode::kPart, absl::StrJoin(names, "\n")),
      "listing the new files"));
  SHARDKIT_RETURN_IF_ERROR(Sync("."));
  uncommitted_ = std::move(names);
  return absl::OkStatus();
}

absl::Status DirectorySwap::Sync(const std::string& path) const {
  return SyncDirectory(fd_.get(), path);
}

absl::Status DirectorySwap::SetLink(const std::string& path,
                                    const std::string& target,
                                    bool replace) const {
  const std::string& temporary = link_name_;
  SHARDKIT_RETURN_IF_ERROR(
      CheckCall(symlinkat(target.c_str(), fd_.get(), temporary.c_str()),
                "make a symbolic link for", path));
  if (!replace) {
    return CheckCall(
        RenameUnlessTaken(fd_.get(), temporary.c_str(), path.c_str()), "create",
        path);
  }
  return CheckCall(
      renameat(fd_.get(), temporary.c_str(), fd_.get(), path.c_str()),
      "replace", path);
}

absl::Status DirectorySwap::PrepareSides(
    const std::set<std::string>& old_files,
    const std::set<std::string>& new_files) {
  SHARDKIT_RETURN_IF_ERROR(
      WriteEmptySafetensors(directory_ + name_ + "/empty"));
  // A file that only one side has gets a stand-in with no tensors on the other.
  // PyTorch skips such a file, but would fail on a broken link. There is none
  // for model.safetensors, which Hugging Face would take for the model.
  const auto stand_in = [&](const char* side, const std::string& name) {
    if (!IsSafetensorsName(name) || name == kModelName) return absl::OkStatus();
    return SetLink(name_ + side + name, "../empty");
  };
  for (const std::string& name : old_files) {
    const std::string kept = absl::StrCat(name_, "/old/", name);
    SHARDKIT_RETURN_IF_ERROR(
        CheckCall(linkat(fd_.get(), name.c_str(), fd_.get(), kept.c_str(),
                         AT_SYMLINK_FOLLOW),
                  "make a hard link to", name));
    struct stat old = {};
    if (new_files.count(name) == 0) {
      SHARDKIT_RETURN_IF_ERROR(stand_in("/new/", name));
    } else if (fstatat(fd_.get(), name.c_str(), &old, 0) == 0) {
      // Where the file system has permissions, a private file stays so.
      chmod(absl::StrCat(directory_, subdirectory(), name).c_str(),
            old.st_mode & 0777U);
    }
  }
  for (const std::string& name : new_files) {
    if (old_files.count(name) == 0)
      SHARDKIT_RETURN_IF_ERROR(stand_in("/old/", name));
  }
  SHARDKIT_RETURN_IF_ERROR(SetLink(name_ + "/current", "old"));
  for (const char* part : {"/old", "/new", "", "/.."}) {
    SHARDKIT_RETURN_IF_ERROR(Sync(name_ + part));
  }
  return absl::OkStatus();
}

absl::Status DirectorySwap::Switch(const std::set<std::string>& old_files,
                                   const std::set<std::string>& new_files) {
  SHARDKIT_RETURN_IF_ERROR(PrepareSides(old_files, new_files));
  std::set<std::string> names = old_files;
  names.insert(new_files.begin(), new_files.end());
  for (const std::string& name : names) {
    links_.push_back({name, absl::StrCat(name_, "/current/", name)});
    SHARDKIT_RETURN_IF_ERROR(SetLink(name, links_.back().target,
                                     /*replace=*/old_files.count(name) > 0));
  }
  SHARDKIT_RETURN_IF_ERROR(Sync("."));
  return SetLink(name_ + "/current", "new");
}

absl::Status DirectorySwap::Commit(const std::set<std::string>& old_files,
                                   const std::set<std::string>& new_files) {
  if (in_place()) {
    if (WasStopped()) return AnotherSaveIsUnderWay();
    uncommitted_.clear();
    return Finish();
  }
  const absl::Status switched = Switch(old_files, new_files);
  const absl::Status finished = CatchExceptions([&] { return Finish(); });
  SHARDKIT_RETURN_IF_ERROR(switched);
  return Annotate(
      finished,
      "the new checkpoint is in place, but may not be durable or tidy");
}

// Keeps another save from ever committing. It may still be running, on a host
// that our lock does not reach. A save makes each of its symbolic links under
// one temporary name, so a directory of that name stops it.
void DirectorySwap::StopOwnerOf(const std::string& save) const {
  const std::string link = save + kLinkName;
  while (mkdirat(fd_.get(), link.c_str(), 0777) != 0 && errno == EEXIST &&
         unlinkat(fd_.get(), link.c_str(), 0) == 0) {
  }
}

// A save in place makes no links, so it must look.
bool DirectorySwap::WasStopped() const {
  return faccessat(fd_.get(), link_name_.c_str(), F_OK, 0) == 0 ||
         (faccessat(fd_.get(), name_.c_str(), F_OK, 0) != 0 && errno == ENOENT);
}

absl::Status DirectorySwap::RemoveFiles(
    const std::vector<std::string>& names) const {
  for (const std::string& name : names) {
    if (unlinkat(fd_.get(), name.c_str(), 0) != 0 && errno != ENOENT) {
      return CheckCall(-1, "remove an unfinished save's file", name);
    }
  }
  return names.empty() ? absl::OkStatus() : Sync(".");
}

absl::Status DirectorySwap::ReplaceLink(const Link& link) const {
  const int directory = fd_.get();
  const char* const name = link.name.c_str();
  // Another save may have got here first, and even have put its own file here.
  const auto still_there = [&] {
    char target[PATH_MAX];
    const ssize_t size = readlinkat(directory, name, target, sizeof(target));
    return size >= 0 && absl::string_view(target, size) == link.target;
  };
  struct stat info = {};
  const bool is_stand_in =
      fstatat(directory, link.target.c_str(), &info, AT_SYMLINK_NOFOLLOW) == 0
          ? S_ISLNK(info.st_mode)
          : errno == ENOENT;
  if (!still_there()) return absl::OkStatus();
  if (is_stand_in) {
    return CheckCall(unlinkat(directory, name, 0), "remove", link.name);
  }
  return CheckCall(renameat(directory, link.target.c_str(), directory, name),
                   "replace", link.name);
}

absl::Status DirectorySwap::Finish() {
  if (!links_.empty()) {
    // No file may move until the switch is sure to stay as it is.
    SHARDKIT_RETURN_IF_ERROR(Sync(name_));
    for (const Link& link : links_) SHARDKIT_RETURN_IF_ERROR(ReplaceLink(link));
    SHARDKIT_RETURN_IF_ERROR(Sync("."));
  }
  // The files of a save that was stopped may by now be those of the other.
  if (!uncommitted_.empty() && WasStopped()) return absl::OkStatus();
  SHARDKIT_RETURN_IF_ERROR(RemoveFiles(uncommitted_));
  // A slow rank may still be writing there. The next save removes the rest.
  if (!keeps_list_) RemoveTree(hidden_path_);
  needs_finishing_ = false;
  return absl::OkStatus();
}

absl::Status DirectorySwap::FinishEarlierSaves() {
  SHARDKIT_ASSIGN_OR_RETURN(auto names, ListDirectory(directory_));
  std::vector<std::string> saves;
  for (const std::string& name : names) {
    if (!absl::StartsWith(name, kSavePrefix) || name == name_) continue;
    StopOwnerOf(name);
    SHARDKIT_RETURN_IF_ERROR(Sync(name));
    SHARDKIT_ASSIGN_OR_RETURN(const auto files,
                              UncommittedFiles(directory_, name));
    SHARDKIT_RETURN_IF_ERROR(RemoveFiles(files));
    saves.push_back(name);
  }
  if (saves.empty()) return absl::OkStatus();
  SHARDKIT_ASSIGN_OR_RETURN(names, ListDirectory(directory_));
  for (const std::string& name : names) {
    const std::optional<std::string> target = SwitchedTarget(directory_, name);
    if (target) SHARDKIT_RETURN_IF_ERROR(ReplaceLink({name, *target}));
  }
  SHARDKIT_RETURN_IF_ERROR(Sync("."));
  for (const std::string& name : saves) RemoveTree(directory_ + name);
  return absl::OkStatus();
}

}  // namespace shardkit::internal
