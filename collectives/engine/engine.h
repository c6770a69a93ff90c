#ifndef SHARDKIT_COLLECTIVES_ENGINE_ENGINE_H_
#define SHARDKIT_COLLECTIVES_ENGINE_ENGINE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "shardkit/collectives/engine/stage_run.h"
#include "shardkit/collectives/exchange/exchange.h"
#include "shardkit/collectives/transport/cuda/staging.h"
#include "shardkit/collectives/transport/transport.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit::internal {

// Carries out an Exchange with a fixed amount of scratch memory.
class Pipeline {
 public:
  struct Limits {
    int64_t chunk_bytes;
    int window;
    // Streams of the first stage up to this size ride with the agreement.
    int64_t payload_bytes;
  };

  Pipeline(Channel& channel, const Exchange& exchange, int rank, int size,
           Limits limits);

  // Allocates, and waits for the caller's CUDA streams. Call this before the
  // agreement, so that a failure can vote.
  absl::Status Prepare();

  // A device's errors do not stop Run, which goes on with unspecified bytes so
  // that no peer is left waiting. The ranks must then agree on the outcome.
  bool uses_device() const { return staging_ != nullptr; }
  absl::Status device_status() const {
    return uses_device() ? staging_->status() : absl::OkStatus();
  }

  // As Agreement::PackPayload.
  int64_t PackPayload(int peer, std::byte* out) const;

  // Returns once this rank has all its data and its peers have all theirs from
  // it. So a process may exit straight afterwards, resetting its connections.
  absl::Status Run(PayloadFrom payload_from);

 private:
  absl::Status AllocateScratch();

  int64_t RiddenBytes(const Stage& stage) const {
    return &stage == &exchange_.front() ? payload_bytes_ : 0;
  }

  // Whether a stream is posted on the network, rather than riding with the
  // agreement or going through the ring.
  bool IsPosted(const Stage& stage, const Stream& stream, int peer) const;

  Channel& channel_;
  const Exchange& exchange_;
  const int64_t payload_bytes_;
  StageContext context_;
  Tensor scratch_;
  std::unique_ptr<DeviceStaging> staging_;

  // The peers of posted streams.
  std::vector<int> receivers_;
  std::vector<int> senders_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_ENGINE_ENGINE_H_
