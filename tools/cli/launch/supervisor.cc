#include "shardkit/tools/cli/launch/supervisor.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <iostream>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/rank_list.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/tools/cli/command.h"
#include "shardkit/tools/cli/launch/processes.h"

namespace shardkit::cli {
namespace {

using internal::Descriptor;

// After a failure, the other ranks have this long to report it and end.
constexpr absl::Duration kTimeToNotice = absl::Seconds(1);
constexpr int kPollMilliseconds = 50;
constexpr int kShellSignalBase = 128;

void Say(const std::string& message) {
  std::cerr << absl::StrCat("shardkit launch: ", message, "\n");
}

// Whether we were started with `signal` ignored, as nohup does for SIGHUP.
bool IsIgnored(int signal) {
  struct sigaction action{};
  return sigaction(signal, nullptr, &action) == 0 &&
         action.sa_handler == SIG_IGN;
}

}  // namespace

Supervisor::Supervisor(absl::Duration grace, bool label_output)
    : grace_(grace),
      label_output_(label_output),
      // Children that are not ours to kill: a shell that replaces itself with
      // this program passes on those that it made for `>(command)`.
      inherited_children_(ListChildren()) {}

absl::StatusOr<std::unique_ptr<Supervisor>> Supervisor::Create(
    absl::Duration grace, bool label_output) {
  std::unique_ptr<Supervisor> self(new Supervisor(grace, label_output));
  std::signal(SIGCHLD, SIG_DFL);
  sigset_t taken;
  sigemptyset(&taken);
  for (const int signal : {SIGCHLD, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM,
                           SIGTSTP, SIGUSR1, SIGUSR2}) {
    if (!IsIgnored(signal)) sigaddset(&taken, signal);
  }
  sigprocmask(SIG_BLOCK, &taken, &self->inherited_mask_);
  self->signals_.Reset(signalfd(-1, &taken, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!self->signals_.valid() || prctl(PR_SET_CHILD_SUBREAPER, 1) != 0) {
    return absl::ErrnoToStatus(errno, "cannot watch over the ranks");
  }
  SHARDKIT_ASSIGN_OR_RETURN(self->reports_,
                            internal::LostPeerReports::Listen());
  return self;
}

Supervisor::~Supervisor() { KillChildren(inherited_children_); }

// Returns the end to write to.
absl::StatusOr<Descriptor> Supervisor::LabelledPipe(int rank, int out) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) {
    return absl::ErrnoToStatus(
        errno, absl::StrCat("cannot create a pipe for rank ", rank));
  }
  fcntl(ends[0], F_SETFL, O_NONBLOCK);
  outputs_.emplace_back(Descriptor(ends[0]), out,
                        absl::StrCat("[rank ", rank, "] "));
  return Descriptor(ends[1]);
}

absl::Status Supervisor::Start(int rank, std::vector<std::string> argv,
                               std::vector<std::string> variables) {
  SpawnRequest program{std::move(argv), std::move(variables)};
  program.blocked = inherited_mask_;
  Descriptor out;
  Descriptor error;
  if (label_output_) {
    SHARDKIT_ASSIGN_OR_RETURN(out, LabelledPipe(rank, STDOUT_FILENO));
    SHARDKIT_ASSIGN_OR_RETURN(error, LabelledPipe(rank, STDERR_FILENO));
    program.out = out.get();
    program.error = error.get();
  }
  const absl::StatusOr<pid_t> pid = Spawn(program);
  if (pid.ok()) running_[*pid] = rank;
  return internal::Annotate(pid.status(), "rank ", rank);
}

int Supervisor::Wait(FailureRelay* relay) {
  std::string remote_failure;
  while (!running_.empty()) {
    AwaitEvents();
    Reap();
    if (relay != nullptr) {
      if (!causes_.empty()) relay->Post(causes_[0].description);
      remote_failure = relay->Read();
    }
    if (!causes_.empty() || !remote_failure.empty()) {
      terminate_at_ = std::min(terminate_at_, absl::Now() + kTimeToNotice);
    } else if (!effects_.empty()) {
      // The rank that they lost may be on its way out.
      terminate_at_ = std::min(terminate_at_, absl::Now() + grace_);
    }
    Escalate();
  }
  KillChildren(inherited_children_);
  for (Labeller& output : outputs_) output.Finish();
  return Report(remote_failure);
}

