#ifndef SHARDKIT_COLLECTIVES_CALL_AGREEMENT_H_
#define SHARDKIT_COLLECTIVES_CALL_AGREEMENT_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "shardkit/collectives/call/signature.h"
#include "shardkit/collectives/transport/transport.h"

namespace shardkit::internal {

// The step that opens every call: each participant learns whether all have
// valid arguments and the same signature. It takes log8(N) rounds. Where that
// is one round, small payloads ride along and need no further message.
class Agreement {
 public:
  // Writes the payload for a peer and returns its size.
  using PackPayload = absl::FunctionRef<int64_t(int peer, std::byte* out)>;

  // `members` are global ranks, and `rank` is our index among them.
  Agreement(Transport& transport, Channel& channel,
            absl::Span<const int> members, int rank, int64_t chunk_bytes);

  // The most bytes that can ride to each peer, perhaps 0. `partner` is set for
  // a call between just two members.
  int64_t PayloadLimit(std::optional<int> partner) const;

  // Returns OK on all participants or on none. Where `own` is an error, that is
  // the result, and `describe` and `pack` are not called.
  absl::Status Reach(std::optional<int> partner, const absl::Status& own,
                     Describe describe, PackPayload pack, bool may_fail_later);

  // Closes a call. If any participant passed `may_fail_later`, this is a second
  // agreement, on `outcome`. Otherwise it does nothing.
  absl::Status Confirm(const absl::Status& outcome);

  // What `peer` packed for this rank. Valid until the next Reach.
  const std::byte* PayloadFrom(int peer) const;

 private:
  struct Tally;

  int Count() const;
  int Self() const;
  int PeerAt(int participant) const;
  std::byte* Outbox(int index) const;
  std::byte* Inbox(int index) const;

  absl::Status Disseminate(Tally& tally, PackPayload pack);
  absl::Status ExplainMismatch(const Tally& tally, Describe describe);
  absl::Status Announce(int speaker, const absl::Status& error);
  absl::Status SendText(absl::Span<const int> peers, const std::string& text);
  absl::StatusOr<std::string> ReceiveText(int peer);

  Transport& transport_;
  Channel& channel_;
  const absl::Span<const int> members_;
  const int rank_;
  const int64_t payload_limit_;
  const int boxes_;  // Each way.
  const std::unique_ptr<std::byte[]> storage_;
  std::optional<int> partner_;
  bool needs_confirming_ = false;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_CALL_AGREEMENT_H_
