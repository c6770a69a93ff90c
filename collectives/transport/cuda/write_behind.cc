#include "shardkit/collectives/transport/cuda/write_behind.h"

#include <cstdint>

namespace shardkit::internal {

std::byte* WriteBehind::Reserve() {
  emptied_.resize(slots_.count());
  std::byte* const slot = slots_.Next();
  queue_.Wait(emptied_[slots_.IndexOf(slot)]);
  return slot;
}

void WriteBehind::Upload(const Stream& stream, const Stream::Message& message,
                         const std::byte* slot) {
  stream.ForEachPart(message, [&](const ByteView& view, int64_t begin,
                                  int64_t count, int64_t at) {
    queue_.Unpack(view, begin, count, slot + at);
  });
  emptied_[slots_.IndexOf(slot)] = queue_.Mark();
}

}  // namespace shardkit::internal
