#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_DEVICE_RING_DEVICE_ROUTE_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_DEVICE_RING_DEVICE_ROUTE_H_

#include <array>
#include <cstdint>
#include <deque>

#include "absl/status/status.h"
#include "shardkit/collectives/transport/device_ring/device_pairs.h"
#include "shardkit/collectives/transport/route.h"
#include "shardkit/collectives/transport/transport.h"
#include "shardkit/tensor/cuda/copy_queue.h"

namespace shardkit::internal {

// The route between the devices of two neighbours. A kernel packs a message
// into a slot of the sender's device ring, and one of the receiver's unpacks,
// casts or reduces straight out of it.
//
// The hosts signal through the counters of their own ring, once a kernel's
// event has completed. A kernel that spun on a flag instead could not be
// aborted, and would wait out its whole turn on a GPU that the two share.
class DeviceRoute final : public Route {
 public:
  DeviceRoute(Channel& channel, const DevicePairs& pairs);

  // `queue` is the one that this run's readers and writers put their work in.
  void BeginRun(CopyQueue& queue);

  bool Start(Transfer& transfer) override;
  bool TryFinish(Transfer& transfer) override;
  absl::Status Wait(Transfer& transfer) override;

  // A ring is given up after the run, and what a process has exported is
  // undefined once it exits. So this waits until every slot has been read.
  absl::Status Flush() override;

 private:
  struct Started {
    Transfer transfer;
    int slot = 0;
    CopyQueue::Fence done = 0;
  };

  // The transfers in one direction. The first `launched` are in the queue, and
  // the first `signalled` of those are complete.
  struct Direction {
    std::deque<Started> started;
    size_t launched = 0;
    size_t signalled = 0;

    bool busy() const { return signalled < launched; }
  };

  // Each does all that can be done without blocking, for every started
  // transfer, and returns whether that was anything.
  bool AdvanceSends();
  bool AdvanceReceives();
  bool Advance();

  const Neighbour& NeighbourOf(const Started& started) const;
  uint32_t CountAhead(const Direction& direction) const;
  bool IsFree(const SlotUse& use) const;
  absl::Status AwaitFree(const SlotUse& use) const;

  Channel& channel_;
  const DevicePairs& pairs_;
  CopyQueue* queue_ = nullptr;
  Direction sends_;
  Direction receives_;
  std::array<SlotUse, DevicePairs::kSlots> uses_;
  int next_slot_ = 0;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_DEVICE_RING_DEVICE_ROUTE_H_
