#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_IN_PROCESS_PARCEL_ROUTE_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_IN_PROCESS_PARCEL_ROUTE_H_

#include <cstddef>
#include <deque>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "shardkit/collectives/transport/in_process/scheduler.h"
#include "shardkit/collectives/transport/route.h"

namespace shardkit::internal {

struct Parcel {
  std::vector<std::byte> bytes;
  bool read = false;
};

// A group's unread parcels, by sender and receiver.
using Parcels =
    std::map<std::pair<int, int>, std::deque<std::shared_ptr<Parcel>>>;

// A route that copies each message into a parcel, and out of it at the other
// end. Like the shared-memory ring, it is polled and has few slots for all
// peers together. It also pretends at random that a message is not ready yet.
class ParcelRoute final : public Route {
 public:
  // `members` are global ranks, and `rank` is our index among them.
  ParcelRoute(Scheduler& scheduler, Parcels& parcels,
              const std::vector<int>& members, int rank, int slots)
      : Route(Traits()),
        scheduler_(scheduler),
        parcels_(parcels),
        members_(members),
        rank_(rank),
        slots_(slots) {}

  bool TryFinish(Transfer& transfer) override;
  absl::Status Wait(Transfer& transfer) override;

 private:
  bool IsReady(const Transfer& transfer) const;

  Scheduler& scheduler_;
  Parcels& parcels_;
  const std::vector<int>& members_;
  const int rank_;
  const size_t slots_;
  std::deque<std::shared_ptr<Parcel>> sent_;  // The last `slots_` of them.
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_IN_PROCESS_PARCEL_ROUTE_H_
