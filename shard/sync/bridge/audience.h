#ifndef SHARDKIT_SHARD_SYNC_BRIDGE_AUDIENCE_H_
#define SHARDKIT_SHARD_SYNC_BRIDGE_AUDIENCE_H_

#include <atomic>
#include <cstdint>
#include <list>
#include <memory>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "shardkit/shard/sync/bridge/bridge.h"
#include "shardkit/shard/sync/bridge/lobby.h"
#include "shardkit/shard/sync/bridge/side.h"
#include "shardkit/shard/sync/publisher.h"

namespace shardkit::internal {

// A trainer's engines. All its ranks have the same ones, in the same order.
class Audience {
 public:
  static constexpr int kMaxEngines = 256;

  using Service = absl::FunctionRef<absl::Status(Bridge&, Bridge::Progress&)>;

  // Borrows `trainer`.
  Audience(const Side& trainer, absl::Duration timeout)
      : trainer_(trainer), timeout_(timeout) {}

  // Opens the lobby, on the first rank.
  absl::Status Listen(Endpoint& endpoint);

  // Makes every wait for an engine end as at the timeout. Any thread may call
  // this.
  void GiveUp() { gave_up_ = true; }

  int size() const { return static_cast<int>(engines_.size()); }

  // Collective. Admits the engines that are waiting, and runs `service` for
  // every engine at once, each on its own thread. Drops those for which it
  // fails on some rank, or is not done within the timeout.
  absl::Status Serve(absl::string_view operation, Service service,
                     PublishReport& report);

 private:
  struct Engine {
    Engine(const Side& trainer, Invitation its_invitation, int64_t its_number)
        : invitation(std::move(its_invitation)),
          number(its_number),
          bridge(trainer) {}

    const Invitation invitation;
    const int64_t number;  // In the order of admission, from 1.
    bool joined = false;
    bool late = false;
    bool warned_of_staging = false;
    Bridge::Progress progress = Bridge::kUntouched;
    Bridge bridge;
  };

  absl::StatusOr<std::string> CallApplicants();
  absl::Status BeginAll(absl::string_view invitations, Service service);
  void AwaitAll(absl::Time deadline);
  absl::Status DropFailed(absl::string_view operation,
                          const absl::Status& begun, PublishReport& report);
  std::string WarningAbout(const Engine& engine) const;
  static void WarnOfStaging(Engine& engine, PublishReport& report);

  const Side& trainer_;
  const absl::Duration timeout_;
  std::unique_ptr<Lobby> lobby_;
  std::list<Engine> engines_;
  int64_t admitted_ = 0;
  std::atomic<bool> gave_up_{false};
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_SYNC_BRIDGE_AUDIENCE_H_
