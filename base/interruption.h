#ifndef SHARDKIT_BASE_INTERRUPTION_H_
#define SHARDKIT_BASE_INTERRUPTION_H_

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace shardkit::internal {

// Lets a caller give up a wait for other ranks, as Python must after Ctrl-C.
//
// While a scope lives, a call that blocks on its thread asks `give_up` about
// every 10 ms, holding no lock. If the answer is true, the group ends as after
// Abort. Scopes must be local variables, and only the innermost is asked.
class InterruptionScope {
 public:
  explicit InterruptionScope(absl::FunctionRef<bool()> give_up);
  ~InterruptionScope();

  InterruptionScope(const InterruptionScope&) = delete;
  InterruptionScope& operator=(const InterruptionScope&) = delete;

  // Asks this thread's scope, if it has one.
  static bool CallerGivesUp();
  static absl::Status Check() {
    return CallerGivesUp() ? absl::AbortedError("it was interrupted")
                           : absl::OkStatus();
  }

 private:
  const absl::FunctionRef<bool()> give_up_;
  const InterruptionScope* const outer_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_BASE_INTERRUPTION_H_
