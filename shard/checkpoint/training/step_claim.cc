#include "shardkit/shard/checkpoint/training/step_claim.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/checkpoint/format/checksum.h"
#include "shardkit/shard/checkpoint/io/atomic_file.h"
#include "shardkit/shard/checkpoint/io/file.h"
#include "shardkit/shard/checkpoint/io/file_system.h"

namespace shardkit::internal {
namespace {

// A claim's name is this, the step's name, and ".MOUNT.UNIQUE".
constexpr char kClaimPrefix[] = ".shardkit-claim-";

// Equal for processes that are sure to see each other's locks in `root`.
absl::StatusOr<std::string> MountId(const std::string& root) {
  struct stat info = {};
  SHARDKIT_RETURN_IF_ERROR(
      CheckCall(stat(root.c_str(), &info), "examine", root));
  const absl::StatusOr<InputFile> file =
      InputFile::Open("/proc/sys/kernel/random/boot_id");
  constexpr int64_t kUuidBytes = 36;
  const absl::StatusOr<std::string> boot =
      file.ok() ? file->ReadString(0, kUuidBytes) : file.status();
  return Checksum(absl::StrCat(boot.ok() ? *boot : UniqueName(), info.st_dev));
}

// When `path`, or anything up to `depth` levels below it, was last written.
absl::StatusOr<absl::Time> LastWritten(const std::string& path, int depth) {
  struct stat info = {};
  if (lstat(path.c_str(), &info) != 0) {
    if (errno == ENOENT) return absl::InfinitePast();
    return CheckCall(-1, "examine", path);
  }
  absl::Time last = absl::TimeFromTimespec(info.st_mtim);
  if (depth == 0 || !S_ISDIR(info.st_mode)) return last;
  SHARDKIT_ASSIGN_OR_RETURN(const auto names, ListDirectory(path));
  for (const std::string& name : names) {
    SHARDKIT_ASSIGN_OR_RETURN(
        const absl::Time inner,
        LastWritten(absl::StrCat(path, "/", name), depth - 1));
    last = std::max(last, inner);
  }
  return last;
}

Descriptor OpenClaim(const std::string& path, int flags) {
  return Descriptor(openat(AT_FDCWD, path.c_str(),
                           flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0666));
}

}  // namespace

std::string StepName(int64_t step) { return absl::StrCat("step-", step); }

std::optional<int64_t> StepNamed(absl::string_view name) {
  int64_t step = 0;
  if (!absl::SimpleAtoi(absl::StripPrefix(name, "step-"), &step) || step < 0 ||
      name != StepName(step)) {
    return std::nullopt;
  }
  return step;
}

std::optional<int64_t> StepClaimedBy(absl::string_view name) {
  if (!absl::ConsumePrefix(&name, kClaimPrefix)) return std::nullopt;
  return StepNamed(name.substr(0, name.find('.')));
}

absl::StatusOr<std::optional<StepClaim>> StepClaim::Take(
    const std::string& root, int64_t step, absl::Duration abandoned_after,
    bool overrule_doubts) {
  SHARDKIT_ASSIGN_OR_RETURN(const std::string mount, MountId(root));
  const std::string prefix =
      absl::StrCat(kClaimPrefix, StepName(step), ".", mount, ".");
  StepClaim claim;
  claim.path_ = absl::StrCat(root, prefix, UniqueName());
  // An object store shows a file to others only once it is closed, and may not
  // let it be written again. NFS locks only a file that is open for writing.
  if (!OpenClaim(claim.path_, O_WRONLY | O_CREAT | O_EXCL).valid()) {
    return CheckCall(-1, "create a file in", root);
  }
  claim.file_ = OpenClaim(claim.path_, O_WRONLY);
  if (!claim.file_.valid()) claim.file_ = OpenClaim(claim.path_, O_RDONLY);
  const absl::StatusOr<bool> stands = CatchExceptions([&] {
    return claim.Contest(root, step, prefix, abandoned_after, overrule_doubts);
  });
  if (stands.ok() && *stands) return std::optional(std::move(claim));
  claim.Release();
  if (!stands.ok()) return stands.status();
  return std::nullopt;
}

// Each of two rivals locks its own claim before it looks at the other's, so at
// least one of them gives way.
absl::StatusOr<bool> StepClaim::Contest(const std::string& root, int64_t step,
                                        absl::string_view local_prefix,
                                        absl::Duration abandoned_after,
                                        bool overrule_doubts) {
  if (!file_.valid()) {
    if (errno == ENOENT) return false;
    return CheckCall(-1, "open", path_);
  }
  const bool has_locks = flock(file_.get(), LOCK_EX | LOCK_NB) == 0;
  if (!has_locks && errno == EWOULDBLOCK) return false;
  // By the file system's clock, which may differ from this host's.
  SHARDKIT_ASSIGN_OR_RETURN(const absl::Time now, LastWritten(path_, 0));

  std::vector<std::string> abandoned;
  SHARDKIT_ASSIGN_OR_RETURN(const auto names, ListDirectory(root));
  for (const std::string& name : names) {
    const std::string path = root + name;
    if (StepClaimedBy(name) != step || path == path_) continue;
    const Descriptor other = OpenClaim(path, O_RDONLY);
    if (!other.valid() && errno == ENOENT) continue;  // Just released.
    const bool unlocked =
        other.valid() && flock(other.get(), LOCK_SH | LOCK_NB) == 0;
    if (!unlocked && errno == EWOULDBLOCK) return false;
    bool is_abandoned =
        has_locks && unlocked && absl::StartsWith(name, local_prefix);
    if (!is_abandoned) {
      constexpr int kDepthOfNewFiles = 3;
      SHARDKIT_ASSIGN_OR_RETURN(const absl::Time made, LastWritten(path, 0));
      SHARDKIT_ASSIGN_OR_RETURN(
          const absl::Time written,
          LastWritten(root + StepName(step), kDepthOfNewFiles));
      is_abandoned = now - std::max(made, written) >= abandoned_after;
    }
    (is_abandoned ? abandoned : in_doubt_).push_back(path);
  }
  if (has_doubts() && !overrule_doubts) return false;
  // A rival that came and went before the lock took this claim for abandoned.
  if (access(path_.c_str(), F_OK) != 0) return false;
  for (const std::string& path : abandoned) unlinkat(AT_FDCWD, path.c_str(), 0);
  return true;
}

StepClaim::~StepClaim() {
  // A forked child would otherwise keep the lock.
  if (file_.valid()) flock(file_.get(), LOCK_UN);
}

void StepClaim::Release(bool saved) {
  if (saved) {
    for (const std::string& path : in_doubt_)
      unlinkat(AT_FDCWD, path.c_str(), 0);
  }
  unlinkat(AT_FDCWD, path_.c_str(), 0);
  file_.Reset();
}

}  // namespace shardkit::internal
