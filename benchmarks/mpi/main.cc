// Times Shardkit's calls and MPI's in one process, on the same buffers, in
// alternating turns. benchmarks/compare runs it under each MPI's launcher. It
// prints a line of JSON for each row and size, with times in microseconds.

#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <cerrno>
#include <cstddef>
#include <cstring>
#include <iterator>
#include <memory>
#include <string>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "shardkit/benchmarks/mpi/contest.h"

ABSL_FLAG(std::string, peer, "", "mpi_peer.cc, compiled as a shared object");
ABSL_FLAG(std::vector<std::string>, only, {}, "rows; all if empty");
ABSL_FLAG(std::vector<std::string>, sizes, {}, "in bytes; all if empty");
ABSL_FLAG(int, turns, 9, "how often each side is timed");
ABSL_FLAG(bool, single_copy, true, "if false, process_vm_readv is forbidden");

namespace shardkit::benchmarks {
namespace {

// As the system call filters of many containers do.
absl::Status ForbidSingleCopy() {
  sock_filter filter[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 2, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 1, 0),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
  };
  const sock_fprog program = {std::size(filter), filter};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0) {
    return absl::ErrnoToStatus(errno, "cannot forbid process_vm_readv");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<MpiPeer>> LoadMpi(const std::string& path) {
  void* const library = dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL);
  void* const make =
      library == nullptr ? nullptr : dlsym(library, "ShardkitNewMpiPeer");
  if (make == nullptr) return absl::NotFoundError(dlerror());
  return std::unique_ptr<MpiPeer>(
      reinterpret_cast<decltype(&ShardkitNewMpiPeer)>(make)());
}

// From the system, so that neither side's allocator has a say.
absl::StatusOr<float*> MapHugePages() {
  void* const data =
      mmap(nullptr, Contest::kBufferBytes, PROT_READ | PROT_WRITE,
           MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED ||
      madvise(data, Contest::kBufferBytes, MADV_HUGEPAGE) != 0) {
    return absl::ErrnoToStatus(errno, "cannot get huge pages");
  }
  std::memset(data, 0, Contest::kBufferBytes);
  return static_cast<float*>(data);
}

void RunAll() {
  if (!absl::GetFlag(FLAGS_single_copy)) Must(ForbidSingleCopy());
  const std::unique_ptr<MpiPeer> mpi = Must(LoadMpi(absl::GetFlag(FLAGS_peer)));
  const Contest contest = {Must(ProcessGroup::FromEnvironment()),
                           *mpi,
                           Must(MapHugePages()),
                           Must(MapHugePages()),
                           absl::GetFlag(FLAGS_turns),
                           absl::GetFlag(FLAGS_only),
                           absl::GetFlag(FLAGS_sizes)};
  const int ranks = contest.group.size();
  if ((ranks != 2 && ranks != 4) || contest.turns < 1) {
    Must(absl::InvalidArgumentError("expected 2 or 4 ranks, and some turns"));
  }
  RunTable(contest);
  RunDecoding(contest);
  RunLimits(contest);
}

}  // namespace
}  // namespace shardkit::benchmarks

int main(int argc, char** argv) {
  absl::ParseCommandLine(argc, argv);
  shardkit::benchmarks::RunAll();
  return 0;
}
