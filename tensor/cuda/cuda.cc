#include "shardkit/tensor/cuda/cuda.h"

#include <cstddef>
#include <new>

#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/tensor/cuda/memory.h"
#include "shardkit/tensor/cuda/runtime.h"

namespace shardkit {
namespace {

using internal::CudaRuntime;
using internal::GetCudaRuntime;

thread_local const CudaStreamScope* innermost = nullptr;

// -1 if it cannot be used, which the calls in the scope will report.
int IndexOf(Device device) {
  if (!device.is_cuda()) return -1;
  if (device.index() >= 0) return device.index();
  return internal::CatchExceptions(
             [&] { return internal::ResolveCudaDevice(device); })
      .value_or(Device())
      .index();
}

}  // namespace

absl::StatusOr<int> CudaDeviceCount() try {
  SHARDKIT_ASSIGN_OR_RETURN(CudaRuntime* const runtime, GetCudaRuntime());
  return runtime->CountDevices();
} catch (const std::bad_alloc&) {
  return internal::OutOfMemory();
}

absl::Status SetCudaDevice(int index) try {
  if (index < 0) return internal::Invalid("there is no CUDA device ", index);
  SHARDKIT_RETURN_IF_ERROR(
      internal::ResolveCudaDevice(Device::Cuda(index)).status());
  SHARDKIT_ASSIGN_OR_RETURN(CudaRuntime* const runtime, GetCudaRuntime());
  return runtime->SetDevice(index);
} catch (const std::bad_alloc&) {
  return internal::OutOfMemory();
}

bool IsPinned(const void* address) try {
  const absl::StatusOr<CudaRuntime*> runtime = GetCudaRuntime();
  if (!runtime.ok()) return false;
  const auto found = (*runtime)->Locate(static_cast<const std::byte*>(address));
  return found.ok() && found->memory == CudaRuntime::Memory::kPinned;
} catch (const std::bad_alloc&) {
  return false;  // Only an error needs memory, for its message.
}

CudaStreamScope::CudaStreamScope(Device device, void* stream)
    : device_(IndexOf(device)), stream_(stream), outer_(innermost) {
  innermost = this;
}

CudaStreamScope::~CudaStreamScope() { innermost = outer_; }

void* internal::CallerStream(int device) {
  for (const auto* scope = innermost; scope != nullptr; scope = scope->outer_) {
    if (scope->device_ == device) return scope->stream_;
  }
  return nullptr;
}

}  // namespace shardkit
