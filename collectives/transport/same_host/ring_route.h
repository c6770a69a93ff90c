#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_SAME_HOST_RING_ROUTE_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_SAME_HOST_RING_ROUTE_H_

#include <array>
#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "shardkit/collectives/transport/route.h"
#include "shardkit/collectives/transport/same_host/link.h"
#include "shardkit/collectives/transport/same_host/resident_pages.h"
#include "shardkit/collectives/transport/same_host/segment.h"
#include "shardkit/collectives/transport/transport.h"

namespace shardkit::internal {

// Where a ring lies in each member's segment.
struct RingShape {
  int64_t offset;
  int64_t slot_bytes;
  int slots;

  // One more slot follows the ring, for its owner to pull messages into.
  int64_t end() const { return offset + slot_bytes * (slots + 1); }
};

// The route between ranks that share memory. The sender packs a message
// straight into the next slot of its ring, and the receiver unpacks or reduces
// straight out of it. A message stays readable if its sender exits.
//
// For a single copy, the sender takes a slot but leaves it empty, and offers
// the message's address instead. The receiver pulls the bytes from there, and
// only then is the send finished. If a pull fails, the receiver refuses that
// offer and all later ones, and the sender packs each into its slot after all.
class RingRoute final : public Route, private ResidentPages {
 public:
  // `peers` is indexed by group rank. `own` is this rank's segment, which need
  // not exist until the first transfer.
  RingRoute(Channel& network, absl::Span<const Neighbour> peers,
            const Segment& own, RingShape shape);
  ~RingRoute();

  bool Start(Transfer& transfer) override;
  bool TryFinish(Transfer& transfer) override;
  absl::Status Wait(Transfer& transfer) override;
  absl::Status Flush() override;

  // Must precede the return of a call that has failed, since the caller may
  // then reuse the memory of any offer that is still open.
  void WithdrawOffers();

 private:
  bool IsFree(const SlotUse& use) const;
  std::byte* Slot(const Segment& segment, int slot) const;
  int TakeSlot();
  void Publish(const Transfer& transfer, int slot, const std::byte* offered);
  void PackAndPublish(const Transfer& transfer, int slot);
  bool TryOffer(Transfer& transfer);
  bool TryFinishOffer(const Transfer& transfer);
  bool TrySend(const Transfer& transfer);
  bool TryReceive(Transfer& transfer);
  bool TakeOffer(Transfer& transfer, uint64_t address);
  bool TryRelease() override;

  Channel& network_;
  const absl::Span<const Neighbour> peers_;
  const Segment& own_;
  const RingShape shape_;
  std::array<SlotUse, kMaxRingSlots> uses_;
  int next_slot_ = 0;
  // The sends that have started are all offers, or else just one that is not.
  int open_offers_ = 0;
  bool packing_ = false;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_SAME_HOST_RING_ROUTE_H_
