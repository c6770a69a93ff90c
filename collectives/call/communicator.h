#ifndef SHARDKIT_COLLECTIVES_CALL_COMMUNICATOR_H_
#define SHARDKIT_COLLECTIVES_CALL_COMMUNICATOR_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "shardkit/base/rank.h"
#include "shardkit/collectives/call/agreement.h"
#include "shardkit/collectives/call/signature.h"
#include "shardkit/collectives/exchange/exchange.h"
#include "shardkit/collectives/group_options.h"
#include "shardkit/collectives/transport/transport.h"

namespace shardkit::internal {

// What a ProcessGroup refers to: its members, and the one way to make a call.
class Communicator {
 public:
  using Prepare = absl::FunctionRef<absl::Status(Exchange&)>;

  struct Bytes {
    int64_t sent = 0;
    int64_t received = 0;
  };

  // As GroupCounters.
  struct Usage {
    int64_t calls = 0;
    int64_t failed_calls = 0;
    Bytes bytes;
    absl::Duration time;
  };

  // `members` are global ranks, and `rank` is our index among them. `id` is as
  // for Transport::OpenChannel.
  static std::shared_ptr<Communicator> Create(
      std::shared_ptr<Transport> transport, const GroupOptions& options,
      uint64_t id, std::vector<int> members, int rank);

  int rank() const { return rank_; }
  int size() const { return static_cast<int>(members_.size()); }
  const std::vector<int>& members() const { return members_; }
  const std::vector<GlobalRank>& ranks() const { return ranks_; }

  // Each returns InvalidArgument for a rank that is not a member. `what` names
  // the argument, as in "the root".
  absl::StatusOr<int> IndexOf(GlobalRank rank) const;
  absl::Status CheckRank(absl::string_view what, GroupRank rank) const;

  // The most bytes to one peer that ride with a collective call's agreement.
  // They are read before anything is written.
  int64_t payload_limit() const { return agreement_.PayloadLimit({}); }

  // Makes one call among all members, or with `partner` alone.
  //
  // `prepare` checks the arguments, allocates, and lists this rank's transfers.
  // If it succeeds, `describe` states whatever must be equal on all ranks for
  // those transfers to match. Only if all ranks succeed and agree does any data
  // get written. An error comes back with the operation and the rank in front.
  absl::Status Call(absl::string_view operation, Prepare prepare,
                    Describe describe, std::optional<int> partner = {});

  // A subgroup of which this rank is a member. Does not communicate: `occasion`
  // is NextOccasion() after a collective call that agreed on the subgroup.
  std::shared_ptr<Communicator> Subgroup(std::vector<int> members,
                                         uint64_t occasion) const;
  uint64_t NextOccasion() { return ++occasions_; }

  // Puts the operation and this rank before an error's message.
  absl::Status InContext(absl::string_view operation,
                         const absl::Status& status) const;

  void Abort(absl::string_view reason);
  absl::Status status() const;

  int CountSharedPeers() const;
  std::string TransportNote() const { return transport_->note(); }

  Usage usage() const;
  void ResetUsage();

 private:
  Communicator(std::shared_ptr<Transport> transport, GroupOptions options,
               uint64_t id, std::vector<int> members, int rank);

  absl::Status CallAlone(absl::string_view operation, Prepare prepare,
                         Describe describe, std::optional<int> partner,
                         Bytes& bytes);
  absl::string_view TransportName() const;
  Bytes BytesOf(const Exchange& exchange) const;
  void Record(absl::string_view operation, const absl::Status& status,
              Bytes bytes, absl::Duration time);

  const std::shared_ptr<Transport> transport_;
  const GroupOptions options_;
  const uint64_t id_;
  const std::vector<int> members_;
  const std::vector<GlobalRank> ranks_;  // The same, as users see them.
  const int rank_;
  const int process_;  // That owns the connections and their threads.
  const bool log_;
  absl::flat_hash_map<int, int> index_of_;
  const std::unique_ptr<Channel> channel_;
  Agreement agreement_;
  std::atomic<bool> busy_{false};
  std::atomic<uint64_t> occasions_{0};
  mutable std::mutex usage_mutex_;
  Usage usage_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_CALL_COMMUNICATOR_H_
