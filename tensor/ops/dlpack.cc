#include "shardkit/tensor/dlpack.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"

namespace shardkit {
namespace {

using internal::Invalid;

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

absl::StatusOr<DType> ImportDType(DLDataType type) {
  if (type.lanes != 1) {
    return Invalid("DLPack tensor has ", type.lanes, " lanes; expected 1");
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

// Everything that an exported tensor points to. The consumer gets a shape and
// strides of its own, since DLPack lets it write to them.
struct Export {
  Tensor tensor;
  Dims shape;
  Dims strides;
  DLManagedTensor managed;
};

}  // namespace

absl::StatusOr<TensorView> ViewFromDLPack(const DLTensor& tensor) {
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
  const absl::Span<const int64_t> shape(tensor.shape, tensor.ndim);
  Dims strides;
  if (tensor.strides != nullptr) {
    strides.assign(tensor.strides, tensor.strides + tensor.ndim);
    const bool empty = std::find(shape.begin(), shape.end(), 0) != shape.end();
    for (int dim = 0; dim < tensor.ndim; ++dim) {
      if (strides[dim] < 0 && (empty || shape[dim] == 1)) strides[dim] = 0;
    }
  }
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
}

absl::StatusOr<Tensor> FromDLPack(DLManagedTensor* managed) {
  if (managed == nullptr) return Invalid("DLPack tensor is null");
  SHARDKIT_ASSIGN_OR_RETURN(TensorView view,
                            ViewFromDLPack(managed->dl_tensor));
  return Tensor::Borrow(std::move(view), [managed] {
    if (managed->deleter != nullptr) managed->deleter(managed);
  });
}

absl::StatusOr<DLManagedTensor*> ToDLPack(const Tensor& tensor) {
  SHARDKIT_ASSIGN_OR_RETURN(const DLDevice device,
                            ExportDevice(tensor.device()));
  const absl::Span<const int64_t> shape = tensor.shape().dims();
  const DLDataType dtype = {TypeCode(tensor.dtype()),
                            static_cast<uint8_t>(BitWidth(tensor.dtype())), 1};
  void* const data = tensor.num_elements() > 0 ? tensor.data() : nullptr;
  auto* const owner =
      new Export{tensor,
                 Dims(shape.begin(), shape.end()),
                 Dims(tensor.strides().begin(), tensor.strides().end()),
                 {{data, device, tensor.ndim(), dtype, nullptr, nullptr, 0},
                  nullptr,
                  nullptr}};
  owner->managed.dl_tensor.shape = owner->shape.data();
  owner->managed.dl_tensor.strides = owner->strides.data();
  owner->managed.manager_ctx = owner;
  owner->managed.deleter = [](DLManagedTensor* self) {
    delete static_cast<Export*>(self->manager_ctx);
  };
  return &owner->managed;
}

}  // namespace shardkit
