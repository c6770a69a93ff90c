#include "python/native/casters.h"

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "shardkit/tensor/dlpack.h"

namespace shardkit::python {

namespace py = pybind11;

TensorView ViewOfCapsule(py::handle capsule) {
  const void* managed = PyCapsule_GetPointer(capsule.ptr(), "dltensor");
  if (managed == nullptr) throw py::error_already_set();
  return OrRaise(
      ViewFromDLPack(static_cast<const DLManagedTensor*>(managed)->dl_tensor));
}

ReduceOp ParseReduceOp(const std::string& name) {
  for (const ReduceOp op : {ReduceOp::kSum, ReduceOp::kAvg, ReduceOp::kProduct,
                            ReduceOp::kMin, ReduceOp::kMax, ReduceOp::kBitAnd,
                            ReduceOp::kBitOr, ReduceOp::kBitXor}) {
    if (ReduceOpName(op) == name) return op;
  }
  throw py::value_error("Shardkit has no reduction named " + name);
}

PlainValue ToPlainValue(py::handle object, int depth) {
  if (object.is_none()) return {};
  if (py::isinstance<py::bool_>(object)) return object.cast<bool>();
  if (py::isinstance<py::float_>(object)) return object.cast<double>();
  if (py::isinstance<py::str>(object)) return std::string(py::str(object));
  if (py::isinstance<py::bytes>(object)) {
    return PlainValue::Bytes(object.cast<std::string>());
  }
  if (py::isinstance<py::int_>(object)) {
    return OrRaise(PlainValue::ParseInteger(py::str("{:d}").format(object)));
  }
  const bool tuple = py::isinstance<py::tuple>(object);
  if (!tuple && !py::isinstance<py::list>(object)) {
    throw py::type_error(std::string("a checkpoint cannot hold a ") +
                         Py_TYPE(object.ptr())->tp_name);
  }
  if (depth == PlainValue::kMaxDepth) {
    throw py::value_error(
        absl::StrCat("its lists are nested over ", depth, " deep"));
  }
  std::vector<PlainValue> items;
  for (const py::handle item : object) {
    items.push_back(ToPlainValue(item, depth + 1));
  }
  return tuple ? PlainValue::Tuple(std::move(items))
               : PlainValue::List(std::move(items));
}

py::object FromPlainValue(const PlainValue& value) {
  using Kind = PlainValue::Kind;
  switch (value.kind()) {
    case Kind::kNone:
      return py::none();
    case Kind::kBool:
      return py::bool_(*value.AsBool());
    case Kind::kInteger:
    case Kind::kBigInteger:
      return py::int_(py::str(value.ToString()));
    case Kind::kFloat:
      return py::float_(*value.AsFloat());
    case Kind::kString:  // A pickle may hold lone surrogates.
      return py::bytes(*value.AsString())
          .attr("decode")("utf-8", "surrogatepass");
    case Kind::kBytes:
      return py::bytes(*value.AsBytes());
    case Kind::kList:
    case Kind::kTuple:
      break;
  }
  const absl::Span<const PlainValue> given = *value.AsList();
  py::list items;
  for (const PlainValue& item : given) items.append(FromPlainValue(item));
  if (value.kind() == Kind::kTuple) return py::tuple(items);
  return std::move(items);
}

}  // namespace shardkit::python
