#include "shardkit/collectives/transport/same_host/segment.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <random>
#include <string>
#include <system_error>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "shardkit/base/status_macros.h"

namespace shardkit::internal {
namespace {

std::string NameOf(uint64_t token) {
  return absl::StrCat("shardkit-", absl::Hex(token, absl::kZeroPad16));
}

// In steps, since a signal undoes the step that it interrupts. Sets errno.
bool Reserve(int fd, int64_t bytes) {
  constexpr int64_t kStep = 256 << 10;
  for (int64_t done = 0; done < bytes;) {
    if (fallocate(fd, 0, done, std::min(kStep, bytes - done)) == 0) {
      done += kStep;
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

}  // namespace

bool Segment::PagesCanBeRefused() {
  constexpr char kStrict = '2';
  return std::ifstream("/proc/sys/vm/overcommit_memory").get() == kStrict;
}

void Segment::Unmap::operator()(std::byte* data) const { munmap(data, bytes); }

absl::StatusOr<Segment> Segment::Map(int fd, int64_t bytes, int protection) {
  void* data = mmap(nullptr, bytes, protection, MAP_SHARED, fd, 0);
  if (data == MAP_FAILED) return absl::ErrnoToStatus(errno, "mmap");
  madvise(data, bytes, MADV_DONTFORK);
  Segment segment;
  segment.mapping_ = {static_cast<std::byte*>(data),
                      Unmap{static_cast<size_t>(bytes)}};
  return segment;
}

absl::StatusOr<Segment> Segment::Create(int64_t bytes, bool reserve) {
  // Exceeding this limit would raise SIGXFSZ.
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 &&
      limit.rlim_cur < static_cast<rlim_t>(bytes)) {
    return absl::ResourceExhaustedError(
        absl::StrCat("a segment needs ", bytes, " bytes, but ulimit -f allows ",
                     limit.rlim_cur));
  }
  std::random_device random;
  const uint64_t token = uint64_t{random()} << 32 | random();
  Descriptor fd(memfd_create(NameOf(token).c_str(), MFD_CLOEXEC));
  if (!fd.valid() || fchmod(fd.get(), S_IRUSR) != 0 ||
      ftruncate(fd.get(), bytes) != 0 ||
      (reserve && !Reserve(fd.get(), bytes))) {
    return absl::ErrnoToStatus(errno, "cannot create a segment");
  }
  SHARDKIT_ASSIGN_OR_RETURN(Segment segment,
                            Map(fd.get(), bytes, PROT_READ | PROT_WRITE));
  segment.handle_ = {getpid(), fd.get(), token};
  segment.fd_ = std::move(fd);
  segment.reserved_ = reserve;
  return segment;
}

void Segment::ReleasePages(int64_t begin, int64_t end) const {
  const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t first = (begin + page - 1) / page * page;
  const int64_t last = end / page * page;
  if (reserved_ || first >= last) return;
  madvise(data() + first, last - first, MADV_REMOVE);
}

absl::StatusOr<Segment> Segment::Attach(const Handle& handle) {
  const std::string path =
      absl::StrCat("/proc/", handle.process, "/fd/", handle.fd);
  // In another process namespace, that path is some unrelated file.
  std::error_code error;
  const std::string target = std::filesystem::read_symlink(path, error);
  if (error) return absl::ErrnoToStatus(error.value(), path);
  if (!absl::StartsWith(target, "/memfd:" + NameOf(handle.token))) {
    return absl::NotFoundError(path + " belongs to another process");
  }
  // If the owner has just failed, the path may by now be a pipe or a terminal.
  const Descriptor fd(
      open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
  struct stat info{};
  if (!fd.valid() || fstat(fd.get(), &info) != 0)
    return absl::ErrnoToStatus(errno, path);
  return Map(fd.get(), info.st_size, PROT_READ);
}

}  // namespace shardkit::internal
