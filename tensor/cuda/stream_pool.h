#ifndef SHARDKIT_TENSOR_CUDA_STREAM_POOL_H_
#define SHARDKIT_TENSOR_CUDA_STREAM_POOL_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "shardkit/tensor/cuda/runtime.h"

namespace shardkit::internal {

// A CUDA stream that Shardkit owns, with its events. One thread at a time
// borrows it from a pool, which keeps it for the life of the process.
class PooledStream {
 public:
  // Waits for the stream's work, so that none outlives its buffers.
  struct GiveBack {
    void operator()(PooledStream* stream) const;
  };
  using Lease = std::unique_ptr<PooledStream, GiveBack>;

  static absl::StatusOr<Lease> Take(int device);

  CudaRuntime& runtime() const { return *runtime_; }
  int device() const { return device_; }
  CudaStream handle() const { return handle_; }
  int64_t max_pitch() const { return max_pitch_; }

  // Records a spare event in `stream`, which must be of the same device.
  // Recycle makes that event spare again, and so does the end of the lease.
  absl::StatusOr<CudaRuntime::Event> Record(CudaStream stream);
  void Recycle(CudaRuntime::Event event) { spare_.push_back(event); }

  // Blocks until `event` is reached, or `keep_waiting` returns an error.
  absl::Status Await(CudaRuntime::Event event,
                     absl::FunctionRef<absl::Status()> keep_waiting) const;

 private:
  PooledStream() = default;

  CudaRuntime* runtime_ = nullptr;
  int device_ = 0;
  CudaStream handle_ = nullptr;
  int64_t max_pitch_ = 0;
  std::vector<CudaRuntime::Event> events_;
  std::vector<CudaRuntime::Event> spare_;
  PooledStream* next_idle_ = nullptr;
};

// Blocks until the work now in the caller's stream on `device` is done, or
// `keep_waiting` returns an error. The host waits, rather than one CUDA stream
// for another: a collective call can then treat the wait as the rank's own
// computing, and report an error in the caller's stream to every rank.
absl::Status AwaitCallerStream(
    int device, absl::FunctionRef<absl::Status()> keep_waiting = [] {
      return absl::OkStatus();
    });

}  // namespace shardkit::internal

#endif  // SHARDKIT_TENSOR_CUDA_STREAM_POOL_H_
