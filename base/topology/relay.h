#ifndef SHARDKIT_BASE_TOPOLOGY_RELAY_H_
#define SHARDKIT_BASE_TOPOLOGY_RELAY_H_

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace shardkit::internal {

// How bytes that several receivers all need reach them in two hops. Receivers
// are numbered from 0 and form consecutive cliques. First each gets its own
// part, which may be empty, from the source. Then it passes that part to the
// rest of its clique. No receiver gets a byte twice.
class Relay {
 public:
  struct Range {
    int64_t begin;
    int64_t end;

    int64_t size() const { return end - begin; }
  };

  // For a copy whose load already falls on `senders` ranks. Where relaying
  // would not relieve them, each receiver is a clique of its own.
  static Relay ForCopy(int64_t bytes, int receivers, int senders) {
    if (receivers <= 2 * int64_t{senders}) return Relay(bytes, receivers, 1, 1);
    if (bytes / receivers >= kMinCopyPart) {
      return Relay(bytes, receivers, receivers, receivers);
    }
    if (receivers <= kMaxDirect) return Relay(bytes, receivers, 1, 1);
    const int clique = static_cast<int>(std::ceil(std::sqrt(receivers)));
    return Relay(bytes, receivers, clique, 1);
  }

  // For the receivers of one host, to which each byte is to cross only once.
  static Relay ForHost(int64_t bytes, int receivers) {
    return Relay(bytes, receivers, receivers,
                 std::clamp<int64_t>(bytes / kMinCopyPart, 1, receivers));
  }

  // For a reduction: one clique, so that each element is reduced only once.
  static Relay ForReduction(int64_t bytes, int receivers) {
    const int64_t parts = std::min<int64_t>(receivers, bytes / kMinReducePart);
    return Relay(bytes, receivers, receivers, std::max<int64_t>(parts, 1));
  }

  // The receivers in the clique of `receiver`, itself included.
  Range CliqueOf(int receiver) const {
    const int64_t first = receiver / clique_ * clique_;
    return {first, std::min(first + clique_, receivers_)};
  }

  // The bytes that `receiver` gets from the source. No element is split.
  Range PartOf(int receiver) const {
    const int64_t index = receiver % clique_;
    if (index >= parts_) return {bytes_, bytes_};
    const int64_t step = bytes_ / parts_ / kAlignment * kAlignment;
    return {index * step, index == parts_ - 1 ? bytes_ : (index + 1) * step};
  }

  // Numbers the receivers that get a part from the source.
  int64_t OrdinalOf(int receiver) const {
    return receiver / clique_ * parts_ + receiver % clique_;
  }

 private:
  // Below these sizes a message costs more than its bytes do.
  static constexpr int64_t kMinCopyPart = 32 << 10;
  static constexpr int64_t kMinReducePart = 4 << 10;
  static constexpr int kMaxDirect = 8;
  static constexpr int64_t kAlignment = 64;

  Relay(int64_t bytes, int receivers, int clique, int64_t parts)
      : bytes_(bytes),
        receivers_(receivers),
        clique_(std::max(clique, 1)),
        parts_(parts) {}

  int64_t bytes_;
  int64_t receivers_;
  int64_t clique_;
  int64_t parts_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_BASE_TOPOLOGY_RELAY_H_
