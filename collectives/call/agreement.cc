#include "shardkit/collectives/call/agreement.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <tuple>

#include "shardkit/base/annotate.h"
#include "shardkit/base/status_codec.h"
#include "shardkit/base/status_macros.h"

namespace shardkit::internal {
namespace {

constexpr int kRadix = 8;
constexpr int64_t kHeaderBytes = 64;
constexpr int64_t kMaxPayload = kMaxVoteBytes - kHeaderBytes;
constexpr int32_t kNobody = std::numeric_limits<int32_t>::max();

}  // namespace

// What is known of some participants. Merging is idempotent, so it does not
// matter that news of one may arrive by two routes.
struct Agreement::Tally {
  Digest lowest = {~uint64_t{0}, ~uint64_t{0}};
  Digest highest = {0, 0};
  // The first participant with each of those digests, and with an error.
  int32_t with_lowest = kNobody;
  int32_t with_highest = kNobody;
  int32_t with_error = kNobody;
  int32_t participants = 0;
  int64_t may_fail_later = 0;

  void Merge(const Tally& other) {
    if (std::tie(other.lowest, other.with_lowest) <
        std::tie(lowest, with_lowest)) {
      lowest = other.lowest;
      with_lowest = other.with_lowest;
    }
    if (std::tie(highest, other.with_highest) <
        std::tie(other.highest, with_highest)) {
      highest = other.highest;
      with_highest = other.with_highest;
    }
    with_error = std::min(with_error, other.with_error);
    may_fail_later |= other.may_fail_later;
  }
};

Agreement::Agreement(Transport& transport, Channel& channel,
                     absl::Span<const int> members, int rank,
                     int64_t chunk_bytes)
    : transport_(transport),
      channel_(channel),
      members_(members),
      rank_(rank),
      payload_limit_(std::min(kMaxPayload, chunk_bytes)),
      boxes_(std::min(static_cast<int>(members.size()), kRadix) - 1),
      storage_(new std::byte[(kHeaderBytes + payload_limit_) * 2 * boxes_]) {
  static_assert(sizeof(Tally) <= kHeaderBytes);
}

int64_t Agreement::PayloadLimit(std::optional<int> partner) const {
  return partner || members_.size() <= kRadix ? payload_limit_ : 0;
}

int Agreement::Count() const {
  return partner_ ? 2 : static_cast<int>(members_.size());
}

int Agreement::Self() const {
  return partner_ ? static_cast<int>(rank_ > *partner_) : rank_;
}

int Agreement::PeerAt(int participant) const {
  if (!partner_) return participant;
  return participant == Self() ? rank_ : *partner_;
}

std::byte* Agreement::Outbox(int index) const {
  return storage_.get() + index * (kHeaderBytes + payload_limit_);
}

std::byte* Agreement::Inbox(int index) const { return Outbox(boxes_ + index); }

const std::byte* Agreement::PayloadFrom(int peer) const {
  const int distance = partner_ ? 1 : (rank_ - peer + Count()) % Count();
  return Inbox(distance - 1) + kHeaderBytes;
}

absl::Status Agreement::Reach(std::optional<int> partner,
                              const absl::Status& own, Describe describe,
                              PackPayload pack, bool may_fail_later) {
  partner_ = partner;
  Tally tally;
  tally.participants = Count();
  tally.may_fail_later = may_fail_later ? 1 : 0;
  if (own.ok()) {
    Signature signature;
    describe(signature);
    tally.lowest = tally.highest = signature.digest();
    tally.with_lowest = tally.with_highest = Self();
  } else {
    tally.with_error = Self();
  }
  SHARDKIT_RETURN_IF_ERROR(Disseminate(tally, pack));
  if (tally.with_error != kNobody) {
    const absl::Status first = Announce(
        tally.with_error, Annotate(own, "rank ", members_[rank_], " failed"));
    return own.ok() ? first : own;
  }
  if (tally.lowest != tally.highest) return ExplainMismatch(tally, describe);
  needs_confirming_ = tally.may_fail_later != 0;
  return absl::OkStatus();
}

absl::Status Agreement::Confirm(const absl::Status& outcome) {
  if (!needs_confirming_) return absl::OkStatus();
  return Reach(
      partner_, outcome, [](Signature&) {},
      [](int, std::byte*) { return int64_t{0}; }, /*may_fail_later=*/false);
}

// In each round a participant tells the next 7 at the round's distance what it
// knows, so it has then heard of 8 times as many.
absl::Status Agreement::Disseminate(Tally& tally, PackPayload pack) {
  const int count = Count();
  const bool ride = tally.with_error == kNobody && PayloadLimit(partner_) > 0;
  for (int distance = 1; distance < count; distance *= kRadix) {
    const int fan = std::min(kRadix - 1, (count - 1) / distance);
    const auto ahead = [&](int i) {
      return PeerAt((Self() + (i + 1) * distance) % count);
    };
    const auto behind = [&](int i) {
      return PeerAt((Self() - (i + 1) * distance + count) % count);
    };
    std::array<Channel::Ticket, kRadix> receives{};
    std::array<Channel::Ticket, kRadix> sends{};
    // Always of the full size, since the peer may be in another kind of call.
    for (int i = 0; i < fan; ++i) {
      receives[i] = channel_.PostReceive(Lane::kVote, behind(i), Inbox(i),
                                         kHeaderBytes + payload_limit_);
    }
    for (int i = 0; i < fan; ++i) {
      std::memset(Outbox(i), 0, kHeaderBytes);
      std::memcpy(Outbox(i), &tally, sizeof(tally));
      const int64_t payload =
          ride ? pack(ahead(i), Outbox(i) + kHeaderBytes) : 0;
      sends[i] = channel_.PostSend(Lane::kVote, ahead(i), Outbox(i),
                                   kHeaderBytes + payload);
    }
    for (int i = 0; i < fan; ++i) {
      SHARDKIT_RETURN_IF_ERROR(channel_.Wait(receives[i]));
      Tally other;
      std::memcpy(&other, Inbox(i), sizeof(other));
      if (other.participants != count) {
        // The rest of the group will never hear from one of the two.
        return transport_.Fail(Invalid("ranks disagree on the operation: rank ",
                                       members_[partner_ ? rank_ : behind(i)],
                                       " is in Send or Receive, but rank ",
                                       members_[partner_ ? behind(i) : rank_],
                                       " is in a collective call"));
      }
      tally.Merge(other);
    }
    for (int i = 0; i < fan; ++i) {
      SHARDKIT_RETURN_IF_ERROR(channel_.Wait(sends[i]));
    }
  }
  return absl::OkStatus();
}

// Two participants that are known to differ compare notes for everyone.
absl::Status Agreement::ExplainMismatch(const Tally& tally, Describe describe) {
  const auto [judge, witness] =
      std::minmax(tally.with_lowest, tally.with_highest);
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
  return Announce(judge, difference);
}

// Returns the speaker's `error` on every participant.
absl::Status Agreement::Announce(int speaker, const absl::Status& error) {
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
