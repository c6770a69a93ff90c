#ifndef SHARDKIT_COLLECTIVES_TRANSPORT_TRANSPORT_H_
#define SHARDKIT_COLLECTIVES_TRANSPORT_TRANSPORT_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "shardkit/collectives/transport/question.h"

namespace shardkit::internal {

class Route;
class Stream;
struct Neighbour;

// Messages between two ranks arrive in order within a lane. Lanes are
// independent of each other.
enum class Lane : uint8_t {
  // For the agreement. A wait here is for a peer to enter the call, so the
  // arrival timeout applies.
  kVote,
  kData,
  // For telling a sender that its data has arrived.
  kReceipt,
};

// The most payload in a vote. Over the network votes have no receipts, so each
// must leave at once. On one host, a longer message may gain by a single copy.
inline constexpr int64_t kVotePayloadBytes = 16 << 10;

// What a vote may hold besides its payload.
inline constexpr int64_t kVoteOverheadBytes = 640;

// Memory through which two ranks pass votes without copying them. A vote starts
// on a cache line. Its first kReservedBytes are not the caller's to touch.
class VoteCells {
 public:
  static constexpr int64_t kReservedBytes = 4;

  // Where to write the next vote, which Send then shows to the peer.
  virtual std::byte* Next() = 0;
  virtual void Send() = 0;

  // Waits for the peer's next vote. It stays readable until this rank's next
  // agreement starts. Errors are as for Channel::Wait.
  virtual absl::Status Receive(const std::byte*& vote) = 0;

 protected:
  ~VoteCells() = default;
};

// Hears of a call's waits, on its thread. It throws nothing.
class WaitObserver {
 public:
  // About every 10 ms.
  virtual void NoteStillWaiting() = 0;

  // After GroupOptions::notice_after, and its doublings. `missing` are global
  // ranks.
  virtual void NoteLongWait(absl::Duration waited,
                            absl::Span<const int> missing) = 0;

 protected:
  ~WaitObserver() = default;
};

// One group's messages over a transport. Peers are group ranks, never the
// caller's own. One thread uses a channel at a time.
//
// A send does not complete until its receive is posted, and a message must be
// no longer than that receive. Memory stays in use until its ticket has been
// waited for. An error from Wait is final: the transport has failed, every
// ticket is void, and no posted memory is touched again.
class Channel {
 public:
  using Ticket = int;

  virtual ~Channel() = default;

  // Comes before the first call, if at all.
  virtual void SetObserver(WaitObserver* /*observer*/) {}

  // Starts a call among all members, or with `partner` alone. Or returns the
  // error that ended the transport. It may wait for those members.
  virtual absl::Status BeginCall(std::optional<int> partner) = 0;

  // Follows every BeginCall, even one that failed or threw. Tickets that are
  // still outstanding make the transport fail, since peers would wait for them
  // forever.
  virtual void EndCall() = 0;

  // A failure to post is reported by Wait. These three throw nothing while the
  // transport works, since unwinding would free memory that is still posted.
  virtual Ticket PostSend(Lane lane, int peer, const std::byte* data,
                          int64_t size) = 0;
  virtual Ticket PostReceive(Lane lane, int peer, std::byte* data,
                             int64_t size) = 0;

  virtual absl::Status Wait(Ticket ticket) = 0;

  // Waits for `peer` in some other way, under the same timeouts and with the
  // same errors as Wait. `done` blocks for about 10 ms unless it returns true.
  virtual absl::Status Watch(Lane lane, int peer,
                             absl::FunctionRef<bool()> done) = 0;

  // Shows waiting peers that this rank is at work rather than stuck. Errors are
  // as for Wait.
  virtual absl::Status NoteProgress() = 0;

  // Within a call that `peer` is in: the cells for votes to and from it, or
  // null if they go in the vote lane.
  virtual VoteCells* VoteCellsFor(int /*peer*/) { return nullptr; }

  // Likewise: the counters in memory that it shares with this rank, or null.
  virtual const Neighbour* NeighbourAt(int /*peer*/) { return nullptr; }

  // Any thread may call the rest, at any time.

  // The route for a stream to or from `peer`. Both ends must make the same
  // choice. It lives as long as the channel.
  virtual Route& RouteFor(int peer, const Stream& stream) = 0;

  // Changes whenever RouteFor's answers do, which is only within BeginCall.
  virtual int routes_version() const { return 0; }

  // The size to which every member cuts its streams, whatever their routes.
  virtual int64_t chunk_bytes() const = 0;

  // The most payload in one vote, which is also the same on every member.
  int64_t vote_payload_bytes() const {
    return std::min(kVotePayloadBytes, chunk_bytes());
  }

  // Like RouteFor's answers, this may change with routes_version.
  virtual bool SharesMemoryWith(int /*peer*/) const { return false; }
};

// The ids of a job's first channels. A subgroup's is a digest.
inline constexpr uint64_t kWorldChannel = 0;
inline constexpr uint64_t kSurveyChannel = 1;
inline constexpr uint64_t kDirectoryChannel = 2;

// Connections from one rank to all others of the job. Thread-safe.
class Transport {
 public:
  virtual ~Transport() = default;

  // `members` are global ranks. They all pass the same `id`, which no other
  // channel among them has. The channel must not outlive the transport.
  virtual std::unique_ptr<Channel> OpenChannel(uint64_t id,
                                               std::vector<int> members) = 0;

  // Ends the transport on every rank. Returns the first error, which is kept.
  virtual absl::Status Fail(const absl::Status& error) = 0;

  // The error that ended the transport, if any has.
  virtual absl::Status status() const = 0;

  // Names what answers the questions about channel `id`. Once it has been
  // replaced by null, it is not used again.
  virtual void SetRespondent(uint64_t /*id*/, Respondent* /*respondent*/) {}

  // Puts each question to its peer's respondent for `id`, and waits for the
  // answers. Errors are as for Channel::Wait. It may throw std::bad_alloc. Only
  // started sends and receives need this.
  virtual absl::Status Ask(uint64_t /*id*/,
                           absl::Span<Question> /*questions*/) {
    return absl::UnimplementedError("this transport cannot start a send");
  }

  // The number of each global rank's host, or nothing if there is only one.
  virtual absl::Span<const int> hosts() const { return {}; }

  // Is the same on all ranks, and on those of no other job. It is empty if the
  // calls are to go into no record.
  virtual absl::string_view job() const { return {}; }

  // Why some rank of this host is reached over the network, if one is.
  virtual std::string note() const { return ""; }
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_TRANSPORT_TRANSPORT_H_
