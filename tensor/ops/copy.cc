#include "shardkit/tensor/copy.h"

#include <algorithm>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <new>
#include <utility>

#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/tensor/cuda/device_copy.h"
#include "shardkit/tensor/cuda/memory.h"
#include "shardkit/tensor/kernels/aliasing.h"
#include "shardkit/tensor/kernels/byte_view.h"
#include "shardkit/tensor/kernels/copy_loop.h"
#include "shardkit/tensor/kernels/strided_copy.h"

namespace shardkit {
namespace {

using internal::ByteView;
using internal::CopyAnywhere;
using internal::Invalid;

// Repeats `pattern`, whose size divides every run of `to`, all over `to`.
absl::Status Repeat(const std::byte* pattern, int64_t size,
                    const TensorView& to) {
  if (to.device().is_cuda()) return internal::FillOnDevice(to, pattern, size);
  internal::CopyLoop loop = internal::MakeCopyLoop(to, to);
  if (loop.run == 0) return absl::OkStatus();
  for (internal::Axis& axis : loop.axes) axis.from_stride = 0;
  loop.axes.push_back({loop.run / size, 0, size});
  loop.run = size;
  internal::StridedCopy(std::move(loop), pattern, to.data());
  return absl::OkStatus();
}

// Gives `count` of a view's bytes in row-major order: in place if the view is
// contiguous, and otherwise copied to `scratch`.
const std::byte* Peek(const ByteView& bytes, int64_t begin, int64_t count,
                      std::byte* scratch) {
  if (bytes.contiguous() != nullptr) return bytes.contiguous() + begin;
  bytes.Pack(begin, count, scratch);
  return scratch;
}

}  // namespace

absl::Status Copy(const ConstTensorView& from, const TensorView& to) try {
  if (from.dtype() != to.dtype() || from.shape() != to.shape()) {
    return Invalid("cannot copy ", DTypeName(from.dtype()),
                   from.shape().ToString(), " to ", DTypeName(to.dtype()),
                   to.shape().ToString(), "; expected equal dtypes and shapes");
  }
  SHARDKIT_RETURN_IF_ERROR(internal::CheckAccessible(from));
  SHARDKIT_RETURN_IF_ERROR(internal::CheckWritable(to));
  if (!internal::MayShareMemory(from, to)) return CopyAnywhere(from, to);
  if (from.data() == to.data() && from.strides() == to.strides()) {
    return internal::AwaitCallerOf(to);
  }
  SHARDKIT_ASSIGN_OR_RETURN(const Tensor temporary, Clone(from));
  return CopyAnywhere(temporary, to);
} catch (const std::bad_alloc&) {
  return internal::OutOfMemory();
}

absl::StatusOr<Tensor> Clone(const ConstTensorView& from) {
  return Clone(from, internal::HomeOf(from));
}

absl::StatusOr<Tensor> Clone(const ConstTensorView& from, Device device) try {
  SHARDKIT_RETURN_IF_ERROR(internal::CheckAccessible(from));
  SHARDKIT_ASSIGN_OR_RETURN(
      Tensor clone, Tensor::Empty(from.dtype(), from.shape().dims(), device));
  SHARDKIT_RETURN_IF_ERROR(CopyAnywhere(from, clone));
  return clone;
} catch (const std::bad_alloc&) {
  return internal::OutOfMemory();
}

absl::Status Fill(const TensorView& to, const ConstTensorView& scalar) try {
  if (scalar.dtype() != to.dtype() || scalar.num_elements() != 1) {
    return Invalid("cannot fill with ", DTypeName(scalar.dtype()),
                   scalar.shape().ToString(), "; expected one element of ",
                   DTypeName(to.dtype()));
  }
  SHARDKIT_RETURN_IF_ERROR(internal::CheckWritable(to));
  // `scalar` may lie in `to`, or on a device.
  std::byte value[sizeof(std::complex<double>)];
  SHARDKIT_ASSIGN_OR_RETURN(
      const TensorView held,
      TensorView::Create(value, scalar.dtype(), scalar.shape().dims()));
  SHARDKIT_RETURN_IF_ERROR(Copy(scalar, held));
  return Repeat(value, scalar.num_bytes(), to);
} catch (const std::bad_alloc&) {
  return internal::OutOfMemory();
}

absl::Status FillZero(const TensorView& to) try {
  SHARDKIT_RETURN_IF_ERROR(internal::CheckWritable(to));
  constexpr std::byte kZeros[sizeof(std::complex<double>)] = {};
  return Repeat(kZeros, std::max(BitWidth(to.dtype()) / 8, 1), to);
} catch (const std::bad_alloc&) {
  return internal::OutOfMemory();
}

bool BitwiseEqual(const ConstTensorView& a, const ConstTensorView& b) {
  if (a.dtype() != b.dtype() || a.shape() != b.shape()) return false;
  if (!a.device().is_cpu()) {
    const absl::StatusOr<Tensor> on_host = Clone(a, Device());
    return on_host.ok() && BitwiseEqual(*on_host, b);
  }
  if (!b.device().is_cpu()) return BitwiseEqual(b, a);
  constexpr int64_t kStep = 16384;
  std::byte scratch[2][kStep];
  const ByteView bytes_a(a);
  const ByteView bytes_b(b);
  for (int64_t begin = 0; begin < bytes_a.size(); begin += kStep) {
    const int64_t count = std::min(kStep, bytes_a.size() - begin);
    if (std::memcmp(Peek(bytes_a, begin, count, scratch[0]),
                    Peek(bytes_b, begin, count, scratch[1]), count) != 0) {
      return false;
    }
  }
  return true;
}

absl::Status internal::CheckWritable(const TensorView& view) {
  SHARDKIT_RETURN_IF_ERROR(CheckAccessible(view));
  if (!MayAliasItself(view)) return absl::OkStatus();
  return Invalid("cannot write to shape ", view.shape().ToString(),
                 " with strides ", DimsToString(view.strides()),
                 ": its elements may overlap each other");
}

}  // namespace shardkit
