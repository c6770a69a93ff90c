#ifndef SHARDKIT_PYTHON_NATIVE_BINDINGS_H_
#define SHARDKIT_PYTHON_NATIVE_BINDINGS_H_

// The parts of the module shardkit._native, which python/shardkit/_native.pyi
// describes. It is private to the package. It borrows every tensor that it is
// given: the Python side keeps them alive while they are in use.

#include <pybind11/pybind11.h>

namespace shardkit::python {

void BindGroups(pybind11::module_& module);
void BindCheckpoints(pybind11::module_& module);
void BindDistributedTensors(pybind11::module_& module);
void BindSync(pybind11::module_& module);

}  // namespace shardkit::python

#endif  // SHARDKIT_PYTHON_NATIVE_BINDINGS_H_
