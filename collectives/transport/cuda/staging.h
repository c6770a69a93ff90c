#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_CUDA_STAGING_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_CUDA_STAGING_H_

#include <cstddef>
#include <cstdint>
#include <map>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "shardkit/collectives/exchange/exchange.h"
#include "shardkit/collectives/transport/cuda/read_ahead.h"
#include "shardkit/collectives/transport/cuda/write_behind.h"
#include "shardkit/tensor/cuda/device_copy.h"

namespace shardkit::internal {

// Brings one call's device data to the host transports and back, through a few
// pinned slots for each way that a message can take. Each has a CUDA stream of
// its own, so copies in both directions overlap each other and the transfers.
//
// Its waits are for this rank's devices alone, so they cannot add a cycle to
// the order of messages. Errors after Prepare are kept for status().
class DeviceStaging {
 public:
  using IsPosted =
      absl::FunctionRef<bool(const Stage&, const Stream&, int peer)>;

  DeviceStaging(int64_t chunk_bytes, int window);

  // Leases the memory, waits for the caller's streams, and fetches the streams
  // of up to `ridden_bytes` that the first stage sends with the agreement.
  absl::Status Prepare(const Exchange& exchange, int64_t ridden_bytes,
                       IsPosted is_posted,
                       absl::FunctionRef<absl::Status()> keep_waiting);

  const std::byte* PayloadFor(int peer) const { return payloads_.at(peer); }

  // Starts the copies within this rank, and the reading of its own addends.
  void BeginStage(const Stage& stage, int64_t ridden_bytes);
  bool StepCopies() { return copier_.Step(); }
  // Waits until all that the stage wrote is in place.
  void EndStage();

  // Messages on the network are in flight for a while, a window at a time.
  ReadAhead& posted_sends() { return posted_sends_; }
  WriteBehind& posted_receives() { return posted_receives_; }
  // The others use a slot only for a moment.
  ReadAhead& shared_sends() { return shared_sends_; }
  ReadAhead& addends() { return addends_; }
  WriteBehind& results() { return results_; }

  // Always Internal, since outputs have been written by now.
  absl::Status status() const;

 private:
  absl::Status Allocate(const Exchange& exchange, int64_t ridden_bytes,
                        IsPosted is_posted);
  absl::Status FetchPayloads(const Stage& stage, int64_t ridden_bytes);

  const int64_t chunk_bytes_;
  const int window_;
  ReadAhead posted_sends_;
  ReadAhead shared_sends_;
  ReadAhead addends_;
  ReadAhead ridden_sends_;
  WriteBehind posted_receives_;
  WriteBehind results_;
  DeviceCopier copier_;
  absl::Status copied_;
  std::map<int, const std::byte*> payloads_;  // By peer.
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_CUDA_STAGING_H_
