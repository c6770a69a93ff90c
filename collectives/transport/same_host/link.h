#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_SAME_HOST_LINK_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_SAME_HOST_LINK_H_

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "shardkit/collectives/transport/same_host/counter.h"
#include "shardkit/collectives/transport/same_host/segment.h"
#include "shardkit/collectives/transport/transport.h"

namespace shardkit::internal {

inline constexpr int kMaxRingSlots = 64;

// All that one rank tells one neighbour, which is a member of the group that
// shares memory with it. The rank's segment holds a Link for each neighbour,
// followed by the slots of its ring.
struct Link {
  struct alignas(64) Vote {
    int64_t size;
    std::array<std::byte, kMaxVoteBytes> bytes;
  };

  Counter votes;
  Counter published;  // Messages for the neighbour.
  Counter consumed;   // Messages from the neighbour.
  alignas(64) Counter::Flag asleep;
  // Message n lies in the slot that entry n % kMaxRingSlots names.
  alignas(64) std::array<uint8_t, kMaxRingSlots> slot_of;
  // Vote n is in cell n % 2. Nobody finishes a call before all have entered it,
  // so the neighbour is done with vote n before vote n + 2 is written.
  std::array<Vote, 2> cells;
};

// What this rank keeps about another member of the group.
struct Neighbour {
  // Its place among the neighbours, or -1 if it is reached over the network.
  // Any thread may read this.
  std::atomic<int> index{-1};
  // Set once the two have attached to each other.
  Segment segment;
  Link* ours = nullptr;
  const Link* theirs = nullptr;

  // Waits until one of its counters reaches `target`. `network` watches its
  // health meanwhile.
  absl::Status Await(const Counter& counter, uint32_t target, Channel& network,
                     Lane lane, int rank) const {
    if (counter.Spin(target)) return absl::OkStatus();
    return network.Watch(lane, rank,
                         [&] { return counter.Sleep(target, ours->asleep); });
  }
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_SAME_HOST_LINK_H_
