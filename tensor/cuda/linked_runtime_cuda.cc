#include <cuda_runtime_api.h>

#include <string>

#include "absl/strings/str_cat.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/tensor/cuda/kernel.h"
#include "shardkit/tensor/cuda/linked_runtime.h"

namespace shardkit::internal {
namespace {

absl::Status Check(const char* call, cudaError_t error) {
  if (error == cudaSuccess) return absl::OkStatus();
  cudaGetLastError();  // Or the program's next check would find it.
  const std::string text = absl::StrCat(call, ": ", cudaGetErrorString(error));
  switch (error) {
    case cudaErrorMemoryAllocation:
      return absl::ResourceExhaustedError(text);
    case cudaErrorInitializationError:
      return absl::FailedPreconditionError(
          absl::StrCat(text, "; note that ", kForkAdvice));
    case cudaErrorInsufficientDriver:
    case cudaErrorNoDevice:
    case cudaErrorStubLibrary:
    case cudaErrorSystemDriverMismatch:
      return absl::FailedPreconditionError(
          absl::StrCat(text, "; this needs a GPU and a driver for CUDA ",
                       CUDART_VERSION / 1000));
    case cudaErrorNoKernelImageForDevice:
      return absl::InternalError(absl::StrCat(
          text, "; add this GPU's architecture to SHARDKIT_CUDA_ARCHS"));
    default:
      return absl::InternalError(text);
  }
}

cudaStream_t AsStream(void* stream) {
  return stream == nullptr ? cudaStreamLegacy
                           : static_cast<cudaStream_t>(stream);
}

cudaEvent_t AsEvent(void* event) { return static_cast<cudaEvent_t>(event); }

class RealRuntime final : public CudaRuntime {
 public:
  absl::StatusOr<int> CountDevices() override {
    int count = 0;
    SHARDKIT_RETURN_IF_ERROR(
        Check("cudaGetDeviceCount", cudaGetDeviceCount(&count)));
    return count;
  }

  absl::StatusOr<int> GetDevice() override {
    int device = 0;
    SHARDKIT_RETURN_IF_ERROR(Check("cudaGetDevice", cudaGetDevice(&device)));
    return device;
  }

  absl::Status SetDevice(int device) override {
    return Check("cudaSetDevice", cudaSetDevice(device));
  }

  absl::StatusOr<int64_t> MaxPitch(int device) override {
    int pitch = 0;
    SHARDKIT_RETURN_IF_ERROR(
        Check("cudaDeviceGetAttribute",
              cudaDeviceGetAttribute(&pitch, cudaDevAttrMaxPitch, device)));
    return pitch;
  }

  absl::Status LoadKernels() override {
    return Check("cudaFuncGetAttributes", LoadCopyKernels());
  }

  absl::StatusOr<std::byte*> Allocate(int64_t bytes) override {
    void* memory = nullptr;
    SHARDKIT_RETURN_IF_ERROR(Check("cudaMalloc", cudaMalloc(&memory, bytes)));
    return static_cast<std::byte*>(memory);
  }

  absl::Status Free(std::byte* memory) override {
    return Check("cudaFree", cudaFree(memory));
  }

  absl::StatusOr<std::byte*> AllocatePinned(int64_t bytes) override {
    void* memory = nullptr;
    SHARDKIT_RETURN_IF_ERROR(Check(
        "cudaHostAlloc", cudaHostAlloc(&memory, bytes, cudaHostAllocPortable)));
    return static_cast<std::byte*>(memory);
  }

  absl::Status FreePinned(std::byte* memory) override {
    return Check("cudaFreeHost", cudaFreeHost(memory));
  }

  absl::StatusOr<Location> Locate(const std::byte* address) override {
    cudaPointerAttributes found{};
    SHARDKIT_RETURN_IF_ERROR(Check("cudaPointerGetAttributes",
                                   cudaPointerGetAttributes(&found, address)));
    switch (found.type) {
      case cudaMemoryTypeHost:
        return Location{Memory::kPinned, found.device};
      case cudaMemoryTypeDevice:
        return Location{Memory::kDevice, found.device};
      case cudaMemoryTypeManaged:
        return Location{Memory::kManaged, found.device};
      default:
        return Location{Memory::kPageable, found.device};
    }
  }

  absl::StatusOr<CudaStream> CreateStream() override {
    cudaStream_t stream = nullptr;
    SHARDKIT_RETURN_IF_ERROR(
        Check("cudaStreamCreateWithFlags",
              cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking)));
    return CudaStream{stream};
  }

  absl::Status SynchronizeStream(CudaStream stream) override {
    return Check("cudaStreamSynchronize",
                 cudaStreamSynchronize(AsStream(stream)));
  }

  absl::StatusOr<Event> CreateEvent() override {
    cudaEvent_t event = nullptr;
    SHARDKIT_RETURN_IF_ERROR(
        Check("cudaEventCreateWithFlags",
              cudaEventCreateWithFlags(&event, cudaEventDisableTiming)));
    return Event{event};
  }

  absl::Status RecordEvent(Event event, CudaStream stream) override {
    return Check("cudaEventRecord",
                 cudaEventRecord(AsEvent(event), AsStream(stream)));
  }

  absl::StatusOr<bool> QueryEvent(Event event) override {
    const cudaError_t state = cudaEventQuery(AsEvent(event));
    if (state == cudaErrorNotReady) {
      cudaGetLastError();
      return false;
    }
    SHARDKIT_RETURN_IF_ERROR(Check("cudaEventQuery", state));
    return true;
  }

  absl::Status SynchronizeEvent(Event event) override {
    return Check("cudaEventSynchronize", cudaEventSynchronize(AsEvent(event)));
  }

  absl::Status Copy(const std::byte* from, std::byte* to, int64_t bytes,
                    CudaStream stream) override {
    return Check(
        "cudaMemcpyAsync",
        cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, AsStream(stream)));
  }

  absl::Status Copy2D(const std::byte* from, int64_t from_pitch, std::byte* to,
                      int64_t to_pitch, int64_t width, int64_t height,
                      CudaStream stream) override {
    return Check(
        "cudaMemcpy2DAsync",
        cudaMemcpy2DAsync(to, to_pitch, from, from_pitch, width, height,
                          cudaMemcpyDefault, AsStream(stream)));
  }

  absl::Status Launch(const KernelCopy& copy, CudaStream stream) override {
    return Check("cudaLaunchKernel", LaunchCopyKernel(copy, AsStream(stream)));
  }
};

}  // namespace

CudaRuntime* LinkedCudaRuntime() {
  static RealRuntime runtime;
  return &runtime;
}

}  // namespace shardkit::internal
