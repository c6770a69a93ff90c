#include "shardkit/tensor/cuda/stream_pool.h"

#include <algorithm>
#include <chrono>
#include <mutex>
#include <thread>

#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/tensor/cuda/cuda.h"
#include "shardkit/tensor/cuda/memory.h"

namespace shardkit::internal {
namespace {

std::mutex pool_mutex;
PooledStream* first_idle = nullptr;

}  // namespace

absl::Status PooledStream::Await(
    CudaRuntime::Event event,
    absl::FunctionRef<absl::Status()> keep_waiting) const {
  using std::chrono::microseconds;
  const auto start = std::chrono::steady_clock::now();
  while (true) {
    SHARDKIT_ASSIGN_OR_RETURN(const bool done, runtime_->QueryEvent(event));
    if (done) {
      DeferFreeing(device_, false);
      return absl::OkStatus();
    }
    if (absl::Status stopped = keep_waiting(); !stopped.ok()) {
      DeferFreeing(device_, true);
      return stopped;
    }
    // Sleeps for 1/32 of the time waited so far, so that a short wait ends
    // promptly and a long one leaves the core free.
    const auto pause = std::chrono::duration_cast<microseconds>(
                           std::chrono::steady_clock::now() - start) /
                       32;
    if (pause < microseconds(50)) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::min(pause, microseconds(2000)));
    }
  }
}

void PooledStream::GiveBack::operator()(PooledStream* stream) const {
  // This fails only if the device has stopped for good, with nothing running.
  stream->runtime_->SynchronizeStream(stream->handle_).IgnoreError();
  stream->spare_.assign(stream->events_.begin(), stream->events_.end());
  const std::lock_guard lock(pool_mutex);
  stream->next_idle_ = first_idle;
  first_idle = stream;
}

absl::StatusOr<PooledStream::Lease> PooledStream::Take(int device) {
  // In a forked child, the pool's streams are not there.
  SHARDKIT_RETURN_IF_ERROR(GetCudaRuntime().status());
  {
    const std::lock_guard lock(pool_mutex);
    for (PooledStream** link = &first_idle; *link != nullptr;
         link = &(*link)->next_idle_) {
      PooledStream* const idle = *link;
      if (idle->device_ != device) continue;
      *link = idle->next_idle_;
      return Lease(idle);
    }
  }
  Lease lease;
  SHARDKIT_RETURN_IF_ERROR(
      OnDevice(device, [&](CudaRuntime& runtime) -> absl::Status {
        std::unique_ptr<PooledStream> made(new PooledStream);
        made->runtime_ = &runtime;
        made->device_ = device;
        SHARDKIT_RETURN_IF_ERROR(runtime.LoadKernels());
        SHARDKIT_ASSIGN_OR_RETURN(made->max_pitch_, runtime.MaxPitch(device));
        SHARDKIT_ASSIGN_OR_RETURN(made->handle_, runtime.CreateStream());
        lease.reset(made.release());
        return absl::OkStatus();
      }));
  return lease;
}

absl::StatusOr<CudaRuntime::Event> PooledStream::Record(CudaStream stream) {
  SHARDKIT_RETURN_IF_ERROR(
      OnDevice(device_, [&](CudaRuntime& runtime) -> absl::Status {
        if (spare_.empty()) {
          // So that neither keeping the event nor recycling it can fail.
          events_.reserve(events_.size() + 1);
          spare_.reserve(events_.size() + 1);
          SHARDKIT_ASSIGN_OR_RETURN(const CudaRuntime::Event made,
                                    runtime.CreateEvent());
          events_.push_back(made);
          spare_.push_back(made);
        }
        return runtime.RecordEvent(spare_.back(), stream);
      }));
  const CudaRuntime::Event event = spare_.back();
  spare_.pop_back();
  return event;
}

absl::Status AwaitCallerStream(int device,
                               absl::FunctionRef<absl::Status()> keep_waiting) {
  const auto await = [&]() -> absl::Status {
    SHARDKIT_ASSIGN_OR_RETURN(const auto own, PooledStream::Take(device));
    SHARDKIT_ASSIGN_OR_RETURN(const CudaRuntime::Event event,
                              own->Record(CallerStream(device)));
    return own->Await(event, keep_waiting);
  };
  return Annotate(await(), "waiting for the caller's stream on cuda:", device);
}

}  // namespace shardkit::internal
