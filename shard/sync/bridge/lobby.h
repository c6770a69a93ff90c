#ifndef SHARDKIT_SHARD_SYNC_BRIDGE_LOBBY_H_
#define SHARDKIT_SHARD_SYNC_BRIDGE_LOBBY_H_

// How an engine gets admitted, through a store that the trainer's first rank
// serves. The engine's first rank queues an application. The trainer calls it,
// and the engine must answer at once, so that one which has died in the queue
// costs little. All ranks of both then form a group through the same store.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "shardkit/collectives/rendezvous/store.h"
#include "shardkit/collectives/rendezvous/tcp_store.h"

namespace shardkit::internal {

struct Endpoint {
  // Takes "node7:29600", "10.0.0.7:29600" or "[::1]:29600".
  static absl::StatusOr<Endpoint> Parse(absl::string_view address);
  std::string ToString() const;

  std::string host;
  int port = 0;
};

// The terms of one attempt by one engine to join.
struct Invitation {
  static absl::StatusOr<Invitation> Parse(absl::string_view text);
  std::string ToString() const;

  std::string id;  // No other attempt has it.
  int engine_ranks = 0;
  // These are 0 in an application.
  int trainer_ranks = 0;
  int64_t chunk_bytes = 0;
};

// The trainer's end, on its first rank.
class Lobby {
 public:
  // Sets the endpoint's port, if that is 0.
  static absl::StatusOr<std::unique_ptr<Lobby>> Open(Endpoint& endpoint);

  // Calls up to `most` of the waiting engines, and returns those that answer
  // within `patience`. `terms` has the trainer's half of each invitation.
  absl::StatusOr<std::vector<Invitation>> Admit(const Invitation& terms,
                                                int most,
                                                absl::Duration patience);

 private:
  std::unique_ptr<TcpStoreServer> server_;
  std::unique_ptr<Store> store_;
  int64_t next_ = 0;  // In the queue.
};

// One rank's way into the lobby, for one attempt. Its waits end if the thread's
// InterruptionScope gives up.
//
// As a Store it is what the group forms through. Each call returns Unavailable
// if the invitation no longer stands, because some rank has withdrawn or the
// trainer has restarted.
class LobbyVisit final : public Store {
 public:
  static absl::StatusOr<std::unique_ptr<LobbyVisit>> Begin(
      const Endpoint& endpoint, const std::string& id);

  // For an engine's ranks, of which one `leads`. Waits to be admitted.
  absl::StatusOr<Invitation> Apply(int engine_ranks, bool leads);

  // Tells the other ranks not to wait for this one.
  void Withdraw();

  absl::Status Set(absl::string_view key, absl::string_view value,
                   absl::Time deadline) override;
  absl::StatusOr<std::string> SetIfAbsent(absl::string_view key,
                                          absl::string_view value,
                                          absl::Time deadline) override;
  absl::StatusOr<std::optional<std::string>> Get(absl::string_view key,
                                                 absl::Time deadline) override;
  absl::Status Delete(absl::string_view key, absl::Time deadline) override;
  std::string LocalAddress() const override { return store_->LocalAddress(); }

 private:
  absl::Status Queue(int engine_ranks);
  absl::Status AnswerIfCalled();
  absl::Status CheckInvitation();

  std::unique_ptr<Store> store_;
  std::string id_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_SYNC_BRIDGE_LOBBY_H_
