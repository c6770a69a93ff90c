#ifndef SHARDKIT_COLLECTIVES_RENDEZVOUS_LAUNCHER_LINE_H_
#define SHARDKIT_COLLECTIVES_RENDEZVOUS_LAUNCHER_LINE_H_

// Lets a rank tell `shardkit launch` that it failed only because it lost a
// peer. The launcher needs that to name the real culprit, which may be the last
// to exit. A report is one datagram to an abstract Unix socket.

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "shardkit/base/descriptor.h"

namespace shardkit::internal {

// A rank's end. Does nothing under other launchers.
class LauncherLine {
 public:
  // Reads the environment.
  LauncherLine();

  void ReportLostPeer() const;

 private:
  std::string name_;
  std::string rank_;
};

// The launcher's end.
class LostPeerReports {
 public:
  // Sets the variable by which this process's children find it.
  static absl::StatusOr<LostPeerReports> Listen();

  // Readable while there are reports.
  int descriptor() const { return socket_.get(); }

  // The next rank that has reported, if any has. Never waits.
  std::optional<int> Next() const;

 private:
  Descriptor socket_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_RENDEZVOUS_LAUNCHER_LINE_H_
