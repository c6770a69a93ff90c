#include "shardkit/collectives/engine/engine.h"

#include <algorithm>
#include <cstring>

#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/engine/accumulator.h"

namespace shardkit::internal {
namespace {

void SortUnique(std::vector<int>& values) {
  std::sort(values.begin(), values.end());
  values.erase(std::unique(values.begin(), values.end()), values.end());
}

}  // namespace

Pipeline::Pipeline(Channel& channel, const Exchange& exchange, int rank,
                   int size, Limits limits)
    : channel_(channel),
      exchange_(exchange),
      payload_bytes_(limits.payload_bytes),
      context_{rank, size,
               channel.ring() != nullptr ? channel.ring()->chunk_bytes()
                                         : limits.chunk_bytes,
               limits.window} {}

bool Pipeline::IsPosted(const Stage& stage, const Stream& stream,
                        int peer) const {
  const Ring* ring = channel_.ring();
  return peer != context_.rank && stream.size() > RiddenBytes(stage) &&
         (ring == nullptr || !ring->Reaches(peer));
}

absl::Status Pipeline::Prepare() {
  SHARDKIT_RETURN_IF_ERROR(AllocateScratch());
  if (std::none_of(exchange_.begin(), exchange_.end(),
                   [](const Stage& stage) { return stage.uses_device(); })) {
    return absl::OkStatus();
  }
  staging_ =
      std::make_unique<DeviceStaging>(context_.chunk_bytes, context_.window);
  context_.staging = staging_.get();
  return staging_->Prepare(
      exchange_, payload_bytes_,
      [&](const Stage& stage, const Stream& stream, int peer) {
        return IsPosted(stage, stream, peer);
      },
      [&] { return channel_.NoteProgress(); });
}

absl::Status Pipeline::AllocateScratch() {
  int64_t largest = 0;
  int send_slots = 0;
  int receive_slots = 0;
  int accumulator_slots = 0;
  const auto reserve = [&](const Stream& stream, int& slots, int count) {
    largest = std::max(largest, stream.size());
    slots = count;
  };
  for (const Stage& stage : exchange_) {
    for (const auto& [peer, outgoing] : stage.outgoing()) {
      if (!IsPosted(stage, outgoing.stream, peer)) continue;
      receivers_.push_back(peer);
      if (outgoing.stream.NeedsPacking()) {
        reserve(outgoing.stream, send_slots, context_.window);
      }
    }
    for (const auto& [leader, incoming] : stage.incoming()) {
      if (stage.reduction()) {
        reserve(incoming.stream, accumulator_slots, Accumulator::kSlots);
      }
      for (const int peer : incoming.team) {
        if (!IsPosted(stage, incoming.stream, peer)) continue;
        senders_.push_back(peer);
        if (stage.reduction() || incoming.stream.NeedsPacking()) {
          reserve(incoming.stream, receive_slots, context_.window);
        }
      }
    }
  }
  SortUnique(receivers_);
  SortUnique(senders_);
  if (largest == 0) return absl::OkStatus();
  const int64_t bytes =
      std::min(context_.chunk_bytes, (largest + 63) / 64 * 64);
  SHARDKIT_ASSIGN_OR_RETURN(
      scratch_,
      Tensor::Empty(DType::kU8,
                    {send_slots + receive_slots + accumulator_slots, bytes}));
  context_.slot_bytes = bytes;
  context_.send_slots = scratch_.data();
  context_.receive_slots = context_.send_slots + send_slots * bytes;
  context_.accumulator_slots = context_.receive_slots + receive_slots * bytes;
  return absl::OkStatus();
}

int64_t Pipeline::PackPayload(int peer, std::byte* out) const {
  if (exchange_.empty()) return 0;
  const Stage& stage = exchange_.front();
  const auto found = stage.outgoing().find(peer);
  if (found == stage.outgoing().end()) return 0;
  const Stream& stream = found->second.stream;
  if (stream.size() > payload_bytes_) return 0;
  if (stream.on_device()) {
    std::memcpy(out, staging_->PayloadFor(peer), stream.size());
  } else {
    stream.Pack(stream.All(), out);
  }
  return stream.size();
}

absl::Status Pipeline::Run(PayloadFrom payload_from) {
  std::vector<Channel::Ticket> receipts;
  receipts.reserve(receivers_.size() + senders_.size());
  for (const int peer : receivers_) {
    receipts.push_back(channel_.PostReceive(Lane::kReceipt, peer, nullptr, 0));
  }
  for (const Stage& stage : exchange_) {
    if (stage.empty()) continue;
    SHARDKIT_RETURN_IF_ERROR(
        RunStage(channel_, context_, stage, RiddenBytes(stage), payload_from));
  }
  for (const int peer : senders_) {
    receipts.push_back(channel_.PostSend(Lane::kReceipt, peer, nullptr, 0));
  }
  for (const Channel::Ticket receipt : receipts) {
    SHARDKIT_RETURN_IF_ERROR(channel_.Wait(receipt));
  }
  return absl::OkStatus();
}

}  // namespace shardkit::internal
