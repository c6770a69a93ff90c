#include "shardkit/tensor/dlpack.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <new>
#include <utility>

#include "absl/strings/str_cat.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"

namespace shardkit {
namespace {

using internal::Invalid;

// The layout of DLManagedTensorVersioned, which the installed header may lack.
// The members before `flags` are the same in every major version.
struct Versioned {
  uint32_t major;
  uint32_t minor;
  void* manager_ctx;
  void (*deleter)(DLManagedTensorVersioned*);
  uint64_t flags;
  DLTensor dl_tensor;
};

constexpr uint64_t kReadOnlyFlag = 1;
constexpr uint64_t kPaddedFlag = 4;

#if defined(DLPACK_MAJOR_VERSION) && DLPACK_MAJOR_VERSION == 1
static_assert(sizeof(Versioned) == sizeof(DLManagedTensorVersioned));
static_assert(offsetof(Versioned, flags) ==
              offsetof(DLManagedTensorVersioned, flags));
static_assert(kReadOnlyFlag == DLPACK_FLAG_BITMASK_READ_ONLY);
#endif

// Numbers stand for the codes that DLPack 0.6 has no name for.
uint8_t TypeCode(DType dtype) {
  switch (dtype) {
    case DType::kI8:
    case DType::kI16:
    case DType::kI32:
    case DType::kI64:
      return kDLInt;
    case DType::kU8:
    case DType::kU16:
    case DType::kU32:
    case DType::kU64:
      return kDLUInt;
    case DType::kF16:
    case DType::kF32:
    case DType::kF64:
      return kDLFloat;
    case DType::kBF16:
      return kDLBfloat;
    case DType::kC64:
    case DType::kC128:
      return kDLComplex;
    case DType::kBool:
      return 6;  // kDLBool
    case DType::kF8E4M3:
      return 10;  // kDLFloat8_e4m3fn
    case DType::kF8E4M3Fnuz:
      return 11;  // kDLFloat8_e4m3fnuz
    case DType::kF8E5M2:
      return 12;  // kDLFloat8_e5m2
    case DType::kF8E5M2Fnuz:
      return 13;  // kDLFloat8_e5m2fnuz
    case DType::kF8E8M0:
      return 14;  // kDLFloat8_e8m0fnu
    case DType::kF6E2M3:
      return 15;  // kDLFloat6_e2m3fn
    case DType::kF6E3M2:
      return 16;  // kDLFloat6_e3m2fn
    case DType::kF4:
      return 17;  // kDLFloat4_e2m1fn
  }
  return kDLOpaqueHandle;
}

bool IsF4Pair(DLDataType type) {
  return type.code == TypeCode(DType::kF4) && type.bits == 4 && type.lanes == 2;
}

absl::StatusOr<DType> ImportDType(DLDataType type) {
  if (type.lanes != 1 && !IsF4Pair(type)) {
    return Invalid("DLPack tensor has ", type.lanes,
                   " lanes; expected 1, or 2 for FP4");
  }
  for (DType dtype : AllDTypes()) {
    if (TypeCode(dtype) == type.code && BitWidth(dtype) == type.bits)
      return dtype;
  }
  return Invalid("DLPack tensor has an unknown dtype: code ", int{type.code},
                 " with ", int{type.bits}, " bits");
}

absl::StatusOr<Device> ImportDevice(const DLDevice& device) {
  // A newer producer may have stored a value outside this header's enumeration.
  int32_t type = 0;
  static_assert(sizeof(device.device_type) == sizeof(type));
  std::memcpy(&type, &device.device_type, sizeof(type));
  switch (type) {
    case kDLCPU:
    case kDLCUDAHost:
    case kDLROCMHost:
      return Device();
    case kDLCUDA:
    case kDLCUDAManaged:
      return Device::Parse(absl::StrCat("cuda:", device.device_id));
    case kDLROCM:
      return Device::Parse(absl::StrCat("hip:", device.device_id));
    default:
      return Invalid("DLPack tensor has device type ", type,
                     "; expected CPU, CUDA or ROCm memory");
  }
}

absl::StatusOr<DLDevice> ExportDevice(Device device) {
  if (device.is_cpu()) return DLDevice{kDLCPU, 0};
  if (device.index() >= 0) {
    if (device.is_cuda()) return DLDevice{kDLCUDA, device.index()};
    if (device.type() == "hip") return DLDevice{kDLROCM, device.index()};
  }
  return Invalid("cannot export a tensor on ", device.ToString(),
                 " to DLPack; expected cpu, or cuda or hip with an index");
}

// Turns sizes and strides that count pairs of F4 into ones that count elements.
// `strides` is empty for a contiguous tensor.
absl::Status SplitPairs(Dims& shape, Dims& strides) {
  if (shape.empty()) shape = {1};
  const bool empty = std::find(shape.begin(), shape.end(), 0) != shape.end();
  if (!strides.empty() && strides.back() != 1 && shape.back() > 1 && !empty) {
    return Invalid("DLPack tensor of FP4 pairs has strides ",
                   DimsToString(strides),
                   "; expected 1 for the last dimension");
  }
  bool overflow = __builtin_mul_overflow(shape.back(), 2, &shape.back());
  if (!strides.empty()) strides.back() = 0;
  for (int64_t& stride : strides)
    overflow |= __builtin_mul_overflow(stride, 2, &stride);
  if (!strides.empty()) strides.back() = 1;
  if (!overflow) return absl::OkStatus();
  return Invalid(
      "DLPack tensor of FP4 pairs is too large: a size or stride overflows 64 "
      "bits");
}

// Checks what is particular to DLPack 1.x, and returns the members.
absl::StatusOr<Versioned> ReadVersioned(
    const DLManagedTensorVersioned* managed) {
  if (managed == nullptr) return Invalid("DLPack tensor is null");
  Versioned fields;
  std::memcpy(&fields, managed, offsetof(Versioned, flags));
  if (fields.major != 1) {
    return Invalid("DLPack tensor has version ", fields.major, ".",
                   fields.minor, "; expected 1.x");
  }
  std::memcpy(&fields, managed, sizeof(fields));
  const DLDataType type = fields.dl_tensor.dtype;
  if ((fields.flags & kPaddedFlag) != 0 && type.bits * type.lanes % 8 != 0) {
    return Invalid(
        "DLPack tensor has ", int{type.bits},
        "-bit elements that are padded to a byte each; expected them packed");
  }
  return fields;
}

// Makes a tensor that calls `deleter` on `managed` when its data is released.
// If this fails for lack of memory, `deleter` is not called.
template <typename Managed>
absl::StatusOr<Tensor> Adopt(const DLTensor& description, Managed* managed,
                             void (*deleter)(Managed*)) {
  SHARDKIT_ASSIGN_OR_RETURN(TensorView view, ViewFromDLPack(description));
  const auto owned = std::make_shared<Managed*>(nullptr);
  Tensor tensor = Tensor::Borrow(std::move(view), [owned, deleter] {
    if (*owned != nullptr && deleter != nullptr) deleter(*owned);
  });
  *owned = managed;
  return tensor;
}

// Everything that an exported tensor points to. The consumer gets a shape and
// strides of its own, since DLPack lets it write to them.
template <typename Managed>
struct Export {
  Managed managed;
  Tensor tensor;
  Dims shape;
  Dims strides;
};

// Fills in all of `managed` but its deleter, which must delete `manager_ctx`.
template <typename Managed>
absl::StatusOr<Export<Managed>*> NewExport(const Tensor& tensor) {
  SHARDKIT_ASSIGN_OR_RETURN(const DLDevice device,
                            ExportDevice(tensor.device()));
  const absl::Span<const int64_t> shape = tensor.shape().dims();
  const DLDataType dtype = {TypeCode(tensor.dtype()),
                            static_cast<uint8_t>(BitWidth(tensor.dtype())), 1};
  void* const data = tensor.num_elements() > 0 ? tensor.data() : nullptr;
  auto owner = std::make_unique<Export<Managed>>();
  owner->tensor = tensor;
  owner->shape.assign(shape.begin(), shape.end());
  owner->strides.assign(tensor.strides().begin(), tensor.strides().end());
  owner->managed.dl_tensor = {data,
                              device,
                              tensor.ndim(),
                              dtype,
                              owner->shape.data(),
                              owner->strides.data(),
                              0};
  owner->managed.manager_ctx = owner.get();
  return owner.release();
}

// Describes an F4 tensor as pairs, if its last dimension allows that. The other
// strides are then even wherever they matter, as runs start on whole bytes.
void JoinPairs(DLTensor& tensor) {
  const int last = tensor.ndim - 1;
  if (last < 0 || tensor.shape[last] % 2 != 0 || tensor.strides[last] != 1)
    return;
  tensor.dtype.lanes = 2;
  tensor.shape[last] /= 2;
  for (int dim = 0; dim < last; ++dim) tensor.strides[dim] /= 2;
}

}  // namespace

absl::StatusOr<TensorView> ViewFromDLPack(const DLTensor& tensor) try {
  SHARDKIT_ASSIGN_OR_RETURN(const DType dtype, ImportDType(tensor.dtype));
  SHARDKIT_ASSIGN_OR_RETURN(const Device device, ImportDevice(tensor.device));
  if (tensor.ndim < 0 || tensor.ndim > Shape::kMaxDims) {
    return Invalid("DLPack tensor has ", tensor.ndim,
                   " dimensions; expected 0 to ", Shape::kMaxDims);
  }
  if (tensor.ndim > 0 && tensor.shape == nullptr) {
    return Invalid("DLPack tensor has ", tensor.ndim,
                   " dimensions, but its shape is null");
  }
  Dims shape(tensor.shape, tensor.shape + tensor.ndim);
  Dims strides;
  if (tensor.strides != nullptr) {
    strides.assign(tensor.strides, tensor.strides + tensor.ndim);
    const bool empty = std::find(shape.begin(), shape.end(), 0) != shape.end();
    for (int dim = 0; dim < tensor.ndim; ++dim) {
      if (strides[dim] < 0 && (empty || shape[dim] == 1)) strides[dim] = 0;
    }
  }
  if (IsF4Pair(tensor.dtype))
    SHARDKIT_RETURN_IF_ERROR(SplitPairs(shape, strides));
  auto* data = static_cast<std::byte*>(tensor.data);
  if (data != nullptr) {
    intptr_t address = 0;
    if (__builtin_add_overflow(reinterpret_cast<uintptr_t>(data),
                               tensor.byte_offset, &address)) {
      return Invalid("DLPack tensor has byte offset ", tensor.byte_offset,
                     ", which overflows its address");
    }
    data += tensor.byte_offset;
  }
  absl::StatusOr<TensorView> view =
      TensorView::Create(data, dtype, shape, strides, device);
  if (!view.ok()) return internal::Annotate(view.status(), "DLPack tensor");
  return view;
} catch (const std::bad_alloc&) {
  return internal::OutOfMemory();
}

absl::StatusOr<Tensor> FromDLPack(DLManagedTensor* managed) try {
  if (managed == nullptr) return Invalid("DLPack tensor is null");
  return Adopt(managed->dl_tensor, managed, managed->deleter);
} catch (const std::bad_alloc&) {
  return internal::OutOfMemory();
}

absl::StatusOr<DLManagedTensor*> ToDLPack(const Tensor& tensor) try {
  SHARDKIT_ASSIGN_OR_RETURN(auto* const owner,
                            NewExport<DLManagedTensor>(tensor));
  owner->managed.deleter = [](DLManagedTensor* self) {
    delete static_cast<Export<DLManagedTensor>*>(self->manager_ctx);
  };
  return &owner->managed;
} catch (const std::bad_alloc&) {
  return internal::OutOfMemory();
}

absl::StatusOr<ConstTensorView> ViewFromDLPackVersioned(
    const DLManagedTensorVersioned* managed) try {
  SHARDKIT_ASSIGN_OR_RETURN(const Versioned fields, ReadVersioned(managed));
  SHARDKIT_ASSIGN_OR_RETURN(const TensorView view,
                            ViewFromDLPack(fields.dl_tensor));
  return ConstTensorView(view);
} catch (const std::bad_alloc&) {
  return internal::OutOfMemory();
}

absl::StatusOr<Tensor> FromDLPackVersioned(
    DLManagedTensorVersioned* managed) try {
  SHARDKIT_ASSIGN_OR_RETURN(const Versioned fields, ReadVersioned(managed));
  if ((fields.flags & kReadOnlyFlag) != 0) {
    return Invalid(
        "DLPack tensor is read-only, but a Tensor is writable; use "
        "ViewFromDLPackVersioned, and Clone the view if need be");
  }
  return Adopt(fields.dl_tensor, managed, fields.deleter);
} catch (const std::bad_alloc&) {
  return internal::OutOfMemory();
}

absl::StatusOr<DLManagedTensorVersioned*> ToDLPackVersioned(
    const Tensor& tensor) try {
  SHARDKIT_ASSIGN_OR_RETURN(auto* const owner, NewExport<Versioned>(tensor));
  Versioned& managed = owner->managed;
  // The first version that has codes for all our dtypes.
  managed.major = 1;
  managed.minor = 1;
  managed.deleter = [](DLManagedTensorVersioned* self) {
    delete static_cast<Export<Versioned>*>(
        reinterpret_cast<Versioned*>(self)->manager_ctx);
  };
  if (tensor.dtype() == DType::kF4) JoinPairs(managed.dl_tensor);
  return reinterpret_cast<DLManagedTensorVersioned*>(&managed);
} catch (const std::bad_alloc&) {
  return internal::OutOfMemory();
}

}  // namespace shardkit
