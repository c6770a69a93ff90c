#include "shardkit/shard/checkpoint/write/directory_swap.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <optional>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/checkpoint/format/file_names.h"
#include "shardkit/shard/checkpoint/format/safetensors/header.h"
#include "shardkit/shard/checkpoint/format/shardkit/save_links.h"
#include "shardkit/shard/checkpoint/io/quoting.h"

namespace shardkit::internal {
namespace {

constexpr char kLinkName[] = "/link";

absl::Status Check(int result, absl::string_view action,
                   const std::string& path) {
  if (result == 0) return absl::OkStatus();
  const int error = errno;
  return absl::ErrnoToStatus(error,
                             absl::StrCat("cannot ", action, " ", Quote(path)));
}

absl::Status SyncDirectory(int base, const std::string& path) {
  const Descriptor fd(
      openat(base, path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (fd.get() < 0) return Check(-1, "open", path);
  // Some file systems have no way to sync a directory.
  if (fsync(fd.get()) == 0 || errno == EINVAL) return absl::OkStatus();
  return Check(-1, "sync", path);
}

// Durable, like `mkdir -p` and a sync. Returns whether it made the last one.
absl::StatusOr<bool> MakeDirectories(const std::string& directory) {
  bool made = false;
  for (size_t end = directory.find('/', 1); end != std::string::npos;
       end = directory.find('/', end + 1)) {
    const std::string path = directory.substr(0, end);
    if (access(path.c_str(), F_OK) == 0) continue;
    made = mkdirat(AT_FDCWD, path.c_str(), 0777) == 0;
    if (!made && errno != EEXIST) return Check(-1, "create", path);
    SHARDKIT_RETURN_IF_ERROR(SyncDirectory(AT_FDCWD, path + "/.."));
  }
  return made;
}

absl::Status WriteEmptySafetensors(const std::string& path) {
  SafetensorsHeader header;
  SHARDKIT_ASSIGN_OR_RETURN(const std::string bytes, LayOutSafetensors(header));
  SHARDKIT_ASSIGN_OR_RETURN(AtomicFile file, AtomicFile::Create(path));
  SHARDKIT_RETURN_IF_ERROR(
      file.Append(bytes.data(), static_cast<int64_t>(bytes.size())));
  return file.Commit();
}

}  // namespace

absl::StatusOr<std::unique_ptr<DirectorySwap>> DirectorySwap::Begin(
    const std::string& path) {
  SHARDKIT_RETURN_IF_ERROR(CheckPath(path));
  std::unique_ptr<DirectorySwap> self(new DirectorySwap());
  self->directory_ = path.back() == '/' ? path : path + "/";
  self->name_ = kSavePrefix + UniqueName();
  SHARDKIT_ASSIGN_OR_RETURN(self->created_, MakeDirectories(self->directory_));
  SHARDKIT_RETURN_IF_ERROR(self->Lock());
  SHARDKIT_RETURN_IF_ERROR(self->Settle());
  for (const char* part : {"", "/new", "/old"}) {
    const std::string name = self->name_ + part;
    SHARDKIT_RETURN_IF_ERROR(
        Check(mkdirat(self->fd_.get(), name.c_str(), 0777), "create", name));
  }
  return self;
}

DirectorySwap::~DirectorySwap() {
  if (locked_) Settle().IgnoreError();      // The next save tries again.
  if (created_) rmdir(directory_.c_str());  // Only if it is empty.
  // A forked child would otherwise keep the lock.
  if (locked_) flock(fd_.get(), LOCK_UN);
}

absl::Status DirectorySwap::Lock() {
  fd_ =
      Descriptor(open(directory_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (fd_.get() < 0) return Check(-1, "open the directory", directory_);
  // Any other error is from a file system that has no locks.
  if (flock(fd_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    created_ = false;
    return absl::FailedPreconditionError(
        "another save to this directory is under way");
  }
  locked_ = true;
  return absl::OkStatus();
}

absl::Status DirectorySwap::Sync(const std::string& path) const {
  return SyncDirectory(fd_.get(), path);
}

absl::Status DirectorySwap::SetLink(const std::string& path,
                                    const std::string& target) const {
  const std::string temporary = name_ + kLinkName;
  SHARDKIT_RETURN_IF_ERROR(
      Check(symlinkat(target.c_str(), fd_.get(), temporary.c_str()),
            "make a symbolic link for", path));
  return Check(renameat(fd_.get(), temporary.c_str(), fd_.get(), path.c_str()),
               "replace", path);
}

absl::Status DirectorySwap::PrepareSides(
    const std::set<std::string>& old_files,
    const std::set<std::string>& new_files) {
  SHARDKIT_RETURN_IF_ERROR(
      WriteEmptySafetensors(directory_ + name_ + "/empty"));
  // PyTorch fails on a broken link, and passes over a file with no tensors. But
  // Hugging Face would take an empty model.safetensors for the model.
  const auto stand_in = [&](const char* side, const std::string& name) {
    if (!IsSafetensorsName(name) || name == kModelName) return absl::OkStatus();
    return SetLink(name_ + side + name, "../empty");
  };
  for (const std::string& name : old_files) {
    const std::string kept = absl::StrCat(name_, "/old/", name);
    SHARDKIT_RETURN_IF_ERROR(Check(linkat(fd_.get(), name.c_str(), fd_.get(),
                                          kept.c_str(), AT_SYMLINK_FOLLOW),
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
    SHARDKIT_RETURN_IF_ERROR(
        SetLink(name, absl::StrCat(name_, "/current/", name)));
  }
  SHARDKIT_RETURN_IF_ERROR(Sync("."));
  return SetLink(name_ + "/current", "new");
}

absl::Status DirectorySwap::Commit(const std::set<std::string>& old_files,
                                   const std::set<std::string>& new_files) {
  const absl::Status switched = Switch(old_files, new_files);
  const absl::Status settled = Settle();
  SHARDKIT_RETURN_IF_ERROR(switched);
  return Annotate(
      settled,
      "the new checkpoint is in place, but may not be durable or tidy");
}

// A lock may not reach other hosts, so the owner may be alive. It makes every
// link under one name, and can make no more once a directory has that.
void DirectorySwap::StopOwnerOf(const std::string& save) const {
  const std::string link = save + kLinkName;
  while (mkdirat(fd_.get(), link.c_str(), 0777) != 0 && errno == EEXIST &&
         unlinkat(fd_.get(), link.c_str(), 0) == 0) {
  }
}

// Puts the files that the links lead to, old or new, in the place of the links.
absl::Status DirectorySwap::Settle() {
  SHARDKIT_ASSIGN_OR_RETURN(auto names, ListDirectory(directory_));
  std::vector<std::string> saves;
  for (const std::string& name : names) {
    if (!absl::StartsWith(name, kSavePrefix)) continue;
    if (name != name_) StopOwnerOf(name);
    // No file may move unless the switch is sure to stay as it is.
    SHARDKIT_RETURN_IF_ERROR(Sync(name));
    saves.push_back(name);
  }
  if (saves.empty()) return absl::OkStatus();
  SHARDKIT_ASSIGN_OR_RETURN(names, ListDirectory(directory_));
  for (const std::string& name : names) {
    const std::optional<std::string> target = SwitchedTarget(directory_, name);
    if (!target) continue;
    SHARDKIT_RETURN_IF_ERROR(
        IsStandIn(directory_, name)
            ? Check(unlinkat(fd_.get(), name.c_str(), 0), "remove", name)
            : Check(
                  renameat(fd_.get(), target->c_str(), fd_.get(), name.c_str()),
                  "replace", name));
  }
  SHARDKIT_RETURN_IF_ERROR(Sync("."));
  for (const std::string& name : saves) {
    // A straggler may still be writing there. The next save removes the rest.
    std::error_code ignored;
    std::filesystem::remove_all(directory_ + name, ignored);
  }
  return absl::OkStatus();
}

}  // namespace shardkit::internal
