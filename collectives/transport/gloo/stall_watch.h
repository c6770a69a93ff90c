#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_STALL_WATCH_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_STALL_WATCH_H_

#include <chrono>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "shardkit/collectives/group_options.h"
#include "shardkit/collectives/transport/gloo/connections.h"
#include "shardkit/collectives/transport/gloo/monitor.h"
#include "shardkit/collectives/transport/transport.h"

namespace shardkit::internal {

// The call that a channel is in.
struct CallState {
  CallId id;
  // The global ranks that must enter it; empty if it is between two ranks.
  absl::Span<const int> members;
  absl::Duration waited_for_arrival;
  absl::Duration noticed = {};  // How long it had waited at its last notice.
};

// Decides when a wait for one peer has gone on too long, and whom to blame.
// Time during which this process was itself suspended does not count.
class StallWatch {
 public:
  // `arrival` says that the wait is for `peer` to enter the call.
  StallWatch(Connections& connections, Monitor& monitor,
             const GroupOptions& options, CallState& call, int peer,
             bool arrival, WaitObserver* observer = nullptr);
  ~StallWatch();
  StallWatch(const StallWatch&) = delete;
  StallWatch& operator=(const StallWatch&) = delete;

  // Call this at every tick. Returns an error once the transport has failed, or
  // fails it.
  absl::Status Check();

 private:
  void Listen();
  void WatchTraffic();
  void LookForGoneMember();
  bool CallIsDoomed();
  void GiveNoticeIfDue();
  int Culprit() const;
  std::vector<int> Missing();
  bool Answers(const Monitor::Report& report, uint64_t serial) const;

  Connections& connections_;
  Monitor& monitor_;
  const GroupOptions& options_;
  CallState& call_;
  const int peer_;
  const bool arrival_;
  WaitObserver* const observer_;

  std::chrono::steady_clock::time_point checked_;
  absl::Duration silence_;
  absl::Duration since_probe_;
  Monitor::Report report_;
  std::optional<uint64_t> traffic_;  // At the first look since that report.
  int doomed_checks_ = 0;
  int gone_ = -1;             // A member whose connection has closed,
  uint64_t gone_serial_ = 0;  // and the first probe sent after we saw that.
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_STALL_WATCH_H_
