#include "python/native/bindings.h"

PYBIND11_MODULE(_native, module) {
  shardkit::python::BindGroups(module);
  shardkit::python::BindCheckpoints(module);
  shardkit::python::BindDistributedTensors(module);
  shardkit::python::BindSync(module);
}
