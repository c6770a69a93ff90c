#ifndef SHARDKIT_TOOLS_CLI_LAUNCH_FAILURE_RELAY_H_
#define SHARDKIT_TOOLS_CLI_LAUNCH_FAILURE_RELAY_H_

#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

#include "absl/strings/string_view.h"

namespace shardkit::cli {

// Tells the launchers on all hosts of a job's first failure, through a key in
// the job's store. The ranks cannot be relied on for that: they hear of a
// peer's failure only during a call on a group. A background thread talks to
// the store, so Post and Read never wait for the network.
class FailureRelay {
 public:
  FailureRelay(std::string host, int port);

  // Makes a last attempt to deliver what was posted.
  ~FailureRelay();

  void Post(absl::string_view failure);

  // The first failure that any launcher has posted, or "".
  std::string Read();

 private:
  void Run(const std::string& host, int port);

  std::mutex mutex_;
  std::condition_variable wake_;
  std::string ours_;
  std::string first_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace shardkit::cli

#endif  // SHARDKIT_TOOLS_CLI_LAUNCH_FAILURE_RELAY_H_
