#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_SAME_HOST_LINK_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_SAME_HOST_LINK_H_

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "shardkit/collectives/transport/same_host/counter.h"
#include "shardkit/collectives/transport/same_host/pull.h"
#include "shardkit/collectives/transport/same_host/segment.h"
#include "shardkit/collectives/transport/transport.h"

namespace shardkit::internal {

// The rings in host and in device memory announce their messages in one list.
inline constexpr int kMaxMessages = 64;
inline constexpr int kDeviceRingSlots = 4;
inline constexpr int kMaxRingSlots = kMaxMessages - kDeviceRingSlots;

// Processors fetch cache lines in pairs, so what changes apart lies this far
// apart.
inline constexpr int64_t kApartBytes = 128;

// What one rank tells one neighbour, which is a member of the group that shares
// memory with it. The rank's segment holds a Link for each neighbour, then two
// vote cells for each, and then the slots of its ring.
struct Link {
  // Where a message's bytes are: in a slot of the ring, or still at `address`
  // in the sender's own memory, which makes the message an offer.
  struct Message {
    uint64_t address;
    int64_t slot;
  };

  alignas(kApartBytes) Counter published;      // Messages for the neighbour.
  std::array<Message, kMaxMessages> messages;  // Message n is at n % 64.
  alignas(kApartBytes) Counter consumed;       // Messages from the neighbour.
  alignas(kApartBytes) Counter::Flag asleep;

  // The rest is for offers, and seldom changes; see ring_route.h.
  alignas(kApartBytes) ProcessMark mark;
  // The number of the first offer that this rank refused, plus 2^32; or 0.
  std::atomic<uint64_t> refusal;
  // Set when this rank has left a call while its offers were open.
  std::atomic<uint32_t> withdrawn;
};

// A ring's slot is free once `peer` has consumed `count` messages.
struct SlotUse {
  int peer = -1;
  uint32_t count = 0;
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
    if (counter.Reached(target) || counter.Spin(target))
      return absl::OkStatus();
    return network.Watch(lane, rank,
                         [&] { return counter.Sleep(target, ours->asleep); });
  }

  void Publish(const Link::Message& message) const {
    ours->messages[ours->published.value() % kMaxMessages] = message;
    ours->published.Raise(theirs->asleep);
  }

  absl::Status AwaitConsumed(const SlotUse& use, Channel& network) const {
    return Await(theirs->consumed, use.count, network, Lane::kData, use.peer);
  }

  // Waits until it has published a message that this rank has not consumed.
  absl::Status AwaitMessage(Channel& network, int rank) const {
    return Await(theirs->published, ours->consumed.value() + 1, network,
                 Lane::kData, rank);
  }
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_SAME_HOST_LINK_H_
