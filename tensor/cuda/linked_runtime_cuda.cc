#include <cuda_runtime_api.h>

#include <map>
#include <memory>
#include <mutex>
#include <new>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "shardkit/base/backoff.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/tensor/cuda/kernels/on_gpu.h"
#include "shardkit/tensor/cuda/linked_runtime.h"
#include "shardkit/tensor/elements/bits.h"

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

// One device's stream-ordered pool.
//
// A tensor may be dropped while any of the user's streams still works on it,
// since cudaFree would wait for them. So a free is queued behind an event for
// the whole context. Without pools, or before CUDA 12.5, which brought such
// events, this uses cudaMalloc and cudaFree.
class DevicePool {
 public:
  // `device` is the current one.
  static absl::StatusOr<std::unique_ptr<DevicePool>> Create(int device) {
    auto made = std::make_unique<DevicePool>();
    int supported = 0;
    SHARDKIT_RETURN_IF_ERROR(
        Check("cudaDeviceGetAttribute",
              cudaDeviceGetAttribute(&supported,
                                     cudaDevAttrMemoryPoolsSupported, device)));
    if (supported != 0 && FindInDriver("cuCtxGetCurrent", made->get_context_) &&
        FindInDriver("cuCtxRecordEvent", made->record_context_)) {
      SHARDKIT_RETURN_IF_ERROR(made->SetUp(device));
    }
    return made;
  }

  absl::StatusOr<std::byte*> Allocate(int64_t bytes) const {
    void* memory = nullptr;
    if (pool_ == nullptr) {
      SHARDKIT_RETURN_IF_ERROR(Check("cudaMalloc", cudaMalloc(&memory, bytes)));
      return static_cast<std::byte*>(memory);
    }
    const auto allocate = [&] {
      return Check(
          "cudaMallocFromPoolAsync",
          cudaMallocFromPoolAsync(&memory, bytes, pool_, allocations_));
    };
    absl::Status status = allocate();
    if (absl::IsResourceExhausted(status)) {
      AwaitFrees();
      status = allocate();
    }
    SHARDKIT_RETURN_IF_ERROR(status);
    SHARDKIT_RETURN_IF_ERROR(
        Check("cudaStreamSynchronize", cudaStreamSynchronize(allocations_)));
    return static_cast<std::byte*>(memory);
  }

  absl::Status Free(std::byte* memory) {
    if (pool_ == nullptr) return Check("cudaFree", cudaFree(memory));
    const std::lock_guard lock(mutex_);
    // On a thread that has not used CUDA, this also sets up the context.
    SHARDKIT_RETURN_IF_ERROR(Check("cudaFree", cudaFree(nullptr)));
    void* context = nullptr;
    if (get_context_(&context) != 0 || record_context_(context, busy_) != 0) {
      return absl::InternalError("cuCtxRecordEvent failed");
    }
    SHARDKIT_RETURN_IF_ERROR(
        Check("cudaStreamWaitEvent", cudaStreamWaitEvent(frees_, busy_, 0)));
    return Check("cudaFreeAsync", cudaFreeAsync(memory, frees_));
  }

 private:
  // They wait for the user's streams, which may be stuck.
  void AwaitFrees() const {
    Backoff backoff(absl::Now() + absl::Seconds(10));
    while (cudaStreamQuery(frees_) == cudaErrorNotReady && backoff.Sleep()) {
    }
    cudaGetLastError();
  }

  template <typename Function>
  static bool FindInDriver([[maybe_unused]] const char* name,
                           [[maybe_unused]] Function*& function) {
#if CUDART_VERSION >= 12050
    void* found = nullptr;
    cudaDriverEntryPointQueryResult result{};
    Check(name, cudaGetDriverEntryPointByVersion(name, &found, 12050,
                                                 cudaEnableDefault, &result))
        .IgnoreError();
    function = reinterpret_cast<Function*>(found);
#endif
    return function != nullptr;
  }

