#include "shardkit/collectives/launch/local_ranks.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <iostream>
#include <map>
#include <memory>
#include <new>
#include <optional>
#include <string>
#include <system_error>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/rank_list.h"
#include "shardkit/base/status_codec.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/launch/shared_store.h"

namespace shardkit {
namespace {

using RankFunction = absl::FunctionRef<absl::Status(const ProcessGroup&)>;

constexpr int kMaxLocalRanks = 1024;
constexpr absl::Time kNoDeadline = absl::InfiniteFuture();

// A rank leaves its result in the store. The key is too short to need the heap.
std::string ResultKey(int rank) { return absl::StrCat("result/", rank); }

// Holds the rank that first reported an error.
constexpr char kFirstErrorKey[] = "first error";

void FlushOutput() {
  std::cout.flush();
  std::clog.flush();
  std::fflush(nullptr);
}

void ReportResult(Store& store, int rank, const absl::Status& status,
                  bool may_be_cause) {
  std::string encoded;
  try {
    encoded = internal::EncodeStatus(status);
  } catch (const std::bad_alloc&) {
    encoded = "8\nout of memory";  // Short enough to need no memory.
  }
  try {
    store.Set(ResultKey(rank), encoded, kNoDeadline).IgnoreError();
    if (status.ok() || !may_be_cause) return;
    store.SetIfAbsent(kFirstErrorKey, ResultKey(rank), kNoDeadline)
        .IgnoreError();
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
    // Both are written by then; only reading the store back has failed.
  }
}

// Being noexcept, it can never unwind into the code that the parent was
// running.
[[noreturn]] void RankMain(Store& store, int rank, int size, pid_t parent,
                           RankFunction function,
                           const GroupOptions& options) noexcept {
  if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent) _exit(1);
  {
    const auto group =
        ProcessGroup::Create(store, GlobalRank(rank), size, options);
    const absl::Status status =
        group.ok() ? internal::CatchExceptions([&] { return function(*group); })
                   : group.status();
    // A rank that could not join has hung up before it reports, so a peer that
    // lost it may report sooner. Otherwise the group is still open here.
    ReportResult(store, rank, status, !absl::IsUnavailable(group.status()));
    FlushOutput();
  }
  _exit(0);
}

// The forked ranks. Kills and reaps whichever are left when it is destroyed.
class Children {
 public:
  explicit Children(Store& store) : store_(store) {}
  Children(const Children&) = delete;
  Children& operator=(const Children&) = delete;

  ~Children() {
    for (const auto& [rank, pid] : running_) kill(pid, SIGKILL);
    for (const auto& [rank, pid] : running_) {
      while (waitpid(pid, nullptr, 0) < 0 && errno == EINTR) {
      }
    }
  }

  // Forks a rank, and returns true in the new process.
  absl::StatusOr<bool> Fork(int rank) {
    // The entry is made first, so that running out of memory cannot lose a
    // child.
    pid_t& pid = running_[rank];
    pid = fork();
    if (pid >= 0) return pid == 0;
    const int error = errno;
    running_.erase(rank);
    return absl::ResourceExhaustedError(
        absl::StrCat("cannot start rank ", rank, ": ",
                     std::generic_category().message(error)));
  }

  absl::Status Wait(const LocalRanksOptions& options) {
    absl::Time deadline = absl::Now() + options.timeout;
    while (true) {
      Reap();
      if (running_.empty()) break;
      const absl::Time now = absl::Now();
      if (!Cause().ok()) deadline = std::min(deadline, now + options.grace);
      if (now >= deadline) break;
      absl::SleepFor(absl::Milliseconds(5));
    }
    SHARDKIT_RETURN_IF_ERROR(Cause());
    if (running_.empty()) return absl::OkStatus();
    std::vector<int> late;
    late.reserve(running_.size());
    for (const auto& [rank, pid] : running_) late.push_back(rank);
    return absl::DeadlineExceededError(
        absl::StrCat(internal::RankList(late), " did not finish within ",
                     absl::FormatDuration(options.timeout)));
  }

 private:
  // A rank that dies reports nothing, so its peers' errors are seen first.
  absl::Status Cause() const { return death_.ok() ? error_ : death_; }

  std::optional<std::string> Read(const std::string& key) {
    return store_.Get(key, kNoDeadline).value_or(std::nullopt);
  }

  void Reap() {
    for (auto it = running_.begin(); it != running_.end();) {
      int how = 0;
      // This fails if the program ignores SIGCHLD; the result then decides.
      if (waitpid(it->second, &how, WNOHANG) == 0) {
        ++it;
        continue;
      }
      // Erased first, so that whatever Record throws, a free pid is not killed.
      const int rank = it->first;
      it = running_.erase(it);
      Record(rank, how);
    }
  }

  void Record(int rank, int how) {
    const std::optional<std::string> result = Read(ResultKey(rank));
    if (WIFSIGNALED(how)) {
      death_.Update(absl::AbortedError(
          absl::StrCat("rank ", rank, " was killed by signal ", WTERMSIG(how),
                       " (", strsignal(WTERMSIG(how)), ")")));
    } else if (!result || WEXITSTATUS(how) != 0) {
      death_.Update(absl::AbortedError(
          absl::StrCat("rank ", rank, " exited with status ", WEXITSTATUS(how),
                       result ? "" : " before its function returned")));
    } else if (error_.ok() || Read(kFirstErrorKey) == ResultKey(rank)) {
      error_ = internal::Annotate(internal::DecodeStatus(*result), "rank ",
                                  rank, " failed");
    }
  }

  Store& store_;
  std::map<int, pid_t> running_;
  absl::Status death_;
  absl::Status error_;
};

}  // namespace

absl::Status RunLocalRanks(int ranks, RankFunction function,
                           const LocalRanksOptions& options) try {
  if (ranks < 1 || ranks > kMaxLocalRanks) {
    return internal::Invalid("cannot run ", ranks,
                             " local ranks; expected 1 to ", kMaxLocalRanks);
  }
  SHARDKIT_ASSIGN_OR_RETURN(const std::unique_ptr<Store> store,
                            internal::CreateSharedStore());
  FlushOutput();  // Or every rank would print what is buffered again.
  const pid_t parent = getpid();
  Children children(*store);
  for (int rank = 0; rank < ranks; ++rank) {
    SHARDKIT_ASSIGN_OR_RETURN(const bool is_child, children.Fork(rank));
    if (is_child)
      RankMain(*store, rank, ranks, parent, function, options.group);
  }
  return children.Wait(options);
} catch (const std::bad_alloc&) {
  return internal::OutOfMemory();
}

}  // namespace shardkit
