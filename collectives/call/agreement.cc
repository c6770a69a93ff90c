#include "shardkit/collectives/call/agreement.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "shardkit/base/status_macros.h"

namespace shardkit::internal {
namespace {

// A vote is a header, then a payload, then a note. A payload shares the
// header's cache line if it fits there, and otherwise starts on the next.
constexpr int64_t kHeaderBytes = 32;
constexpr int64_t kLineBytes = 64;
constexpr int64_t kWordBytes = sizeof(int64_t);
static_assert(kLineBytes + sizeof(Note::words) <= kVoteOverheadBytes);

int64_t PayloadOffset(int64_t bytes) {
  return kHeaderBytes + bytes <= kLineBytes ? kHeaderBytes : kLineBytes;
}

// The flags of a vote.
constexpr uint8_t kFailed = 1;
constexpr uint8_t kMayFailLater = 2;
constexpr uint8_t kTwoParticipants = 4;
constexpr uint8_t kRefusesSingleCopy = 8;
constexpr uint8_t kProposesDeviceRing = 16;

constexpr int32_t kNobody = std::numeric_limits<int32_t>::max();

}  // namespace

// What a vote says of its sender alone. It follows VoteCells::kReservedBytes.
struct __attribute__((packed)) Agreement::Header {
  uint16_t note_offset;  // In words, from the start of the vote.
  uint8_t note_words;
  uint8_t flags;
  uint64_t digest_low;
  uint64_t digest_high;
  uint64_t pairs;

  static Header Of(const std::byte* vote) {
    Header header;
    std::memcpy(&header, vote + VoteCells::kReservedBytes, sizeof(header));
    return header;
  }
};

// What one participant knows of the others so far. After the first round, this
// is the payload of its votes.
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
  uint32_t flags = 0;

  static Tally Of(const Header& header, int participant) {
    Tally tally;
    tally.flags = header.flags;
    if ((header.flags & kFailed) != 0) {
      tally.with_error = participant;
    } else {
      tally.lowest = tally.highest = {header.digest_low, header.digest_high};
      tally.with_lowest = tally.with_highest = participant;
      tally.pairs_of_block = header.pairs;
    }
    return tally;
  }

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
                     absl::Span<const int> members, int rank)
    : transport_(transport),
      channel_(channel),
      members_(members),
      rank_(rank),
      payload_limit_(channel.vote_payload_bytes()),
      box_bytes_(payload_limit_ + kVoteOverheadBytes),
      boxes_(std::min(static_cast<int>(members.size()), kRadix) - 1),
      storage_(new std::byte[box_bytes_ * 2 * boxes_]) {
  static_assert(VoteCells::kReservedBytes + sizeof(Header) == kHeaderBytes);
  static_assert(kHeaderBytes + sizeof(Tally) <= kVoteOverheadBytes);
}

int64_t Agreement::PayloadLimit(std::optional<int> partner) const {
  return partner || members_.size() <= kRadix ? payload_limit_ : 0;
}

int Agreement::PeerAt(int participant) const {
  if (!partner_) return participant;
  return participant == Self() ? rank_ : *partner_;
}

int Agreement::Wrap(int participant) const {
  if (participant < 0) return participant + count_;
  return participant < count_ ? participant : participant - count_;
}

void Agreement::Open(std::optional<int> partner) {
  partner_ = partner;
  count_ = partner ? 2 : static_cast<int>(members_.size());
  self_ = partner ? static_cast<int>(rank_ > *partner) : rank_;
  for (Outgoing& outgoing : outgoing_) outgoing.data = nullptr;
}

Agreement::Outgoing& Agreement::OutgoingTo(int peer, int index) {
  Outgoing& outgoing = outgoing_[index];
  if (outgoing.data != nullptr) return outgoing;
  outgoing.bytes = kHeaderBytes;
  outgoing.cells = channel_.VoteCellsFor(peer);
  if (outgoing.cells != nullptr) {
    outgoing.data = outgoing.cells->Next();
  } else {
    outgoing.data = storage_.get() + index * box_bytes_;
    std::memset(outgoing.data, 0, kLineBytes);
  }
  return outgoing;
}

std::byte* Agreement::AddPayload(int peer, int64_t bytes) {
  Outgoing& outgoing = OutgoingTo(peer, partner_ ? 0 : Wrap(peer - rank_) - 1);
  outgoing.bytes = PayloadOffset(bytes) + bytes;
  return outgoing.data + PayloadOffset(bytes);
}

const std::byte* Agreement::PayloadFrom(int peer, int64_t bytes) const {
  return incoming_[partner_ ? 0 : Wrap(rank_ - peer) - 1].data +
         PayloadOffset(bytes);
}

void Agreement::AddNote(const Note& note, Header& header) {
  Outgoing& outgoing = OutgoingTo(PeerAt(1 - Self()), 0);
  header.note_offset = (outgoing.bytes + kWordBytes - 1) / kWordBytes;
  header.note_words = note.size;
  std::memcpy(outgoing.data + header.note_offset * kWordBytes,
              note.words.data(), note.size * kWordBytes);
  outgoing.bytes = (header.note_offset + note.size) * kWordBytes;
}

