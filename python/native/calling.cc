#include "python/native/calling.h"

#include <sys/syscall.h>
#include <unistd.h>

namespace shardkit::python {

namespace py = pybind11;

void OrRaise(const absl::Status& status) {
  if (status.ok()) return;
  py::module_::import("shardkit._errors")
      .attr("raise_status")(
          absl::StatusCodeToString(status.code()),
          py::bytes(status.message().data(), status.message().size()));
}

bool SignalCheck::Raised() {
  // Only the main thread runs handlers. Another one that asked for the GIL
  // while Python exits would be ended in the middle of its call.
  if (!raised_ && syscall(SYS_gettid) == getpid()) {
    const py::gil_scoped_acquire held;
    if (PyErr_CheckSignals() != 0) raised_.emplace();
  }
  return raised_.has_value();
}

void SignalCheck::Rethrow() {
  if (raised_) throw *std::move(raised_);
}

}  // namespace shardkit::python