void Supervisor::AwaitEvents() {
  std::vector<pollfd> watched;
  watched.reserve(outputs_.size() + 2);
  for (const Labeller& output : outputs_) {
    watched.push_back({output.pipe(), POLLIN, 0});
  }
  watched.push_back({signals_.get(), POLLIN, 0});
  watched.push_back({reports_.descriptor(), POLLIN, 0});
  poll(watched.data(), watched.size(), kPollMilliseconds);
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (watched[i].revents != 0) outputs_[i].Pump();
  }
  signalfd_siginfo info{};
  while (read(signals_.get(), &info, sizeof(info)) > 0) {
    Forward(static_cast<int>(info.ssi_signo));
  }
}

void Supervisor::Forward(int signal) {
  if (signal == SIGCHLD || signal == SIGPIPE) return;
  if (signal == SIGTSTP) {
    SignalRanks(SIGSTOP);
    raise(SIGSTOP);
    SignalRanks(SIGCONT);
    return;
  }
  SignalRanks(signal);
  if (signal == SIGUSR1 || signal == SIGUSR2) return;
  SignalRanks(SIGCONT);  // A stopped rank cannot act on it.
  kill_at_ = std::min(kill_at_, absl::Now() + grace_);
}

void Supervisor::SignalRanks(int signal) {
  signals_sent_.insert(signal);
  for (const auto& [pid, rank] : running_) kill(-pid, signal);
}

void Supervisor::Reap() {
  while (true) {
    int how = 0;
    const pid_t pid = waitpid(-1, &how, WNOHANG);
    // A rank reports before it ends, so by now its report has arrived.
    while (const auto rank = reports_.Next()) lost_a_peer_.insert(*rank);
    if (pid <= 0) return;
    inherited_children_.erase(pid);
    const auto ended = running_.extract(pid);
    if (!ended.empty() && how != 0) Record(ended.mapped(), how);
  }
}

void Supervisor::Record(int rank, int how) {
  const int signal = WIFSIGNALED(how) ? WTERMSIG(how) : 0;
  const bool crashed = signal != 0 && signals_sent_.count(signal) == 0;
  if (stopped_by_us_ && !crashed) return;
  FailedRank failed{absl::StrCat("rank ", rank), WEXITSTATUS(how)};
  if (signal == 0) {
    absl::StrAppend(&failed.description, " exited with status ",
                    failed.exit_status);
  } else {
    absl::StrAppend(&failed.description, " was killed by signal ", signal, " (",
                    strsignal(signal), ")");
    failed.exit_status = kShellSignalBase + signal;
  }
  const bool is_effect = lost_a_peer_.count(rank) != 0;
  if (is_effect) failed.description += " after it lost a peer";
  (is_effect || stopped_by_us_ ? effects_ : causes_).push_back(failed);
}

void Supervisor::Escalate() {
  if (running_.empty()) return;
  const auto running = [&] {
    std::vector<int> ranks;
    ranks.reserve(running_.size());
    for (const auto& [pid, rank] : running_) ranks.push_back(rank);
    std::sort(ranks.begin(), ranks.end());
    return internal::RankList(ranks);
  };
  const absl::Time now = absl::Now();
  // Ranks that a forwarded signal has told to end are not told again.
  if (now >= terminate_at_ && kill_at_ == absl::InfiniteFuture()) {
    Say("stopping " + running());
    stopped_by_us_ = true;
    Forward(SIGTERM);
  } else if (now >= kill_at_ && signals_sent_.count(SIGKILL) == 0) {
    Say("killing " + running());
    SignalRanks(SIGKILL);
  }
}

int Supervisor::Report(const std::string& remote_failure) const {
  std::vector<FailedRank> all = causes_;
  all.insert(all.end(), effects_.begin(), effects_.end());
  if (!remote_failure.empty() &&
      std::none_of(all.begin(), all.end(), [&](const FailedRank& local) {
        return local.description == remote_failure;
      })) {
    all.insert(all.begin(),
               {"on another host, " + remote_failure, kExitFailure});
  }
  if (all.empty()) return kExitSuccess;
  for (size_t i = 1; i < all.size(); ++i) Say(all[i].description);
  Say("first failure: " + all[0].description);
  return all[0].exit_status;
}

}  // namespace shardkit::cli
