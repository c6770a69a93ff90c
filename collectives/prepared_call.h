#ifndef SHARDKIT_COLLECTIVES_PREPARED_CALL_H_
#define SHARDKIT_COLLECTIVES_PREPARED_CALL_H_

#include <memory>
#include <optional>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "shardkit/collectives/work.h"

namespace shardkit {
namespace internal {
struct BoundOperation;
class Communicator;
class Operation;
}  // namespace internal

// A call that has been checked and bound to its tensors once, to be run many
// times. ProcessGroup's Prepare methods and Plan::Prepare make one:
//
//   PreparedCall sum = group.PrepareAllReduce(hidden);
//   for (int step = 0; step < steps; ++step) {
//     Compute(hidden);
//     SHARDKIT_RETURN_IF_ERROR(sum.Run());
//   }
//
// Preparing is local: it never communicates, so ranks may prepare in any order,
// and while another thread is in a call. It returns no status. A bad argument,
// or a lack of memory to prepare, is reported by every Run instead, where it
// reaches every rank; prepare again once the cause is gone.
//
// It copies the views and lists that it is given, and keeps its group and its
// plan alive. It does not own the tensors' memory, which must stay valid until
// the last run has ended. It can be moved, but not copied.
class PreparedCall {
 public:
  // Holds no call, as after a move. A run then gives FailedPrecondition.
  PreparedCall();
  PreparedCall(PreparedCall&& other) noexcept;
  PreparedCall& operator=(PreparedCall&& other) noexcept;
  ~PreparedCall();

  // Does what the plain call does, on the tensors' present contents, with the
  // same errors. Ranks agree on every run, and each may use either form.
  //
  // For tensors in host memory and ranks that share memory, a run that succeeds
  // allocates nothing. The exceptions are the first call that two ranks share
  // in a subgroup, and a call in which another rank uses a form that allocates.
  absl::Status Run() const;

  // Begins a run and returns at once. The Work gives what Run would have. Until
  // it is done, do not write the inputs, and do not touch the outputs. Many
  // runs may be in flight, of one PreparedCall too, and they keep it and its
  // group alive. Any thread may call this, and each rank may use any form.
  //
  // A group's started collective calls run in the order of Start, on a thread
  // that the first one makes. A blocking call waits for them first.
  //
  // Started sends and receives wait neither for those nor for each other,
  // except that all from one rank to another keep their order, blocking ones
  // included. So every rank of a ring may send first. They use a thread for
  // each peer and direction.
  //
  // A run waits for the work that is in the caller's CUDA streams now, and not
  // for any that is queued later.
  //
  // If there is no memory or thread to start it, every rank gets an error. A
  // collective call then blocks here, as Run does, to report ResourceExhausted.
  // A send or receive cannot, so it ends the group with Aborted.
  Work Start() const;

  // For Shardkit's own use. `operation` is a lasting copy of `kind`, or null if
  // there was no memory for one.
  PreparedCall(std::shared_ptr<internal::Communicator> group,
               const internal::Operation& kind,
               std::unique_ptr<internal::Operation> operation);

 private:
  std::shared_ptr<internal::Communicator> group_;
  absl::string_view name_;
  std::optional<int> partner_;
  bool sends_ = false;
  std::shared_ptr<const internal::BoundOperation> bound_;
};

}  // namespace shardkit

#endif  // SHARDKIT_COLLECTIVES_PREPARED_CALL_H_
