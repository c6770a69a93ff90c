#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_CUDA_STAGING_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_CUDA_STAGING_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>

#include "absl/status/status.h"
#include "shardkit/collectives/transport/tensor_access.h"
#include "shardkit/tensor/cuda/device_copy.h"

namespace shardkit::internal {

// Reaches tensors on CUDA devices by staging their messages in pinned memory,
// so that any route can carry them. Streams in host memory are left to `host`.
//
// Each queue has a few pinned slots and a CUDA stream of its own, so copies in
// both directions overlap each other and the transfers. These are leased for
// one run, so a prepared call that is idle holds none.
//
// It only ever waits for this rank's devices, so it cannot cause a deadlock
// between ranks.
class DeviceStaging final : public TensorAccess {
 public:
  DeviceStaging(TensorAccess& host, int64_t chunk_bytes, int window);
  ~DeviceStaging() override;

  StreamReader& ReaderFor(const StreamUse& use) override;
  StreamWriter& WriterFor(const StreamUse& use) override;
  // Staged addends are in host memory, and are combined there.
  Accumulators& AccumulatorsFor(const StreamUse& use) override {
    return host_.AccumulatorsFor(use);
  }

  absl::Status BeginRun(
      const Exchange& exchange,
      absl::FunctionRef<absl::Status()> keep_waiting) override;
  void EndRun() override;

  // Always Internal, since outputs may have been written.
  absl::Status status() const override;

  void BeginStage(const Stage& stage) override;
  bool CopyInGap(int64_t bytes) override;
  bool CopyRest(int64_t bytes) override;
  void EndStage() override;

 private:
  struct Reader;
  struct Writer;

  TensorAccess& host_;
  const int64_t chunk_bytes_;
  const int window_;
  // By queue.
  std::map<int, std::unique_ptr<Reader>> readers_;
  std::map<int, std::unique_ptr<Writer>> writers_;
  // During a run.
  std::optional<DeviceCopier> copier_;
  absl::Status copied_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_CUDA_STAGING_H_
