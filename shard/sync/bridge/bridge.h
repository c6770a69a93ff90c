#ifndef SHARDKIT_SHARD_SYNC_BRIDGE_BRIDGE_H_
#define SHARDKIT_SHARD_SYNC_BRIDGE_BRIDGE_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "shardkit/collectives/call/communicator.h"
#include "shardkit/collectives/call/task_queue.h"
#include "shardkit/collectives/prepared_call.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/collectives/work.h"
#include "shardkit/shard/mapping.h"
#include "shardkit/shard/sync/bridge/lobby.h"
#include "shardkit/shard/sync/bridge/manifest.h"
#include "shardkit/shard/sync/bridge/side.h"

namespace shardkit::internal {

// Joins a trainer and one engine: a group of the first's ranks and then the
// second's, on connections of its own. It has a thread for whatever waits on
// the other side. After any error it is of no more use.
class Bridge {
 public:
  // How far a transfer came on this rank. The greatest among a side's ranks is
  // the state of all the engine's tensors.
  enum Progress : int32_t { kUntouched, kBegun, kWhole };

  // Borrows `side`.
  explicit Bridge(const Side& side) : side_(side) {}
  ~Bridge();

  // Runs `task` on the bridge's thread. The last one must be done.
  void Begin(std::function<absl::Status()> task);
  const Work& work() const { return work_; }

  // Ends the bridge on all ranks, and with it the task. Any thread may call
  // this.
  void Cancel(absl::string_view reason);

  // The error that this rank knows to have ended it, if any.
  absl::Status status() const;

  // How an engine's latest try to reach the lobby went, if it has made one.
  std::optional<absl::Status> reach() const;

  // As for a Communicator. The bridge has been joined.
  std::string WhyDeviceDataIsStaged() const {
    return group_->communicator().WhyDeviceDataIsStaged();
  }

  // The rest are collective over both sides.

  absl::Status JoinAsTrainer(const Invitation& invitation);
  absl::Status JoinAsEngine(const std::string& id, const Mapping& mapping);

  // The trainer announces a version, and the engine waits for that. `changed`
  // has a flag for each of the trainer's tensors.
  absl::Status Offer(int64_t version, const std::vector<uint8_t>& changed);
  absl::Status AwaitOffer();
  int64_t offered_version() const { return version_; }

  // Moves what was offered.
  absl::Status Transfer(Progress& progress);

 private:
  absl::Status Form(LobbyVisit& visit, const Invitation& invitation);
  absl::Status ShareManifests(int trainer_ranks, const Mapping& mapping);
  PreparedCall PrepareUpdate() const;

  const Side& side_;
  bool is_trainer_ = false;
  const std::shared_ptr<TaskQueue> thread_ = std::make_shared<TaskQueue>();
  Work work_{absl::OkStatus()};
  std::atomic<bool> cancelled_{false};
  mutable std::mutex mutex_;  // For other threads to read the next two.
  std::optional<absl::Status> reach_;
  std::optional<ProcessGroup> group_;

  Manifest sources_;
  Manifest targets_;
  // The offer, and the one that `update_` was prepared for.
  int64_t version_ = 0;
  std::vector<uint8_t> changed_;
  std::optional<std::vector<uint8_t>> prepared_for_;
  int64_t prepared_memory_ = 0;
  PreparedCall update_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_SYNC_BRIDGE_BRIDGE_H_
