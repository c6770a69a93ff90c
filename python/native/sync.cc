// Publishers and subscribers.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "python/native/bindings.h"
#include "python/native/calling.h"
#include "python/native/casters.h"
#include "shardkit/shard/sync/bridge/access.h"
#include "shardkit/shard/sync/publisher.h"
#include "shardkit/shard/sync/subscriber.h"

namespace shardkit::python {
namespace {

namespace py = pybind11;

using internal::SyncAccess;
using SyncedTensors = std::map<std::string, DistributedTensor>;
using ChangedNames = std::optional<std::vector<std::string>>;

template <typename End>
void Refuse(const End& end, const std::string& reason) {
  Blocking([&] {
    SyncAccess::Refuse(end, absl::InvalidArgumentError(reason)).IgnoreError();
    return absl::OkStatus();
  });
}

void ReplaceSome(const Publisher& publisher, const SyncedTensors& tensors) {
  std::map<std::string, std::vector<Tensor>> locals;
  for (const auto& [name, tensor] : tensors)
    locals[name] = tensor.local_tensors();
  OrRaise(SyncAccess::Replace(publisher, locals));
}

}  // namespace

void BindSync(py::module_& module) {
  // Dropping either joins its threads.
  const py::release_gil_before_calling_cpp_dtor may_wait;

  py::class_<PublishReport>(module, "PublishReport")
      .def(py::init<>())
      .def_readonly("delivered", &PublishReport::delivered)
      .def_readonly("warnings", &PublishReport::warnings);

  py::class_<Publisher>(module, "Publisher", may_wait)
      .def(py::init([](const ProcessGroup& group, const std::string& address,
                       const SyncedTensors& tensors, double timeout) {
        return Blocking([&] {
          return Publisher::Create(group, address, tensors,
                                   absl::Seconds(timeout));
        });
      }))
      .def("address", &Publisher::address)
      .def("replace", &ReplaceSome)
      .def("give_up", &SyncAccess::GiveUp)
      .def("refuse", &Refuse<Publisher>)
      .def("await_subscribers",
           [](const Publisher& self, int count, double patience) {
             return Blocking([&] {
               return self.AwaitSubscribers(count, absl::Seconds(patience));
             });
           })
      .def("publish",
           [](const Publisher& self, int64_t version, const ChangedNames& names,
              PublishReport& report) {
             Blocking([&] { return self.Publish(version, {names, &report}); });
           })
      .def("start", [](const Publisher& self, int64_t version,
                       const ChangedNames& names, PublishReport& report) {
        return Starting([&] { return self.Start(version, {names, &report}); });
      });

  py::class_<Subscriber>(module, "Subscriber", may_wait)
      .def(py::init([](const ProcessGroup& group, const std::string& address,
                       const SyncedTensors& tensors,
                       const std::optional<Mapping>& mapping) {
        return Blocking([&] {
          return Subscriber::Create(group, address, tensors,
                                    mapping.value_or(Mapping()));
        });
      }))
      .def("receive",
           [](const Subscriber& self, double patience) {
             return Blocking(
                 [&] { return self.Receive(absl::Seconds(patience)); });
           })
      .def("refuse", &Refuse<Subscriber>)
      .def("version", &Subscriber::version)
      .def("last_obstacle", [](const Subscriber& self) {
        return py::bytes(std::string(self.last_obstacle().message()));
      });
}

}  // namespace shardkit::python
