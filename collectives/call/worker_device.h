#ifndef SHARDKIT_COLLECTIVES_CALL_WORKER_DEVICE_H_
#define SHARDKIT_COLLECTIVES_CALL_WORKER_DEVICE_H_

#include <set>

#include "absl/status/status.h"
#include "shardkit/collectives/call/task_queue.h"
#include "shardkit/tensor/cuda/cuda.h"

namespace shardkit::internal {

// Comes first in a task that uses these GPUs. A TaskQueue's thread would
// otherwise make CUDA set up device 0.
inline absl::Status ChooseDeviceOnWorker(const std::set<int>& devices) {
  if (!TaskQueue::OnWorker() || devices.empty()) return absl::OkStatus();
  return SetCudaDevice(*devices.begin());
}

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_CALL_WORKER_DEVICE_H_
