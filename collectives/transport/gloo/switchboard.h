#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_SWITCHBOARD_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_SWITCHBOARD_H_

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <system_error>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "shardkit/base/descriptor.h"
#include "shardkit/collectives/rendezvous/borrowed_socket.h"
#include "shardkit/collectives/rendezvous/socket.h"
#include "shardkit/collectives/transport/gloo/gloo_pairs.h"

namespace shardkit::internal {

absl::Status CannotStartThread(int rank, const std::system_error& error);

// Where a rank listens. All ranks of a job use one address family.
struct Door {
  std::array<uint8_t, 16> address;
  uint16_t port;  // In network order, or 0 while it is unknown.
};

// Links a rank to its peers, each when either of the two first needs it. One
// thread makes and answers the calls, whatever the program is doing. The port
// closes once there is a link to every peer. Thread-safe.
class Switchboard {
 public:
  enum class State : uint8_t { kNone, kDialing, kLinked, kRefused };

  // Listens on the numeric `address`. Only ranks with the same `session` can
  // link to each other.
  static absl::StatusOr<std::unique_ptr<Switchboard>> Open(
      int rank, int size, const std::string& address,
      const std::string& session);
  ~Switchboard();

  const std::shared_ptr<GlooPairs>& pairs() const { return pairs_; }
  Door own_door() const;
  void SetDoor(int peer, const Door& door);

  absl::Status StartThread();

  // No link is made once this has returned.
  void Stop();

  // Asks for a link, and returns at once. The state may fall back to kNone, as
  // when both ends call at the same time, so ask for as long as it is that.
  void Dial(int peer);

  // Dials, and waits for up to 10 ms.
  State AwaitLink(int peer);

  // kLinked stays, even after the connection has closed. So does kRefused.
  State state(int peer) const {
    return peers_[peer].state.load(std::memory_order_acquire);
  }
  // Only for those two states.
  const BorrowedSocket& socket(int peer) const { return peers_[peer].socket; }
  std::string WhyRefused(int peer) const;

  // The peers that are linked, in the order in which they came.
  int num_links() const { return num_links_.load(std::memory_order_acquire); }
  int linked_peer(int index) const { return linked_[index]; }

  // An error if this process has run out of something, and can link no more.
  absl::Status status() const;

 private:
  // Each end of a new connection says this, the caller first.
  struct Greeting {
    std::array<char, 40> session;
    int32_t from;
    int32_t to;
  };

  // A connection that is not a link yet.
  struct Pending {
    Descriptor socket;
    int peer;  // -1 if the other end has called.
    bool connecting;
    Greeting heard = {};
    size_t bytes_heard = 0;
  };

  struct Peer {
    std::atomic<State> state{State::kNone};
    Door door = {};
    int error = 0;
    BorrowedSocket socket;
  };

  Switchboard(int rank, int size, const std::string& session);

  // These are the thread's.
  void Run();
  void Turn();
  void Call(int peer);
  void Answer();
  void Advance(Pending& pending);
  void Conclude(Pending& pending);
  bool Greet(const Pending& pending, int peer) const;
  void Link(int peer, Descriptor socket);
  void Settle(int peer, State state, int error = 0);
  void RunOut(int error);

  const int rank_;
  std::array<char, 40> session_ = {};
  SocketAddress address_;
  Descriptor listener_;
  Descriptor wake_;
  std::shared_ptr<GlooPairs> pairs_;
  std::vector<Peer> peers_;
  std::vector<int> linked_;
  std::atomic<int> num_links_{0};
  std::list<Pending> pending_;
  const absl::Status out_of_memory_;

  mutable std::mutex mutex_;
  std::condition_variable settled_;
  std::condition_variable stopped_;
  std::vector<int> wanted_;
  absl::Status status_;
  std::atomic<bool> stopping_{false};
  std::thread thread_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_GLOO_SWITCHBOARD_H_
