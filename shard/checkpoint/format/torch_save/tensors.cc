#include "shardkit/shard/checkpoint/format/torch_save/tensors.h"

#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/checkpoint/io/damaged.h"

namespace shardkit::internal {
namespace {

struct TorchDTypeNames {
  DType dtype;
  absl::string_view global;
  absl::string_view storage = {};  // Newer dtypes have no class.
};

constexpr TorchDTypeNames kTorchDTypes[] = {
    {DType::kF32, "float32", "FloatStorage"},
    {DType::kBF16, "bfloat16", "BFloat16Storage"},
    {DType::kF16, "float16", "HalfStorage"},
    {DType::kF64, "float64", "DoubleStorage"},
    {DType::kI64, "int64", "LongStorage"},
    {DType::kI32, "int32", "IntStorage"},
    {DType::kI16, "int16", "ShortStorage"},
    {DType::kI8, "int8", "CharStorage"},
    {DType::kU8, "uint8", "ByteStorage"},
    {DType::kU8, "uint8", "UntypedStorage"},
    {DType::kBool, "bool", "BoolStorage"},
    {DType::kC64, "complex64", "ComplexFloatStorage"},
    {DType::kC128, "complex128", "ComplexDoubleStorage"},
    {DType::kU16, "uint16"},
    {DType::kU32, "uint32"},
    {DType::kU64, "uint64"},
    {DType::kF8E4M3, "float8_e4m3fn"},
    {DType::kF8E5M2, "float8_e5m2"},
    {DType::kF8E8M0, "float8_e8m0fnu"},
    {DType::kF8E4M3Fnuz, "float8_e4m3fnuz"},
    {DType::kF8E5M2Fnuz, "float8_e5m2fnuz"},
};

bool IsFromTorch(PickleRef global) {
  return global.module() == "torch" ||
         absl::StartsWith(global.module(), "torch.");
}

std::optional<DType> FindTorchDType(PickleRef global,
                                    absl::string_view TorchDTypeNames::* name) {
  if (!IsFromTorch(global) || global.name().empty()) return std::nullopt;
  for (const TorchDTypeNames& names : kTorchDTypes) {
    if (names.*name == global.name()) return names.dtype;
  }
  return std::nullopt;
}

// What a function that rebuilds anything but a dense tensor makes.
std::string DescribeRebuilt(PickleRef function) {
  constexpr std::pair<absl::string_view, absl::string_view> kKinds[] = {
      {"_rebuild_qtensor", "a quantized tensor"},
      {"_rebuild_sparse", "a sparse tensor"},
      {"_rebuild_nested", "a nested tensor"},
      {"_rebuild_njt", "a nested tensor"},
      {"_rebuild_meta", "a meta tensor, with no data"},
      {"_rebuild_device", "a tensor of a device that has no storage"},
      {"_rebuild_wrapper",
       "a tensor subclass, such as one rank's part of a DTensor"}};
  for (const auto& [prefix, kind] : kKinds) {
    if (absl::StartsWith(function.name(), prefix)) return std::string(kind);
  }
  return "a tensor made by " + GlobalName(function);
}

// Flags such as {"conj": True} mean that the stored numbers are not the values.
bool HasTorchFlag(PickleRef flags) {
  constexpr size_t kMostItems = 16;
  if (flags.size() > kMostItems) return true;
  for (size_t i = 1; i < flags.size(); i += 2) {
    if (flags[i].is_true()) return true;
  }
  return false;
}

bool AreRowMajor(const Dims& strides, const Shape& shape) {
  int64_t expected = 1;
  for (int dim = shape.ndim() - 1; dim >= 0; --dim) {
    if (shape[dim] > 1 && strides[dim] != expected) return false;
    expected *= shape[dim];
  }
  return true;
}

// Whether the last element of a view that is not empty is among `elements`.
bool ViewFits(int64_t offset, const Shape& shape, const Dims& strides,
              int64_t elements) {
  int64_t last = offset;
  for (int dim = 0; dim < shape.ndim(); ++dim) {
    int64_t reach = 0;
    if (__builtin_mul_overflow(shape[dim] - 1, strides[dim], &reach) ||
        __builtin_add_overflow(last, reach, &last)) {
      return false;
    }
  }
  return last < elements;
}

// The arguments start with a storage, an offset, sizes and strides. Version 3
// has the dtype after two more. Flags may come last.
absl::StatusOr<TorchTensor> ReadDenseTensor(PickleRef arguments, bool version3,
                                            FindStorage find) {
  SHARDKIT_ASSIGN_OR_RETURN(const TorchStorage storage,
                            ReadTorchStorage(arguments[0]));
  if (!storage.dtype) {
    return TorchTensor{"a tensor with a " + GlobalName(arguments[0][0][1])};
  }
  const std::optional<DType> dtype =
      version3 ? TorchDType(arguments[6]) : storage.dtype;
  if (!dtype) return TorchTensor{"a tensor of " + GlobalName(arguments[6])};
  if (HasTorchFlag(arguments[version3 ? 7 : 6])) {
    return TorchTensor{"a tensor that is yet to be conjugated or negated"};
  }
  const int64_t offset = arguments[1].integer().value_or(-1);
  const std::optional<Dims> sizes = TorchDims(arguments[2]);
  const std::optional<Dims> strides = TorchDims(arguments[3]);
  if (offset < 0 || !sizes || !strides || sizes->size() != strides->size()) {
    return Damaged("expected an offset, and as many strides as sizes: at most ",
                   Shape::kMaxDims, ", and none negative");
  }
  TorchTensor tensor = {"", *dtype};
  SHARDKIT_ASSIGN_OR_RETURN(tensor.shape, StoredShape(*dtype, *sizes));
  SHARDKIT_ASSIGN_OR_RETURN(tensor.bytes, ByteSize(*dtype, tensor.shape));
  SHARDKIT_ASSIGN_OR_RETURN(tensor.position, find(storage));
  if (tensor.bytes == 0) return tensor;
  const int64_t width = BitWidth(*dtype) / 8;
  if (!ViewFits(offset, tensor.shape, *strides, storage.bytes / width)) {
    return Damaged("its shape ", tensor.shape.ToString(), ", strides ",
                   DimsToString(*strides), " and offset ", offset,
                   " reach beyond its storage of ", storage.bytes / width,
                   " elements");
  }
  tensor.position += offset * width;
  if (AreRowMajor(*strides, tensor.shape)) return tensor;
  tensor.strides = *strides;
  // These may be anything, and so could overflow.
  for (int dim = 0; dim < tensor.shape.ndim(); ++dim) {
    if (tensor.shape[dim] == 1) tensor.strides[dim] = 0;
  }
  return tensor;
}

absl::StatusOr<TorchTensor> UnsupportedTensor(std::string what) {
  absl::StatusOr<TorchTensor> tensor(absl::in_place);
  tensor->unsupported = std::move(what);
  return tensor;
}

}  // namespace

std::string GlobalName(PickleRef global) {
  constexpr size_t kShown = 100;
  if (!global.is(PickleKind::kGlobal)) return "(no name)";
  return absl::StrCat(Escape(global.module(), kShown), ".",
                      Escape(global.name(), kShown));
}

std::optional<DType> TorchDType(PickleRef global) {
  return FindTorchDType(global, &TorchDTypeNames::global);
}

std::optional<Dims> TorchDims(PickleRef sizes) {
  if (sizes.callee().IsGlobal("torch", "Size")) sizes = sizes.arguments()[0];
  if (!sizes.is_sequence() || sizes.size() > Shape::kMaxDims)
    return std::nullopt;
  Dims dims(sizes.size());
  for (size_t i = 0; i < dims.size(); ++i) {
    dims[i] = sizes[i].integer().value_or(-1);
    if (dims[i] < 0) return std::nullopt;
  }
  return dims;
}

absl::StatusOr<Shape> StoredShape(DType dtype, const Dims& sizes) {
  absl::StatusOr<Shape> shape = Shape::Create(sizes);
  const absl::Status status =
      shape.ok() ? ByteSize(dtype, *shape).status() : shape.status();
  if (status.ok()) return shape;
  return absl::IsInvalidArgument(status) ? Damaged(status.message()) : status;
}

bool IsTorchStorage(PickleRef object) {
  return object.is(PickleKind::kPersistentId) &&
         object[0][0].text() == "storage";
}

// The id is ("storage", class, key, device, count), and in the legacy format
// also says whether it is a view of another.
absl::StatusOr<TorchStorage> ReadTorchStorage(PickleRef object) {
  constexpr size_t kLongestKey = 1024;
  const PickleRef id = object[0];
  TorchStorage storage = {id[2].text(),
                          FindTorchDType(id[1], &TorchDTypeNames::storage),
                          id[4].integer().value_or(-1), -1};
  if (!IsTorchStorage(object) || !id[2].is(PickleKind::kString) ||
      storage.key.size() > kLongestKey || storage.count < 0) {
    return Damaged("a storage's id is malformed");
  }
  if (!id[5].is(PickleKind::kNone)) {
    return absl::UnimplementedError(
        "it has a view of a storage, as PyTorch before 0.4.1 could write; load "
        "it and save it again with PyTorch");
  }
  int width = id[1].name() == "QInt32Storage" ? 4 : 1;
  if (storage.dtype) {
    width = BitWidth(*storage.dtype) / 8;
  } else if (!absl::StartsWith(id[1].name(), "Q")) {
    return storage;
  }
  if (!__builtin_mul_overflow(storage.count, width, &storage.bytes))
    return storage;
  return Damaged("storage ", Quote(storage.key), " claims ", storage.count,
                 " elements");
}

bool IsTorchTensor(PickleRef object) {
  const PickleRef function = object.callee();
  return IsTorchStorage(object) ||
         (IsFromTorch(function) &&
          (absl::StartsWith(function.name(), "_rebuild_") ||
           function.name() == "Parameter"));
}

absl::StatusOr<TorchTensor> ReadTorchTensor(PickleRef object,
                                            FindStorage find) {
  constexpr int kMostWrappers = 8;
  if (IsTorchStorage(object)) return UnsupportedTensor("a bare storage");
  PickleRef function = object.callee();
  PickleRef arguments = object.arguments();
  for (int i = 0; i < kMostWrappers; ++i) {
    const absl::string_view name = IsFromTorch(function) ? function.name() : "";
    if (name == "_rebuild_tensor" || name == "_rebuild_tensor_v2" ||
        name == "_rebuild_tensor_v3") {
      return ReadDenseTensor(arguments, name.back() == '3', find);
    }
    if (name == "_rebuild_from_type" || name == "_rebuild_from_type_v2") {
      function = arguments[0];
      arguments = arguments[2];
    } else if (name == "_rebuild_parameter" || name == "Parameter" ||
               name == "_rebuild_parameter_with_state") {
      function = arguments[0].callee();
      arguments = arguments[0].arguments();
    } else {
      break;
    }
  }
  return UnsupportedTensor(DescribeRebuilt(function));
}

}  // namespace shardkit::internal
