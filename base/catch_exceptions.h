#ifndef SHARDKIT_BASE_CATCH_EXCEPTIONS_H_
#define SHARDKIT_BASE_CATCH_EXCEPTIONS_H_

#include "absl/status/status.h"

namespace shardkit::internal {

// ResourceExhausted. Made in advance, so it needs no memory itself.
absl::Status OutOfMemory();

// Within a catch block: the exception as an error.
absl::Status CurrentExceptionAsStatus();

// Calls `function`, which returns a Status or a StatusOr, and returns whatever
// it throws as an error.
template <typename Function>
auto CatchExceptions(Function function) -> decltype(function()) {
  try {
    return function();
  } catch (...) {
    return CurrentExceptionAsStatus();
  }
}

// For work that a call can do without, such as a report.
template <typename Function>
void IgnoreExceptions(Function function) {
  CatchExceptions([&] {
    function();
    return absl::OkStatus();
  }).IgnoreError();
}

}  // namespace shardkit::internal

#endif  // SHARDKIT_BASE_CATCH_EXCEPTIONS_H_