void Agreement::ReadNote(Note& note) const {
  note.size = 0;
  if (!partner_) return;
  const std::byte* const vote = incoming_[0].data;
  const Header header = Header::Of(vote);
  note.size = header.note_words;
  std::memcpy(note.words.data(), vote + header.note_offset * kWordBytes,
              note.size * kWordBytes);
}

absl::StatusOr<Agreement::Verdict> Agreement::Reach(const Vote& vote,
                                                    Describe describe) {
  Header header{0, 0, 0, vote.digest[0], vote.digest[1], vote.pairs};
  header.flags = (vote.problem.ok() ? 0 : kFailed) |
                 (vote.may_fail_later ? kMayFailLater : 0) |
                 (Count() == 2 ? kTwoParticipants : 0) |
                 (vote.accepts_single_copy ? 0 : kRefusesSingleCopy) |
                 (vote.proposes_device_ring ? kProposesDeviceRing : 0);
  if (partner_ && vote.problem.ok() && vote.note != nullptr &&
      vote.note->size > 0) {
    AddNote(*vote.note, header);
  }
  Tally tally = Tally::Of(header, Self());
  for (int distance = 1; distance < Count(); distance *= kRadix) {
    SHARDKIT_RETURN_IF_ERROR(RunRound(distance, header, tally));
  }
  if (tally.with_error != kNobody) {
    return ShareError(tally.with_error, vote.problem);
  }
  if (tally.lowest != tally.highest) {
    return ExplainMismatch(tally.with_lowest, tally.with_highest, describe);
  }
  return Verdict{tally.pairs_of_remainder == 0,
                 (tally.flags & kMayFailLater) != 0,
                 (tally.flags & kRefusesSingleCopy) == 0,
                 (tally.flags & kProposesDeviceRing) != 0};
}

void Agreement::SendVotes(int distance, int fan, const Header& header,
                          const Tally& tally) {
  for (int i = 0; i < fan; ++i) {
    const int peer = PeerAt(Wrap(Self() - (i + 1) * distance));
    Incoming& incoming = incoming_[i];
    incoming.cells = channel_.VoteCellsFor(peer);
    if (incoming.cells != nullptr) continue;
    // Always of the full size, since the peer may be in another kind of call.
    std::byte* const box = storage_.get() + (boxes_ + i) * box_bytes_;
    incoming.data = box;
    incoming.ticket = channel_.PostReceive(Lane::kVote, peer, box, box_bytes_);
  }
  for (int i = 0; i < fan; ++i) {
    const int peer = PeerAt(Wrap(Self() + (i + 1) * distance));
    Outgoing& outgoing = OutgoingTo(peer, i);
    std::byte* const vote = std::exchange(outgoing.data, nullptr);
    std::memcpy(vote + VoteCells::kReservedBytes, &header, sizeof(header));
    if (distance > 1) {
      std::memcpy(vote + kHeaderBytes, &tally, sizeof(tally));
      outgoing.bytes += sizeof(tally);
    }
    if (outgoing.cells != nullptr) {
      outgoing.cells->Send();
    } else {
      outgoing.ticket =
          channel_.PostSend(Lane::kVote, peer, vote, outgoing.bytes);
    }
  }
}

// Each participant tells the next 7 at multiples of `distance` what it knows.
// Before the round it has heard of the `distance` participants up to itself,
// and afterwards of 8 times as many.
//
// An exclusive or must count everyone exactly once, so two are kept: that of
// this block of participants, and that of only the last Count() % distance.
// Some whole blocks and one remainder make the next round's remainder, and in
// the last round they make the whole group.
absl::Status Agreement::RunRound(int distance, const Header& header,
                                 Tally& tally) {
  const int count = Count();
  const int fan = std::min(kRadix - 1, (count - 1) / distance);
  SendVotes(distance, fan, header, tally);
  const bool last = distance * kRadix >= count;
  const int whole_blocks = last ? count / distance : count / distance % kRadix;
  if (whole_blocks > 0) tally.pairs_of_remainder = tally.pairs_of_block;
  for (int i = 0; i < fan; ++i) {
    Incoming& incoming = incoming_[i];
    SHARDKIT_RETURN_IF_ERROR(incoming.cells != nullptr
                                 ? incoming.cells->Receive(incoming.data)
                                 : channel_.Wait(incoming.ticket));
    __builtin_prefetch(incoming.data + kLineBytes);
    const int sender = Wrap(Self() - (i + 1) * distance);
    const Header theirs = Header::Of(incoming.data);
    if (((theirs.flags ^ header.flags) & kTwoParticipants) != 0) {
      return EndGroupOverMixedCalls(PeerAt(sender));
    }
    Tally other = Tally::Of(theirs, sender);
    if (distance > 1) {
      std::memcpy(&other, incoming.data + kHeaderBytes, sizeof(other));
    }
    tally.Merge(other);
    tally.pairs_of_block ^= other.pairs_of_block;
    if (i + 1 < whole_blocks) tally.pairs_of_remainder ^= other.pairs_of_block;
    if (i + 1 == whole_blocks) {
      tally.pairs_of_remainder ^= other.pairs_of_remainder;
    }
  }
  for (int i = 0; i < fan; ++i) {
    if (outgoing_[i].cells != nullptr) continue;
    SHARDKIT_RETURN_IF_ERROR(channel_.Wait(outgoing_[i].ticket));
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
