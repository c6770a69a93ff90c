#ifndef SHARDKIT_PYTHON_NATIVE_PYTHON_STORE_H_
#define SHARDKIT_PYTHON_NATIVE_PYTHON_STORE_H_

#include <pybind11/pybind11.h>

#include <optional>
#include <string>
#include <utility>

#include "shardkit/collectives/rendezvous/store.h"

namespace shardkit::python {

// A Store that calls an object with the methods of _native.pyi's Store, whose
// own timeouts apply. Its methods take the GIL; making and destroying one need
// it to be held.
class PythonStore final : public Store {
 public:
  PythonStore(pybind11::object store, std::string local_address)
      : store_(std::move(store)), local_address_(std::move(local_address)) {}

  absl::Status Set(absl::string_view key, absl::string_view value,
                   absl::Time deadline) override;
  absl::StatusOr<std::string> SetIfAbsent(absl::string_view key,
                                          absl::string_view value,
                                          absl::Time deadline) override;
  absl::StatusOr<std::optional<std::string>> Get(absl::string_view key,
                                                 absl::Time deadline) override;
  absl::Status Delete(absl::string_view key, absl::Time deadline) override;
  std::string LocalAddress() const override { return local_address_; }

  // Throws any KeyboardInterrupt, or the like, that a method has met.
  void RethrowInterrupt();

 private:
  // Gives the bytes that the method returns, or none for any other result.
  template <typename... Text>
  absl::StatusOr<std::optional<std::string>> Call(const char* method,
                                                  Text... arguments);

  pybind11::object store_;
  std::string local_address_;
  std::optional<pybind11::error_already_set> interrupt_;
};

}  // namespace shardkit::python

#endif  // SHARDKIT_PYTHON_NATIVE_PYTHON_STORE_H_
