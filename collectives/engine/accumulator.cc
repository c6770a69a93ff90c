#include "shardkit/collectives/engine/accumulator.h"

#include <cstring>

namespace shardkit::internal {

Accumulator::Accumulator(const Reduction& reduction, int rank,
                         std::byte* scratch, int64_t slot_bytes,
                         DeviceStaging* staging)
    : reduction_(reduction),
      rank_(rank),
      staging_(staging),
      kept_(scratch),
      packed_(scratch + slot_bytes),
      sums_(scratch + 2 * slot_bytes) {}

void Accumulator::Add(const Stage::Incoming& incoming,
                      const Stream::Message& message, int position,
                      const std::byte* addend) {
  const std::vector<int>& team = incoming.team;
  const size_t next = position + 1;
  const bool own_is_next = next < team.size() && team[next] == rank_;
  if (position == 1 && team[0] == rank_) {
    Fold(incoming, message, 0, Own(incoming, message));
  }
  if (position == 0 && !own_is_next) {
    std::memcpy(kept_, addend, message.size);
    addend = kept_;
  }
  Fold(incoming, message, position, addend);
  if (own_is_next)
    Fold(incoming, message, position + 1, Own(incoming, message));
}

const std::byte* Accumulator::Own(const Stage::Incoming& incoming,
                                  const Stream::Message& message) {
  if (incoming.own.on_device()) {
    staging_->addends().Release();
    return staging_->addends().Take(incoming.own, message);
  }
  if (const std::byte* own = incoming.own.Contiguous(message)) return own;
  incoming.own.Pack(message, packed_);
  return packed_;
}

void Accumulator::Fold(const Stage::Incoming& incoming,
                       const Stream::Message& message, int position,
                       const std::byte* addend) {
  if (position == 0) {
    first_ = addend;
    return;
  }
  const bool first = position == 1;
  const bool last = position + 1 == static_cast<int>(incoming.team.size());
  const Stream& result = incoming.stream;
  const auto step = [&](std::byte* out) {
    const Reducer& reducer = reduction_.reducer;
    reducer.Step(first ? first_ : sums_, addend, out,
                 message.size / reducer.element_bytes(), first, last,
                 reduction_.divisor);
  };
  if (!last) {
    step(sums_);
  } else if (result.on_device()) {
    std::byte* const slot = staging_->results().Reserve();
    step(slot);
    staging_->results().Upload(result, message, slot);
  } else if (std::byte* const out = result.Contiguous(message)) {
    step(out);
  } else {
    step(packed_);
    result.Unpack(message, packed_);
  }
}

}  // namespace shardkit::internal
