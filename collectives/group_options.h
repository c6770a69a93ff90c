#ifndef SHARDKIT_COLLECTIVES_GROUP_OPTIONS_H_
#define SHARDKIT_COLLECTIVES_GROUP_OPTIONS_H_

#include <cstdint>
#include <functional>
#include <string>

#include "absl/time/time.h"

namespace shardkit {

enum class TransportChoice : uint8_t {
  // Shared memory between ranks on one host, where it works, and TCP otherwise.
  // SHARDKIT_TRANSPORT=tcp in the environment turns this into kTcp.
  kAuto,
  kTcp,
};

// Settings for forming a ProcessGroup. Subgroups inherit them. Times must be
// positive and may be infinite. The environment overrides them, as in
// SHARDKIT_ARRIVAL_TIMEOUT=10m or SHARDKIT_NOTICE_AFTER=5s.
struct GroupOptions {
  // One deadline for the whole of forming the group.
  absl::Duration setup_timeout = absl::Minutes(5);

  // How long a call waits for the other ranks to enter it. They may compute for
  // this long between calls.
  absl::Duration arrival_timeout = absl::Minutes(30);

  // How long a call waits for a rank that shows no sign of life: it is stopped,
  // cut off, or stuck in the middle of a transfer. A slow transfer, or a rank
  // that is busy with a third one, never trips it.
  absl::Duration progress_timeout = absl::Minutes(1);

  // The interface name, host name or address to listen on. If empty:
  // GLOO_SOCKET_IFNAME; else loopback if all ranks are on one host; else the
  // address by which this host reaches the store; else that of its host name.
  std::string address;

  // Ranks may differ in this. See ProcessGroup::transports for the outcome.
  TransportChoice transport = TransportChoice::kAuto;

  // Keeps apart groups that form through one store at the same time. It is also
  // what ProcessGroup::name starts as.
  std::string name = "world";

  // Data travels in messages of at most this size: a multiple of 64, up to
  // 1 GiB, and the same on every rank.
  int64_t chunk_bytes = 2 << 20;

  // How many messages a rank keeps in flight each way through scratch memory,
  // from 1 to 1024. A call's scratch is at most (2 * window + 4) * chunk_bytes.
  // An all-reduce between hosts may keep up to 2 MiB more for its running sum.
  int window = 3;

  // Whether ranks of one host may pass device data through CUDA IPC, rather
  // than through host memory. Ranks may differ in this. SHARDKIT_DEVICE_RING=0
  // or 1 in the environment overrides it.
  bool device_ring = true;

  // A call that has waited this long for other ranks says so, and again each
  // time that its wait has doubled.
  absl::Duration notice_after = absl::Seconds(30);

  // Takes each notice, a line of text, in the place of standard error. It runs
  // on the thread that waits, and must make no call on the group but Abort.
  std::function<void(const std::string&)> on_notice = nullptr;
};

}  // namespace shardkit

#endif  // SHARDKIT_COLLECTIVES_GROUP_OPTIONS_H_