  absl::Status SetUp(int device) {
    for (cudaStream_t* stream : {&allocations_, &frees_}) {
      SHARDKIT_RETURN_IF_ERROR(
          Check("cudaStreamCreateWithFlags",
                cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking)));
    }
    SHARDKIT_RETURN_IF_ERROR(
        Check("cudaEventCreateWithFlags",
              cudaEventCreateWithFlags(&busy_, cudaEventDisableTiming)));
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    properties.location.id = device;
    SHARDKIT_RETURN_IF_ERROR(
        Check("cudaMemPoolCreate", cudaMemPoolCreate(&pool_, &properties)));
    uint64_t keep = uint64_t{1} << 30;
    SHARDKIT_RETURN_IF_ERROR(
        Check("cudaMemPoolSetAttribute",
              cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold,
                                      &keep)));
    // Or an allocation would wait for a free, and so for the whole device.
    int no = 0;
    return Check("cudaMemPoolSetAttribute",
                 cudaMemPoolSetAttribute(
                     pool_, cudaMemPoolReuseAllowInternalDependencies, &no));
  }

  int (*get_context_)(void** context) = nullptr;
  int (*record_context_)(void* context, cudaEvent_t event) = nullptr;
  cudaMemPool_t pool_ = nullptr;
  cudaStream_t allocations_ = nullptr;
  cudaStream_t frees_ = nullptr;
  std::mutex mutex_;  // Guards the event.
  cudaEvent_t busy_ = nullptr;
};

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
    return Check("cudaFuncGetAttributes", LoadKernelsOnGpu());
  }

  absl::StatusOr<std::byte*> Allocate(int64_t bytes) override {
    SHARDKIT_ASSIGN_OR_RETURN(const DevicePool* const pool, CurrentPool());
    return pool->Allocate(bytes);
  }

  absl::Status Free(std::byte* memory) override {
    SHARDKIT_ASSIGN_OR_RETURN(DevicePool* const pool, CurrentPool());
    return pool->Free(memory);
  }

  absl::StatusOr<std::byte*> AllocateExported(int64_t bytes,
                                              IpcHandle& handle) override {
    // A handle covers a whole page, which must hold nothing else.
    constexpr int64_t kPage = 2 << 20;
    void* memory = nullptr;
    SHARDKIT_RETURN_IF_ERROR(
        Check("cudaMalloc",
              cudaMalloc(&memory, (bytes + kPage - 1) / kPage * kPage)));
    cudaIpcMemHandle_t made{};
    if (absl::Status status =
            Check("cudaIpcGetMemHandle", cudaIpcGetMemHandle(&made, memory));
        !status.ok()) {
      cudaFree(memory);
      return status;
    }
    handle = SameBitsAs<IpcHandle>(made);
    return static_cast<std::byte*>(memory);
  }

  absl::StatusOr<std::byte*> Import(const IpcHandle& handle) override {
    void* memory = nullptr;
    SHARDKIT_RETURN_IF_ERROR(Check(
        "cudaIpcOpenMemHandle",
        cudaIpcOpenMemHandle(&memory, SameBitsAs<cudaIpcMemHandle_t>(handle),
                             cudaIpcMemLazyEnablePeerAccess)));
    return static_cast<std::byte*>(memory);
  }

  absl::Status CloseImport(std::byte* memory) override {
    return Check("cudaIpcCloseMemHandle", cudaIpcCloseMemHandle(memory));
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

  absl::Status CopyBetween(const std::byte* from, int from_device,
                           std::byte* to, int to_device, int64_t bytes,
                           CudaStream stream) override {
    return Check("cudaMemcpyPeerAsync",
                 cudaMemcpyPeerAsync(to, to_device, from, from_device, bytes,
                                     AsStream(stream)));
  }

  absl::Status Launch(const KernelLaunch& launch, CudaStream stream) override {
    return Check("cudaLaunchKernel", LaunchOnGpu(launch, AsStream(stream)));
  }

 private:
  absl::StatusOr<DevicePool*> CurrentPool() {
    SHARDKIT_ASSIGN_OR_RETURN(const int device, GetDevice());
    const std::lock_guard lock(mutex_);
    std::unique_ptr<DevicePool>& pool = pools_[device];
    if (pool == nullptr) {
      SHARDKIT_ASSIGN_OR_RETURN(pool, DevicePool::Create(device));
    }
    return pool.get();
  }

  std::mutex mutex_;
  std::map<int, std::unique_ptr<DevicePool>> pools_;
};

}  // namespace

CudaRuntime* LinkedCudaRuntime() {
  // Never destroyed, since a tensor may be freed while the process exits.
  alignas(RealRuntime) static std::byte storage[sizeof(RealRuntime)];
  static auto* const runtime = new (storage) RealRuntime;
  return runtime;
}

}  // namespace shardkit::internal
