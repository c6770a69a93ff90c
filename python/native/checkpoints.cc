// Mappings, and opening, loading and saving checkpoints.

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "python/native/bindings.h"
#include "python/native/calling.h"
#include "python/native/casters.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/checkpoint/checkpoint.h"
#include "shardkit/shard/checkpoint/load.h"
#include "shardkit/shard/checkpoint/save.h"
#include "shardkit/shard/checkpoint/training_state.h"
#include "shardkit/shard/mapping.h"
#include "shardkit/tensor/kernels/cast.h"

namespace shardkit::python {
namespace {

namespace py = pybind11;

using DistributedDict = std::map<std::string, DistributedTensor>;
using Values = std::map<std::string, PlainValue>;

Checkpoint OpenCheckpoint(const std::string& path,
                          const std::optional<Mapping>& mapping) {
  return Blocking([&]() -> absl::StatusOr<Checkpoint> {
    SHARDKIT_ASSIGN_OR_RETURN(Checkpoint stored, Checkpoint::Open(path));
    return mapping ? stored.Mapped(*mapping) : stored;
  });
}

std::map<std::string, std::pair<DType, Sizes>> TypesIn(const Checkpoint& file) {
  std::map<std::string, std::pair<DType, Sizes>> types;
  for (const auto& [name, type] : file.tensors()) {
    types[name] = {type.dtype, SizesOf(type.shape)};
  }
  return types;
}

void ReadPart(const Checkpoint& file, const std::string& name,
              const Sizes& offsets, const Sizes& sizes, bool as_float32,
              const py::buffer& bytes) {
  const DType stored = file.tensors().at(name).dtype;
  const py::buffer_info memory = bytes.request(/*writable=*/true);
  const TensorView out = OrRaise(
      TensorView::Create(memory.ptr, as_float32 ? DType::kF32 : stored, sizes));
  if (OrRaise(ByteSize(out.dtype(), out.shape())) != memory.size) {
    throw py::value_error("the buffer does not fit that part of " + name);
  }
  Blocking([&]() -> absl::Status {
    if (!as_float32) return file.ReadPartInto(name, offsets, out);
    SHARDKIT_ASSIGN_OR_RETURN(const Tensor part, Tensor::Empty(stored, sizes));
    SHARDKIT_RETURN_IF_ERROR(file.ReadPartInto(name, offsets, part));
    internal::CastCopy(part, out);
    return absl::OkStatus();
  });
}

// Returns the warnings.
std::vector<std::string> LoadTensors(const ProcessGroup& group,
                                     const std::string& path,
                                     const DistributedDict& tensors,
                                     std::optional<Mapping> mapping) {
  LoadReport report;
  LoadOptions options;
  options.mapping = std::move(mapping);
  options.report = &report;
  Blocking([&] { return LoadTensorsInto(group, path, tensors, options); });
  return std::move(report.warnings);
}

SaveOptions MakeSaveOptions(std::map<std::string, std::string> metadata,
                            bool hugging_face, std::optional<Mapping> mapping,
                            const std::string& like) {
  SaveOptions options;
  options.metadata = std::move(metadata);
  if (hugging_face) {
    options.format = SaveFormat::kHuggingFace;
  }
  options.mapping = std::move(mapping);
  options.like = like;
  if (hugging_face && std::filesystem::is_directory(like)) {
    options.copy_files_from = like;
  }
  return options;
}

}  // namespace

void BindCheckpoints(py::module_& module) {
  module.def("bit_width", &BitWidth);

  py::class_<Mapping>(module, "Mapping")
      .def_static("from_json",
                  [](const std::string& text) {
                    return OrRaise(Mapping::FromJson(text));
                  })
      .def_static("from_file",
                  [](const std::string& path) {
                    return OrRaise(Mapping::FromFile(path));
                  })
      .def("with_numbers", &Mapping::WithNumbers);

  py::class_<Checkpoint>(module, "Checkpoint")
      .def(py::init(&OpenCheckpoint))
      .def("tensors", &TypesIn)
      .def("metadata", &Checkpoint::metadata)
      .def("values", &Checkpoint::values)
      .def("warnings", &Checkpoint::warnings)
      .def("read", &ReadPart);

  py::class_<SaveOptions>(module, "SaveOptions")
      .def(py::init(&MakeSaveOptions))
      .def("add_value",
           [](SaveOptions& self, const std::string& name, PlainValue value) {
             self.values[name] = std::move(value);
           });

  module.def("save", [](const ProcessGroup& group, const std::string& path,
                        const DistributedDict& tensors, SaveOptions options) {
    SaveReport report;
    options.report = &report;
    Blocking([&] { return SaveCheckpoint(group, path, tensors, options); });
    return std::move(report.warnings);
  });
  module.def("load", &LoadTensors);
  module.def(
      "load_values",
      [](const ProcessGroup& group, const std::string& path) -> Values {
        return Blocking([&] { return LoadTrainingState(group, path); }).values;
      });
}

}  // namespace shardkit::python
