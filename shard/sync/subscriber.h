#ifndef SHARDKIT_SHARD_SYNC_SUBSCRIBER_H_
#define SHARDKIT_SHARD_SYNC_SUBSCRIBER_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/shard/distributed_tensor.h"
#include "shardkit/shard/mapping.h"

namespace shardkit {
namespace internal {
struct SyncAccess;
}  // namespace internal

// An engine's end of live weights; see publisher.h and docs/sync.md.
//
//   while (Serving()) {
//     SHARDKIT_RETURN_IF_ERROR(subscriber.Receive(absl::ZeroDuration()).status());
//     if (subscriber.version()) ServeOneBatch();
//   }
//
// The trainer may start later, die and restart: the subscriber finds it again,
// and the engine's own group goes on. Its tensors are written only in Receive.
//
// Create and Receive are collective over the engine's group, and do not hold up
// its other calls. A copy refers to the same subscriber, and one thread uses it
// at a time. Dropping the last one leaves the publisher.
class Subscriber {
 public:
  // `address` is the publisher's HOST:PORT. Returns at once, and joins in the
  // background.
  //
  // It keeps the local tensors of `tensors`, which are some or all of what
  // `mapping` makes of the trainer's, with just those types. They must not
  // overlap, except as tied weights that the trainer has tied too.
  static absl::StatusOr<Subscriber> Create(const ProcessGroup& group,
                                           const std::string& address,
                                           const DistributedDictView& tensors,
                                           const Mapping& mapping = {});

  // Waits up to `patience` for the trainer to offer a version, and takes it.
  // The transfer itself may take longer. Every rank gets the same result: true
  // if the tensors hold a new version, and false if they are as they were.
  //
  // Besides the errors of process_group.h, for the engine's own group:
  //   DataLoss            A transfer broke off, and none has succeeded since.
  //                       The tensors hold a mixture, so do not use them.
  //   InvalidArgument     The tensors or the mapping do not fit the trainer's,
  //                       or its host is unknown.
  //   FailedPrecondition  Another program has that port.
  // After these, a later Receive tries again.
  absl::StatusOr<bool> Receive(
      absl::Duration patience = absl::InfiniteDuration()) const;

  // The version that the tensors hold, whole, on every rank. There is none
  // before the first, and none while they hold a mixture.
  std::optional<int64_t> version() const;

  // Why this rank cannot reach the publisher, or last lost it. It is OK once it
  // has reached one again.
  absl::Status last_obstacle() const;

 private:
  friend struct internal::SyncAccess;
  class State;

  explicit Subscriber(std::shared_ptr<State> state)
      : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

}  // namespace shardkit

#endif  // SHARDKIT_SHARD_SYNC_SUBSCRIBER_H_
