#ifndef SHARDKIT_COLLECTIVES_CALL_COMMUNICATOR_H_
#define SHARDKIT_COLLECTIVES_CALL_COMMUNICATOR_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "shardkit/base/rank.h"
#include "shardkit/base/topology/hosts.h"
#include "shardkit/collectives/exchange/exchange.h"
#include "shardkit/collectives/group_options.h"
#include "shardkit/collectives/operation/operation.h"
#include "shardkit/collectives/operation/signature.h"
#include "shardkit/collectives/process_group.h"

namespace shardkit::internal {

class Call;
class GroupRecord;
class PairLines;
class Transport;
struct Line;

// What a ProcessGroup refers to: its members, and the one way to make a call.
class Communicator : public std::enable_shared_from_this<Communicator> {
 public:
  using Build = absl::FunctionRef<absl::Status(Exchange&)>;

  // `members` are global ranks, and `rank` is our index among them. `id` is as
  // for Transport::OpenChannel.
  static std::shared_ptr<Communicator> Create(
      std::shared_ptr<Transport> transport, const GroupOptions& options,
      uint64_t id, std::vector<int> members, int rank, std::string name);
  ~Communicator();

  const GroupOptions& options() const { return options_; }
  int rank() const { return rank_; }
  int size() const { return static_cast<int>(members_.size()); }
  const std::vector<int>& members() const { return members_; }
  const std::vector<GlobalRank>& ranks() const { return ranks_; }
  // The group ranks, from 0 up.
  const std::vector<int>& everyone() const { return everyone_; }

  // Each returns InvalidArgument for a rank that is not a member. `what` names
  // the argument, as in "the root".
  absl::StatusOr<int> IndexOf(GlobalRank rank) const;
  absl::Status CheckRank(absl::string_view what, GroupRank rank) const;

  // The most bytes to one peer that travel with a collective call's vote. They
  // are read before anything is written.
  int64_t payload_limit() const;

  // Where the members are, by group rank, if that matters for a call that moves
  // this much. Otherwise null: a small call does better with fewer hops.
  const Hosts* HostsThatMatterFor(int64_t bytes) const {
    return hosts_.matter() && bytes > small_bytes() ? &hosts_ : nullptr;
  }
  int64_t small_bytes() const;

  // As Transport::hosts.
  absl::Span<const int> job_hosts() const;

  // Prepares `operation` and runs it once. Data is written only if every rank
  // has valid arguments and all agree. An error comes back with the operation
  // and the rank in front.
  absl::Status Run(Operation& operation);
  absl::Status Run(Operation&& operation) { return Run(operation); }

  // The same for an operation that is given as its Build and Describe.
  absl::Status Run(absl::string_view name, Build build, Describe describe,
                   std::optional<int> partner = {}, bool sends = false);

  // The two halves of Run, for PreparedCall. Prepare may throw std::bad_alloc.
  // It gives null for an operation that Run would refuse without communicating.
  std::unique_ptr<Call> Prepare(Operation& operation);
  absl::Status Run(Operation& operation, Call* prepared);

  // Queues `run`, which makes the call that `kind` names and keeps this group
  // alive. If `run` is an error or cannot be queued, the other ranks are told.
  Work Start(const Operation& kind,
             absl::StatusOr<std::function<absl::Status()>> run);

  // Queues any `task` among the started collective calls. It may make blocking
  // calls on this group, which it must keep alive, and is destroyed before the
  // Work is done. If there is no thread or memory for it, it runs here and now.
  // In a forked child it does not run, and the Work has failed.
  Work StartTask(absl::string_view name, std::function<absl::Status()> task);

  // Waits for the collective calls and tasks that have been started. Fails only
  // in a forked child.
  absl::Status AwaitStarted(absl::string_view name);

  // A subgroup of which this rank is a member. Does not communicate: all
  // members pass the same `occasion`, which differs from that of any other
  // subgroup. Without a name, it is called after this group and the occasion.
  std::shared_ptr<Communicator> Subgroup(std::vector<int> members,
                                         uint64_t occasion,
                                         std::string name = "") const;

  // Occasions are counted by the collective calls that agree on subgroups. Such
  // a call may use UpcomingOccasion, and calls NextOccasion if it succeeds.
  uint64_t UpcomingOccasion() const { return occasions_ + 1; }
  uint64_t NextOccasion() { return ++occasions_; }

  // Puts the operation and this rank before an error's message.
  absl::Status InContext(absl::string_view operation,
                         const absl::Status& status) const;

  GroupRecord& record() const { return *record_; }
  std::string name() const;
  void SetName(std::string name);

  void Abort(absl::string_view reason);
  absl::Status status() const;

  // False for this rank itself.
  bool SharesMemoryWith(int rank) const;
  GroupTransports transports() const;
  // Of a pair that could have used a device ring. Empty if there is none.
  std::string WhyDeviceDataIsStaged() const;
  // The peers that have used one with this rank so far.
  int CountDeviceRingPeers() const;
  GroupCounters counters() const;
  void ResetUsage();

 private:
  Communicator(std::shared_ptr<Transport> transport, GroupOptions options,
               uint64_t id, std::vector<int> members, int rank,
               std::string name);

  absl::Status CheckCaller(const Operation& operation) const;
  // The line that this thread has now entered for `operation`.
  absl::StatusOr<Line*> Enter(const Operation& operation);
  int CountSharedPeers() const;
  void Log(absl::string_view operation, const absl::Status& status,
           const Exchange::Totals& moved, int64_t microseconds) const;

  const std::shared_ptr<Transport> transport_;
  const GroupOptions options_;
  const uint64_t id_;
  const std::vector<int> members_;
  const std::vector<GlobalRank> ranks_;  // The same, as users see them.
  const Hosts hosts_;
  const int rank_;
  const int process_;  // That owns the connections and their threads.
  const bool log_;
  std::vector<int> everyone_;
  std::vector<int> index_of_;  // By global rank, or -1.
  std::atomic<uint64_t> occasions_{0};
  const std::unique_ptr<GroupRecord> record_;
  const std::unique_ptr<Line> line_;
  const std::unique_ptr<PairLines> pair_lines_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_CALL_COMMUNICATOR_H_
