#ifndef SHARDKIT_COLLECTIVES_CALL_CALL_H_
#define SHARDKIT_COLLECTIVES_CALL_CALL_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "shardkit/collectives/call/agreement.h"
#include "shardkit/collectives/call/copy_trials.h"
#include "shardkit/collectives/call/vote_route.h"
#include "shardkit/collectives/engine/engine.h"
#include "shardkit/collectives/exchange/exchange.h"
#include "shardkit/collectives/group_options.h"
#include "shardkit/collectives/operation/operation.h"
#include "shardkit/collectives/record/call_log.h"
#include "shardkit/collectives/transport/device_ring/device_pairs.h"
#include "shardkit/collectives/transport/host/copy_thread.h"
#include "shardkit/collectives/transport/host/host_access.h"
#include "shardkit/collectives/transport/scratch.h"
#include "shardkit/collectives/transport/transport.h"

namespace shardkit::internal {

// What all the calls of one group share.
struct CallContext {
  // `members` are global ranks, and `rank` is our index among them.
  CallContext(Transport& transport, uint64_t id,
              const std::vector<int>& members, int rank,
              const GroupOptions& options);

  Transport& transport;
  const int rank;
  const int global_rank;
  const int size;
  const int window;
  const std::unique_ptr<Channel> channel;
  Agreement agreement;
  VoteRoute vote_route;
  DevicePairs device_pairs;
  ScratchPool scratch_pool;
  CopyThread copy_thread;
  CopyTrials copy_trials;
};

// An operation that has been checked and bound to routes, and can run many
// times. A PreparedCall has one of its own. A group has a few more for its
// plain calls; see RecentCalls.
class Call {
 public:
  // `repeated` is true for a PreparedCall.
  Call(CallContext& context, bool repeated);

  // Never communicates, and may run while the group is in another call. A
  // failure is kept, and is this rank's vote in every run. `operation` must
  // outlive those runs.
  void Prepare(Operation& operation);

  // In place of Prepare: every run is to vote `problem`.
  void Refuse(Operation& operation, const absl::Status& problem);

  // In place of Prepare, for an operation that would build and describe just
  // what the last one did. Its label may be another.
  void Reuse(Operation& operation) {
    operation_ = &operation;
    digest_[0] = unlabelled_ ^ operation.label().hash;
  }

  // Agrees with the other ranks, then moves the data. Call this between the
  // channel's BeginCall and EndCall. Returns false, having moved nothing, if
  // Operation::Reconcile has to take over.
  absl::StatusOr<bool> Run();

  // Frees what is too large to keep. Returns whether Reuse may follow, and
  // not only Prepare.
  bool Trim();

  // Unless it has failed.
  CallLog::Facts facts() const {
    return {digest_[0], totals_.bytes_sent + totals_.bytes_received,
            &exchange_.subject()};
  }

  const Exchange& exchange() const { return exchange_; }
  // Whether it could not be prepared.
  bool failed() const { return !problem_.ok(); }
  const Exchange::Totals& totals() const { return totals_; }

 private:
  absl::Status Bind();
  absl::Status StartRun();
  absl::StatusOr<Agreement::Verdict> Agree(bool settled);
  absl::StatusOr<Agreement::Verdict> SettleAndAgreeAgain();
  absl::StatusOr<bool> AgreeAndMove();
  // Whether this rank takes part in the trials of the single copy.
  bool JudgesCopies() const;
  absl::Status Move(bool single_copy);
  void Describe(Signature& signature) const;
  TensorAccess& access() { return devices_ != nullptr ? *devices_ : host_; }

  CallContext& context_;
  Operation* operation_ = nullptr;
  absl::Status problem_;
  Digest digest_ = {};
  uint64_t unlabelled_ = 0;  // What its first word would be with no label.
  uint64_t pairs_ = 0;
  Note note_;
  Exchange exchange_;
  Exchange::Totals totals_;

  int routes_version_ = -1;  // The channel's, when the routes were chosen.
  Scratch scratch_;
  HostAccess host_;
  std::unique_ptr<TensorAccess> devices_;  // If a tensor is on a CUDA device.
  bool proposes_device_ring_ = false;
  DeviceRoutes device_routes_;  // As proposed, or as last settled.
  Engine engine_;
};

// Ends the group because this rank cannot go on with a call that its peers are
// in. Returns the error that ended it.
absl::Status AbandonCall(CallContext& context, const absl::Status& cause);

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_CALL_CALL_H_
