#ifndef SHARDKIT_PYTHON_NATIVE_CALLING_H_
#define SHARDKIT_PYTHON_NATIVE_CALLING_H_

// Calls the library as Python expects: without the GIL, open to Ctrl-C, and
// with an exception for an error.

#include <pybind11/pybind11.h>

#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "python/native/caller_streams.h"
#include "shardkit/base/interruption.h"

namespace shardkit::python {

// Each throws an error as a shardkit.Error.
void OrRaise(const absl::Status& status);

template <typename T>
T OrRaise(absl::StatusOr<T> result) {
  OrRaise(result.status());
  return *std::move(result);
}

// Runs Python's signal handlers for a thread that has released the GIL.
class SignalCheck {
 public:
  // Whether a handler has raised an exception, now or before.
  bool Raised();

  // Throws that exception, if there is one. Needs the GIL.
  void Rethrow();

 private:
  std::optional<pybind11::error_already_set> raised_;
};

// Calls `function`, which returns a Status or a StatusOr, without the GIL. If a
// signal handler raises an exception while it waits for other ranks, it gives
// up, and that exception is thrown.
template <typename Function>
auto Blocking(Function function) {
  SignalCheck signals;
  const auto raised = [&] { return signals.Raised(); };
  auto result = [&] {
    const CallerStreams streams;
    const pybind11::gil_scoped_release released;
    const internal::InterruptionScope scope(raised);
    return function();
  }();
  signals.Rethrow();
  return OrRaise(std::move(result));
}

// Calls `function`, which starts some work and does not wait, without the GIL.
template <typename Function>
auto Starting(Function function) {
  const CallerStreams streams;
  const pybind11::gil_scoped_release released;
  return function();
}

}  // namespace shardkit::python

#endif  // SHARDKIT_PYTHON_NATIVE_CALLING_H_
