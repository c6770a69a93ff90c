#include "python/native/python_store.h"

#include "absl/strings/str_cat.h"
#include "shardkit/base/status_macros.h"

namespace shardkit::python {

namespace py = pybind11;

template <typename... Text>
absl::StatusOr<std::optional<std::string>> PythonStore::Call(
    const char* method, Text... arguments) {
  const py::gil_scoped_acquire held;
  if (!interrupt_) {
    try {
      const py::object result =
          store_.attr(method)(py::bytes(arguments.data(), arguments.size())...);
      if (!py::isinstance<py::bytes>(result)) return std::nullopt;
      return result.cast<std::string>();
    } catch (py::error_already_set& error) {
      if (error.matches(PyExc_Exception)) {
        return absl::UnavailableError(absl::StrCat(
            "the store failed: ", std::string(py::str(error.value()))));
      }
      interrupt_.emplace(std::move(error));
    }
  }
  return absl::AbortedError("interrupted");
}

absl::Status PythonStore::Set(absl::string_view key, absl::string_view value,
                              absl::Time /*deadline*/) {
  return Call("set", key, value).status();
}

absl::StatusOr<std::string> PythonStore::SetIfAbsent(absl::string_view key,
                                                     absl::string_view value,
                                                     absl::Time /*deadline*/) {
  SHARDKIT_ASSIGN_OR_RETURN(const auto held, Call("set_if_absent", key, value));
  return held.value_or("");
}

absl::StatusOr<std::optional<std::string>> PythonStore::Get(
    absl::string_view key, absl::Time /*deadline*/) {
  return Call("get", key);
}

absl::Status PythonStore::Delete(absl::string_view key,
                                 absl::Time /*deadline*/) {
  return Call("delete", key).status();
}

void PythonStore::RethrowInterrupt() {
  if (interrupt_) throw *std::move(interrupt_);
}

}  // namespace shardkit::python
