#ifndef SHARDKIT_PYTHON_NATIVE_CASTERS_H_
#define SHARDKIT_PYTHON_NATIVE_CASTERS_H_

// Tells pybind11 how Python spells the library's values.

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <cstdint>
#include <string>
#include <vector>

#include "python/native/calling.h"
#include "shardkit/base/rank.h"
#include "shardkit/shard/checkpoint/plain_value.h"
#include "shardkit/tensor/dtype.h"
#include "shardkit/tensor/reduce_op.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit::python {

using Sizes = std::vector<int64_t>;

inline Sizes SizesOf(absl::Span<const int64_t> sizes) {
  return {sizes.begin(), sizes.end()};
}

// Each throws if the object is not of the right kind.
TensorView ViewOfCapsule(pybind11::handle capsule);
ReduceOp ParseReduceOp(const std::string& name);
PlainValue ToPlainValue(pybind11::handle object, int depth = 0);

pybind11::object FromPlainValue(const PlainValue& value);

}  // namespace shardkit::python

namespace pybind11::detail {

// A DLPack capsule, which stays unconsumed.
template <>
struct type_caster<shardkit::TensorView> {
  PYBIND11_TYPE_CASTER(shardkit::TensorView, const_name("capsule"));

  bool load(handle source, bool /*convert*/) {
    value = shardkit::python::ViewOfCapsule(source);
    return true;
  }
};

// Its name, such as "BF16".
template <>
struct type_caster<shardkit::DType> {
  PYBIND11_TYPE_CASTER(shardkit::DType, const_name("str"));

  bool load(handle source, bool /*convert*/) {
    value = shardkit::python::OrRaise(
        shardkit::ParseDType(source.cast<std::string>()));
    return true;
  }
  static handle cast(shardkit::DType dtype, return_value_policy, handle) {
    return str(std::string(shardkit::DTypeName(dtype))).release();
  }
};

// Its name, such as "sum".
template <>
struct type_caster<shardkit::ReduceOp> {
  PYBIND11_TYPE_CASTER(shardkit::ReduceOp, const_name("str"));

  bool load(handle source, bool /*convert*/) {
    value = shardkit::python::ParseReduceOp(source.cast<std::string>());
    return true;
  }
};

template <>
struct type_caster<shardkit::PlainValue> {
  PYBIND11_TYPE_CASTER(shardkit::PlainValue, const_name("object"));

  bool load(handle source, bool /*convert*/) {
    value = shardkit::python::ToPlainValue(source);
    return true;
  }
  static handle cast(const shardkit::PlainValue& plain, return_value_policy,
                     handle) {
    return shardkit::python::FromPlainValue(plain).release();
  }
};

}  // namespace pybind11::detail

#endif  // SHARDKIT_PYTHON_NATIVE_CASTERS_H_
