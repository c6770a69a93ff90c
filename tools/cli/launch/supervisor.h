#ifndef SHARDKIT_TOOLS_CLI_LAUNCH_SUPERVISOR_H_
#define SHARDKIT_TOOLS_CLI_LAUNCH_SUPERVISOR_H_

#include <sys/types.h>

#include <csignal>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "shardkit/base/descriptor.h"
#include "shardkit/collectives/rendezvous/launcher_line.h"
#include "shardkit/tools/cli/launch/failure_relay.h"
#include "shardkit/tools/cli/launch/labeller.h"

namespace shardkit::cli {

// Runs this host's ranks. It takes over the process's signals and children, so
// create one only, before any thread.
class Supervisor {
 public:
  // Ranks that have been told to end are killed after `grace`.
  static absl::StatusOr<std::unique_ptr<Supervisor>> Create(
      absl::Duration grace, bool label_output);

  // Kills whatever is left of the ranks and of the processes that they started.
  ~Supervisor();

  absl::Status Start(int rank, std::vector<std::string> argv,
                     std::vector<std::string> variables);

  // Returns the exit status of the job once every rank has ended, having said
  // on standard error which failed. `relay` is null for a job on one host.
  int Wait(FailureRelay* relay);

 private:
  struct FailedRank {
    std::string description;
    int exit_status;
  };

  Supervisor(absl::Duration grace, bool label_output);

  absl::StatusOr<internal::Descriptor> LabelledPipe(int rank, int out);
  void AwaitEvents();
  void Forward(int signal);
  void SignalRanks(int signal);
  void Reap();
  void Record(int rank, int how);
  void Escalate();
  int Report(const std::string& remote_failure) const;

  const absl::Duration grace_;
  const bool label_output_;
  std::set<pid_t> inherited_children_;
  sigset_t inherited_mask_{};
  internal::Descriptor signals_;
  internal::LostPeerReports reports_;

  std::map<pid_t, int> running_;  // To the rank.
  std::vector<Labeller> outputs_;
  std::set<int> lost_a_peer_;
  // In the order of their ends, the ranks that failed of their own accord, and
  // those that had lost a peer.
  std::vector<FailedRank> causes_;
  std::vector<FailedRank> effects_;
  std::set<int> signals_sent_;
  absl::Time terminate_at_ = absl::InfiniteFuture();
  absl::Time kill_at_ = absl::InfiniteFuture();
  bool stopped_by_us_ = false;
};

}  // namespace shardkit::cli

#endif  // SHARDKIT_TOOLS_CLI_LAUNCH_SUPERVISOR_H_
