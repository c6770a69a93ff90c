#ifndef SHARDKIT_SHARD_SYNC_PUBLISHER_H_
#define SHARDKIT_SHARD_SYNC_PUBLISHER_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/collectives/work.h"
#include "shardkit/shard/distributed_tensor.h"

namespace shardkit {
namespace internal {
struct SyncAccess;
}  // namespace internal

// What became of one version.
struct PublishReport {
  // How many engines now hold all of it. Every rank gets the same number.
  int delivered = 0;
  // Why each other engine was dropped and, once for an engine on this host, why
  // its data cannot go from GPU to GPU. Each is safe to print.
  std::vector<std::string> warnings;
};

struct PublishOptions {
  // The tensors that have changed since the last version, if not all. Ranks may
  // name different ones, and those that any names are sent. An engine that
  // lacks the last version still gets them all.
  std::optional<std::vector<std::string>> names;

  // Is overwritten, if not null. Otherwise the group's first rank prints any
  // warnings on standard error.
  PublishReport* report = nullptr;
};

// A trainer's end of live weights. It sends versions of its tensors straight
// into the buffers of engines that were launched apart; see subscriber.h and
// docs/sync.md.
//
// Each engine has connections of its own, so nothing that happens to it is an
// error here. One that dies, leaves or is too slow is dropped with a warning,
// and may subscribe again. Up to 256 engines are served, and more wait their
// turn. Nothing is authenticated or encrypted.
//
// Every method but address() is collective over the trainer's group, and has
// the errors of process_group.h. They do not hold up that group's other calls.
// A copy refers to the same publisher, and one thread uses it at a time.
class Publisher {
 public:
  // The group's first rank listens at `address`, which is HOST:PORT with a name
  // of its own host, as for TcpStoreServer. Port 0 picks a free one. Returns
  // AlreadyExists if the port is in use.
  //
  // It keeps the local tensors, not copies of them: update them in place.
  //
  // No engine holds up a Publish for longer than `timeout`, plus the moment
  // that it takes to drop it. That has to cover joining, the wait for the
  // engine's Receive, and the transfer.
  static absl::StatusOr<Publisher> Create(
      const ProcessGroup& group, const std::string& address,
      const DistributedDictView& tensors,
      absl::Duration timeout = absl::Minutes(1));

  // With the port that was picked.
  const std::string& address() const;

  // Admits engines until there are `count`, or `patience` has run out, and
  // returns how many there are. One that has died counts until a Publish finds
  // that out. The group's first rank prints why any could not join.
  absl::StatusOr<int> AwaitSubscribers(
      int count, absl::Duration patience = absl::InfiniteDuration()) const;

  // Admits the engines that are waiting, and gives the tensors' present values
  // to all at once. With no engine it does nothing. `version` is any number.
  absl::Status Publish(int64_t version,
                       const PublishOptions& options = {}) const;

  // The same in the background, after any earlier one, and after the work that
  // is now in the caller's CUDA streams. Until the Work is done, the tensors
  // may be read but not written, and the report belongs to it.
  Work Start(int64_t version, const PublishOptions& options = {}) const;

 private:
  friend struct internal::SyncAccess;
  class State;

  explicit Publisher(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

}  // namespace shardkit

#endif  // SHARDKIT_SHARD_SYNC_PUBLISHER_H_
