#ifndef SHARDKIT_COLLECTIVES_ENGINE_STAGE_RUN_H_
#define SHARDKIT_COLLECTIVES_ENGINE_STAGE_RUN_H_

#include <cstddef>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "shardkit/collectives/exchange/exchange.h"
#include "shardkit/collectives/transport/cuda/staging.h"
#include "shardkit/collectives/transport/transport.h"

namespace shardkit::internal {

// What the stages of one call share.
struct StageContext {
  int rank = 0;
  int size = 0;
  int64_t chunk_bytes = 0;
  int window = 0;

  // Scratch slots of `slot_bytes` each: a window for the sends that are packed,
  // a window for such receives, and the accumulator's.
  int64_t slot_bytes = 0;
  std::byte* send_slots = nullptr;
  std::byte* receive_slots = nullptr;
  std::byte* accumulator_slots = nullptr;

  // Null unless the call uses a CUDA device on this rank.
  DeviceStaging* staging = nullptr;
};

using PayloadFrom = absl::FunctionRef<const std::byte*(int peer)>;

// Moves a stage's data. Streams of up to `ridden_bytes` have already travelled
// with the agreement.
//
// Few messages are in flight, and none completes before its receiver is ready,
// so the order matters. Every message has a turn that both ends know. Each rank
// starts them in that order and blocks only on its earliest; the earliest of
// all thus always has both ends at work on it.
absl::Status RunStage(Channel& channel, const StageContext& context,
                      const Stage& stage, int64_t ridden_bytes,
                      PayloadFrom payload_from);

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_ENGINE_STAGE_RUN_H_
