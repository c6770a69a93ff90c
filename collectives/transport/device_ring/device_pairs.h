#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_DEVICE_RING_DEVICE_PAIRS_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_DEVICE_RING_DEVICE_PAIRS_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "shardkit/collectives/exchange/exchange.h"
#include "shardkit/collectives/group_options.h"
#include "shardkit/collectives/transport/same_host/link.h"
#include "shardkit/collectives/transport/transport.h"
#include "shardkit/tensor/cuda/exported_block.h"

namespace shardkit::internal {

// Which of one call's streams use device rings. Peers are group ranks.
struct DeviceRoutes {
  int device = -1;  // That all those streams are on.
  std::set<int> to;
  std::set<int> from;

  bool empty() const { return to.empty() && from.empty(); }
  bool operator==(const DeviceRoutes& other) const {
    return device == other.device && to == other.to && from == other.from;
  }
};

// Settles with a group's neighbours which data goes from device to device, and
// keeps the rings for that.
//
// No rank knows where its peers' tensors are. So in a call in which any rank
// proposes a ring, each two neighbours that have data for each other swap an
// offer and then an answer. A receiver opens and proves a ring when it is first
// offered. Data for which the answer is no is staged.
class DevicePairs {
 public:
  static constexpr int kSlots = kDeviceRingSlots;

  // `members` are global ranks, and `rank` is our index among them.
  DevicePairs(Channel& channel, absl::Span<const int> members, int rank,
              const GroupOptions& options);

  int64_t slot_bytes() const { return slot_bytes_; }

  // Smaller streams never use a ring. Both ends know a stream's size. Below
  // 512 KiB, by default, staging takes less than the kernels wait for their
  // turns on a shared GPU.
  bool IsLarge(const Stream& stream) const {
    return stream.size() > channel_.vote_payload_bytes() &&
           stream.size() >= slot_bytes_ / 32;
  }

  // What this rank would do if its peers agreed. Any thread may call this.
  DeviceRoutes Propose(const Exchange& exchange) const;

  // For every rank of a call, once they have agreed on it. Errors are as for
  // Channel::Wait.
  absl::StatusOr<DeviceRoutes> Settle(const Exchange& exchange);

  // From then until EndRun, which gives up this rank's blocks. `sums` has the
  // slots of the Accumulators, if a reduction reads from rings.
  std::byte* own_ring() const { return own_->data(); }
  const std::byte* RingOf(int peer) const { return rings_.at(peer); }
  std::byte* sums() const { return sums_->data(); }
  void EndRun() {
    own_.reset();
    sums_.reset();
  }

  // For reports to the user, on any thread: the peers that have used a ring
  // with this rank, and why the first pair that could not did not.
  std::set<int> peers_served() const;
  std::string note() const;

 private:
  struct Offer;
  struct Answer;

  // A large stream to or from a neighbour.
  struct Flow {
    int peer;
    bool sends;
    bool reduces;
    bool on_device;  // In part, at least.
    int device;      // That all of it is on, or -1.
  };

  template <typename Visit>
  void ForEachFlow(const Exchange& exchange, Visit visit) const;

  template <typename Message>
  void SendTo(int peer, const Message& message);
  template <typename Message>
  absl::StatusOr<Message> ReceiveFrom(int peer);

  absl::Status TakeOwnRing(int device);
  absl::Status TakeSums(int device);
  absl::Status OpenRing(int peer, const ExportedBlock::Name& name, int device);
  void KeepTeamsWhole(const Exchange& exchange, std::set<int>& from) const;
  void NoteStaged(int sender, int receiver, absl::string_view why) const;

  Channel& channel_;
  const absl::Span<const int> members_;
  const int rank_;
  const bool enabled_;
  const int64_t slot_bytes_;

  ExportedBlock::Lease own_;
  ExportedBlock::Lease sums_;
  std::map<int, const std::byte*> rings_;  // By peer, as last offered.
  // By token and device. One that failed is not tried again.
  std::map<std::pair<uint64_t, int>, absl::StatusOr<Block>> opened_;

  mutable std::mutex mutex_;
  std::set<int> peers_served_;
  mutable std::string note_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_DEVICE_RING_DEVICE_PAIRS_H_
