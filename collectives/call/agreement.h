#ifndef SHARDKIT_COLLECTIVES_CALL_AGREEMENT_H_
#define SHARDKIT_COLLECTIVES_CALL_AGREEMENT_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "shardkit/collectives/operation/operation.h"
#include "shardkit/collectives/operation/signature.h"
#include "shardkit/collectives/transport/skeleton.h"
#include "shardkit/collectives/transport/transport.h"

namespace shardkit::internal {

// The step that opens every call: each participant votes, and learns whether
// all have valid arguments and the same signature. It takes log8(N) rounds.
// Where that is one round, a vote can carry a small payload, which then needs
// no message of its own.
class Agreement {
 public:
  static constexpr int kRadix = kVoteRadix;

  struct Vote {
    absl::Status problem;  // If this is an error, the rest is ignored.
    Digest digest = {};
    uint64_t pairs = 0;  // As Signature::pairs.
    bool may_fail_later = false;
    const Note* note = nullptr;  // For the partner.
    bool accepts_single_copy = true;
    bool proposes_device_ring = false;
  };

  struct Verdict {
    bool pairs_match;
    bool any_may_fail_later;
    bool all_accept_single_copy;
    bool any_proposes_device_ring;
  };

  // `members` are global ranks, and `rank` is our index among them.
  Agreement(Transport& transport, Channel& channel,
            absl::Span<const int> members, int rank);

  // The largest payload for each peer, perhaps 0. `partner` is set for a call
  // between just two members. Any thread may call this.
  int64_t PayloadLimit(std::optional<int> partner) const;

  // Starts an agreement, with no payloads so far.
  void Open(std::optional<int> partner);

  // Where to write the payload for `peer`.
  std::byte* AddPayload(int peer, int64_t bytes);

  // Succeeds on all participants or on none. If the digests differ, two
  // participants call `describe` to find out how.
  absl::StatusOr<Verdict> Reach(const Vote& vote, Describe describe);

  // What the others' votes carried. Valid until the next Open.
  const std::byte* PayloadFrom(int peer, int64_t bytes) const;
  void ReadNote(Note& note) const;

 private:
  struct Header;
  struct Tally;

  // One vote of a round, to or from a peer.
  struct Outgoing {
    VoteCells* cells;  // Null if it goes in the vote lane.
    std::byte* data;   // Null until something is written.
    int64_t bytes;
    Channel::Ticket ticket;
  };
  struct Incoming {
    VoteCells* cells;
    const std::byte* data;
    Channel::Ticket ticket;
  };

  int Count() const { return count_; }
  int Self() const { return self_; }
  int PeerAt(int participant) const;
  // `participant` modulo Count(), for one that is less than a turn outside.
  int Wrap(int participant) const;

  Outgoing& OutgoingTo(int peer, int index);
  void AddNote(const Note& note, Header& header);
  void SendVotes(int distance, int fan, const Header& header,
                 const Tally& tally);
  absl::Status RunRound(int distance, const Header& header, Tally& tally);
  absl::Status EndGroupOverMixedCalls(int peer);

  // In agreement_errors.cc.
  absl::Status ShareError(int failed, const absl::Status& own);
  absl::Status ExplainMismatch(int one, int another, Describe describe);
  absl::Status TellEveryone(int speaker, const absl::Status& error);
  absl::Status SendText(absl::Span<const int> peers, const std::string& text);
  absl::StatusOr<std::string> ReceiveText(int peer);

  Transport& transport_;
  Channel& channel_;
  const absl::Span<const int> members_;
  const int rank_;
  const int64_t payload_limit_;
  const int64_t box_bytes_;
  // Room for the votes in the lane: one each way for each peer of a round.
  const int boxes_;
  const std::unique_ptr<std::byte[]> storage_;
  std::optional<int> partner_;
  int count_ = 0;
  int self_ = 0;
  // By distance in the round, less one.
  std::array<Outgoing, kRadix - 1> outgoing_{};
  std::array<Incoming, kRadix - 1> incoming_{};
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_CALL_AGREEMENT_H_
