#ifndef SHARDKIT_COLLECTIVES_ENGINE_ACCUMULATOR_H_
#define SHARDKIT_COLLECTIVES_ENGINE_ACCUMULATOR_H_

#include <cstddef>
#include <cstdint>

#include "shardkit/collectives/exchange/exchange.h"
#include "shardkit/collectives/exchange/stream.h"
#include "shardkit/collectives/transport/cuda/staging.h"

namespace shardkit::internal {

// Reduces one message at a time as its addends arrive, always in the order of
// the team, so that the result does not depend on timing.
class Accumulator {
 public:
  // The scratch memory that it needs, in multiples of the largest message.
  static constexpr int kSlots = 4;

  // `staging` is null unless some stream is on a device.
  Accumulator(const Reduction& reduction, int rank, std::byte* scratch,
              int64_t slot_bytes, DeviceStaging* staging);

  // Takes the addend of team member `position`, which is not this rank. All of
  // one message's must come in order before any of the next message's. The last
  // one writes the result.
  void Add(const Stage::Incoming& incoming, const Stream::Message& message,
           int position, const std::byte* addend);

 private:
  const std::byte* Own(const Stage::Incoming& incoming,
                       const Stream::Message& message);
  void Fold(const Stage::Incoming& incoming, const Stream::Message& message,
            int position, const std::byte* addend);

  const Reduction& reduction_;
  const int rank_;
  DeviceStaging* const staging_;
  std::byte* const kept_;    // The first addend, until the second comes.
  std::byte* const packed_;  // A strided own addend, or a strided result.
  std::byte* const sums_;    // Two slots, as f16 accumulates in f32.
  const std::byte* first_ = nullptr;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_ENGINE_ACCUMULATOR_H_
