#include "shardkit/collectives/call/agreement.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "shardkit/base/status_macros.h"

namespace shardkit::internal {
namespace {

// A vote is a header, then a payload, then a note.
constexpr int64_t kHeaderBytes = 64;
constexpr int64_t kMaxPayload = 16 << 10;
constexpr int64_t kMaxNoteBytes = 576;
static_assert(kHeaderBytes + kMaxPayload + kMaxNoteBytes <= kMaxVoteBytes);
static_assert(sizeof(Note::words) <= kMaxNoteBytes);

constexpr int32_t kNobody = std::numeric_limits<int32_t>::max();

}  // namespace

// The header of a vote: what its sender knows of the participants so far.
struct Agreement::Tally {
  Digest lowest = {~uint64_t{0}, ~uint64_t{0}};
  Digest highest = {0, 0};
  // Exclusive ors of Vote::pairs; see RunRound.
  uint64_t pairs_of_block = 0;
  uint64_t pairs_of_remainder = 0;
  // The first participant with each of those digests, and with an error.
  int32_t with_lowest = kNobody;
  int32_t with_highest = kNobody;
  int32_t with_error = kNobody;
  uint16_t note_offset = 0;  // From the end of the header.
  uint8_t note_words = 0;
  uint8_t flags = 0;

  static constexpr uint8_t kMayFailLater = 1;
  static constexpr uint8_t kTwoParticipants = 2;

  // News of a participant may arrive twice, which makes no difference here.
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
    flags |= other.flags;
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
      box_bytes_(kHeaderBytes + payload_limit_ + kMaxNoteBytes),
      boxes_(std::min(static_cast<int>(members.size()), kRadix) - 1),
      storage_(new std::byte[box_bytes_ * 2 * boxes_]) {
  static_assert(sizeof(Tally) == kHeaderBytes);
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
  return storage_.get() + index * box_bytes_;
}

std::byte* Agreement::Inbox(int index) const { return Outbox(boxes_ + index); }

void Agreement::Open(std::optional<int> partner) {
  partner_ = partner;
  outbox_bytes_ = {};
}

std::byte* Agreement::AddPayload(int peer, int64_t bytes) {
  const int distance = partner_ ? 1 : (peer - rank_ + Count()) % Count();
  outbox_bytes_[distance - 1] = bytes;
  return Outbox(distance - 1) + kHeaderBytes;
}

const std::byte* Agreement::PayloadFrom(int peer) const {
  const int distance = partner_ ? 1 : (rank_ - peer + Count()) % Count();
  return Inbox(distance - 1) + kHeaderBytes;
}

void Agreement::ReadNote(Note& note) const {
  note.size = 0;
  if (!partner_) return;
  Tally theirs;
  std::memcpy(&theirs, Inbox(0), sizeof(theirs));
  note.size = theirs.note_words;
  std::memcpy(note.words.data(), Inbox(0) + kHeaderBytes + theirs.note_offset,
              note.size * sizeof(int64_t));
}

absl::StatusOr<Agreement::Verdict> Agreement::Reach(const Vote& vote,
                                                    Describe describe) {
  Tally tally;
  if (Count() == 2) tally.flags |= Tally::kTwoParticipants;
  if (!vote.problem.ok()) {
    tally.with_error = Self();
  } else {
    tally.lowest = tally.highest = vote.digest;
    tally.with_lowest = tally.with_highest = Self();
    tally.pairs_of_block = vote.pairs;
    if (vote.may_fail_later) tally.flags |= Tally::kMayFailLater;
    if (partner_ && vote.note != nullptr) {
      const int64_t bytes = vote.note->size * int64_t{sizeof(int64_t)};
      tally.note_offset = outbox_bytes_[0];
      tally.note_words = vote.note->size;
      std::memcpy(Outbox(0) + kHeaderBytes + tally.note_offset,
                  vote.note->words.data(), bytes);
      outbox_bytes_[0] += bytes;
    }
  }
  for (int distance = 1; distance < Count(); distance *= kRadix) {
    SHARDKIT_RETURN_IF_ERROR(RunRound(distance, tally));
  }
  if (tally.with_error != kNobody) {
    return ShareError(tally.with_error, vote.problem);
  }
  if (tally.lowest != tally.highest) {
    return ExplainMismatch(tally.with_lowest, tally.with_highest, describe);
  }
  return Verdict{tally.pairs_of_remainder == 0,
                 (tally.flags & Tally::kMayFailLater) != 0};
}

// Each participant tells the next 7 at multiples of `distance` what it knows.
// Before the round it has heard of the `distance` participants up to itself,
// and afterwards of 8 times as many.
//
// An exclusive or must count everyone exactly once, so two are kept: that of
// this block of participants, and that of only the last Count() % distance.
// Some whole blocks and one remainder make the next round's remainder, and in
// the last round they make the whole group.
absl::Status Agreement::RunRound(int distance, Tally& tally) {
  const int count = Count();
  const int fan = std::min(kRadix - 1, (count - 1) / distance);
  const bool last = distance * kRadix >= count;
  const int whole_blocks = last ? count / distance : count / distance % kRadix;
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
    receives[i] =
        channel_.PostReceive(Lane::kVote, behind(i), Inbox(i), box_bytes_);
  }
  for (int i = 0; i < fan; ++i) {
    std::memcpy(Outbox(i), &tally, sizeof(tally));
    sends[i] = channel_.PostSend(Lane::kVote, ahead(i), Outbox(i),
                                 kHeaderBytes + outbox_bytes_[i]);
  }
  if (whole_blocks > 0) tally.pairs_of_remainder = tally.pairs_of_block;
  for (int i = 0; i < fan; ++i) {
    SHARDKIT_RETURN_IF_ERROR(channel_.Wait(receives[i]));
    Tally other;
    std::memcpy(&other, Inbox(i), sizeof(other));
    if (((other.flags ^ tally.flags) & Tally::kTwoParticipants) != 0) {
      return EndGroupOverMixedCalls(behind(i));
    }
    tally.Merge(other);
    tally.pairs_of_block ^= other.pairs_of_block;
    if (i + 1 < whole_blocks) tally.pairs_of_remainder ^= other.pairs_of_block;
    if (i + 1 == whole_blocks) {
      tally.pairs_of_remainder ^= other.pairs_of_remainder;
    }
  }
  for (int i = 0; i < fan; ++i) {
    SHARDKIT_RETURN_IF_ERROR(channel_.Wait(sends[i]));
  }
  return absl::OkStatus();
}

// One of this rank and `peer` is in a call between two, and the other is in a
// collective. The rest of the group will never hear from the first.
absl::Status Agreement::EndGroupOverMixedCalls(int peer) {
  return transport_.Fail(absl::AbortedError(absl::StrCat(
      "ranks disagree on the operation: rank ",
      members_[partner_ ? rank_ : peer], " is in Send or Receive, but rank ",
      members_[partner_ ? peer : rank_], " is in a collective call")));
}

}  // namespace shardkit::internal
