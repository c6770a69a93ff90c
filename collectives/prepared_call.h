#ifndef SHARDKIT_COLLECTIVES_PREPARED_CALL_H_
#define SHARDKIT_COLLECTIVES_PREPARED_CALL_H_

#include <memory>
#include <optional>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace shardkit {
namespace internal {
class Call;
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
// the last Run. It can be moved, but not copied.
class PreparedCall {
 public:
  // Holds no call, as after a move. Run then returns FailedPrecondition.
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

  // For Shardkit's own use. `operation` is null if there was no memory for it.
  PreparedCall(std::shared_ptr<internal::Communicator> group,
               absl::string_view name, std::optional<int> partner,
               std::unique_ptr<internal::Operation> operation);

 private:
  std::shared_ptr<internal::Communicator> group_;
  absl::string_view name_;
  std::optional<int> partner_;
  std::unique_ptr<internal::Operation> operation_;
  std::unique_ptr<internal::Call> call_;
};

}  // namespace shardkit

#endif  // SHARDKIT_COLLECTIVES_PREPARED_CALL_H_
