#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_DEVICE_RING_DEVICE_ACCESS_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_DEVICE_RING_DEVICE_ACCESS_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "shardkit/collectives/transport/device_ring/device_pairs.h"
#include "shardkit/collectives/transport/device_ring/device_route.h"
#include "shardkit/collectives/transport/tensor_access.h"
#include "shardkit/tensor/cuda/copy_queue.h"

namespace shardkit::internal {

// Reaches the tensors of the streams that use device rings, with kernels in one
// CUDA stream. All else is left to `staged`.
class DeviceAccess final : public TensorAccess {
 public:
  DeviceAccess(std::unique_ptr<TensorAccess> staged, Channel& channel,
               const DevicePairs& pairs, int device);
  ~DeviceAccess() override;

  Route& route() { return route_; }

  StreamReader& ReaderFor(const StreamUse& use) override;
  StreamWriter& WriterFor(const StreamUse& use) override;
  Accumulators& AccumulatorsFor(const StreamUse& use) override;

  absl::Status BeginRun(
      const Exchange& exchange,
      absl::FunctionRef<absl::Status()> keep_waiting) override;
  void EndRun() override;
  absl::Status status() const override;

  void BeginStage(const Stage& stage) override { staged_->BeginStage(stage); }
  bool CopyInGap(int64_t bytes) override { return staged_->CopyInGap(bytes); }
  bool CopyRest(int64_t bytes) override { return staged_->CopyRest(bytes); }
  void EndStage() override { staged_->EndStage(); }

 private:
  struct Kernels;

  const std::unique_ptr<TensorAccess> staged_;
  const std::unique_ptr<Kernels> kernels_;
  DeviceRoute route_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_DEVICE_RING_DEVICE_ACCESS_H_
