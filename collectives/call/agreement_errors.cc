// How an agreement that has failed tells every participant why.

#include <algorithm>
#include <string>
#include <vector>

#include "shardkit/base/annotate.h"
#include "shardkit/base/status_codec.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/call/agreement.h"

namespace shardkit::internal {

absl::Status Agreement::ShareError(int failed, const absl::Status& own) {
  const absl::Status first =
      TellEveryone(failed, Annotate(own, "rank ", members_[rank_], " failed"));
  return own.ok() ? first : own;
}

// One of two participants that are known to differ sends its signature to the
// other as text. That one finds the difference and tells everyone.
absl::Status Agreement::ExplainMismatch(int one, int another,
                                        Describe describe) {
  const auto [judge, witness] = std::minmax(one, another);
  absl::Status difference;
  if (Self() == judge || Self() == witness) {
    Signature signature(Signature::Mode::kText);
    describe(signature);
    if (Self() == witness) {
      SHARDKIT_RETURN_IF_ERROR(SendText({PeerAt(judge)}, signature.text()));
    } else {
      SHARDKIT_ASSIGN_OR_RETURN(const std::string theirs,
                                ReceiveText(PeerAt(witness)));
      difference = Invalid(FirstDifference(members_[rank_], signature.text(),
                                           members_[PeerAt(witness)], theirs));
    }
  }
  return TellEveryone(judge, difference);
}

// Returns the speaker's `error` on every participant.
absl::Status Agreement::TellEveryone(int speaker, const absl::Status& error) {
  if (Self() != speaker) {
    SHARDKIT_ASSIGN_OR_RETURN(const std::string text,
                              ReceiveText(PeerAt(speaker)));
    return DecodeStatus(text);
  }
  std::vector<int> peers;
  for (int i = 0; i < Count(); ++i) {
    if (i != speaker) peers.push_back(PeerAt(i));
  }
  SHARDKIT_RETURN_IF_ERROR(SendText(peers, EncodeStatus(error)));
  return error;
}

absl::Status Agreement::SendText(absl::Span<const int> peers,
                                 const std::string& text) {
  const auto size = static_cast<int64_t>(text.size());
  std::vector<Channel::Ticket> tickets;
  tickets.reserve(2 * peers.size());
  for (const int peer : peers) {
    tickets.push_back(channel_.PostSend(
        Lane::kData, peer, reinterpret_cast<const std::byte*>(&size),
        sizeof(size)));
    tickets.push_back(channel_.PostSend(
        Lane::kData, peer, reinterpret_cast<const std::byte*>(text.data()),
        size));
  }
  for (const Channel::Ticket ticket : tickets) {
    SHARDKIT_RETURN_IF_ERROR(channel_.Wait(ticket));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> Agreement::ReceiveText(int peer) {
  int64_t size = 0;
  SHARDKIT_RETURN_IF_ERROR(channel_.Wait(channel_.PostReceive(
      Lane::kData, peer, reinterpret_cast<std::byte*>(&size), sizeof(size))));
  std::string text(size, '\0');
  SHARDKIT_RETURN_IF_ERROR(channel_.Wait(channel_.PostReceive(
      Lane::kData, peer, reinterpret_cast<std::byte*>(text.data()), size)));
  return text;
}

}  // namespace shardkit::internal
