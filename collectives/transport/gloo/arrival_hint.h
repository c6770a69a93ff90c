#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_ARRIVAL_HINT_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_ARRIVAL_HINT_H_

#include <cstddef>
#include <cstdint>

namespace shardkit::internal {

// Gloo's waits always sleep, and waking an idle core costs more than a small
// message does. Gloo cannot be polled either, but the memory that it is about
// to fill can. This is only a hint: the wait itself must still follow.
class ArrivalHint {
 public:
  static constexpr int64_t kBytes = 8;

  ArrivalHint() = default;

  // Marks the first kBytes of a buffer, before its receive is posted.
  explicit ArrivalHint(std::byte* buffer);

  // Offers the core to others until the mark is overwritten, for about as long
  // as a round trip takes.
  void Spin() const;

 private:
  const std::byte* buffer_ = nullptr;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_ARRIVAL_HINT_H_
