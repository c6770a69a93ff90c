#include "shardkit/collectives/transport/cuda/staging.h"

#include <algorithm>
#include <set>

#include "shardkit/base/status_macros.h"
#include "shardkit/tensor/cuda/stream_pool.h"

namespace shardkit::internal {

DeviceStaging::DeviceStaging(int64_t chunk_bytes, int window)
    : chunk_bytes_(chunk_bytes),
      window_(window),
      posted_sends_(chunk_bytes),
      shared_sends_(chunk_bytes),
      addends_(chunk_bytes),
      ridden_sends_(chunk_bytes) {}

absl::Status DeviceStaging::Prepare(
    const Exchange& exchange, int64_t ridden_bytes, IsPosted is_posted,
    absl::FunctionRef<absl::Status()> keep_waiting) {
  SHARDKIT_RETURN_IF_ERROR(Allocate(exchange, ridden_bytes, is_posted));
  std::set<int> devices;
  for (const Stage& stage : exchange) {
    devices.insert(stage.devices().begin(), stage.devices().end());
  }
  for (const int device : devices) {
    SHARDKIT_RETURN_IF_ERROR(AwaitCallerStream(device, keep_waiting));
  }
  return FetchPayloads(exchange.front(), ridden_bytes);
}

absl::Status DeviceStaging::Allocate(const Exchange& exchange,
                                     int64_t ridden_bytes, IsPosted is_posted) {
  const auto require = [&](PinnedSlots& slots, const Stream& stream) {
    if (stream.on_device())
      slots.Require(std::min(stream.size(), chunk_bytes_));
  };
  for (const Stage& stage : exchange) {
    for (const auto& [peer, outgoing] : stage.outgoing()) {
      const Stream& stream = outgoing.stream;
      if (is_posted(stage, stream, peer)) {
        require(posted_sends_.slots(), stream);
      } else {
        const bool rides =
            &stage == &exchange.front() && stream.size() <= ridden_bytes;
        require((rides ? ridden_sends_ : shared_sends_).slots(), stream);
      }
    }
    for (const auto& [leader, incoming] : stage.incoming()) {
      const bool direct =
          !stage.reduction() && is_posted(stage, incoming.stream, leader);
      require((direct ? posted_receives_ : results_).slots(), incoming.stream);
      require(addends_.slots(), incoming.own);
    }
    for (const auto& [from, to] : stage.device_copies()) {
      SHARDKIT_RETURN_IF_ERROR(copier_.Reserve(from, to));
    }
  }
  // One more than a window, which the device can work on meanwhile.
  for (PinnedSlots* slots :
       {&posted_sends_.slots(), &shared_sends_.slots(), &addends_.slots(),
        &posted_receives_.slots(), &results_.slots()}) {
    SHARDKIT_RETURN_IF_ERROR(slots->Allocate(window_ + 1));
  }
  return ridden_sends_.slots().Allocate(
      static_cast<int>(exchange.front().outgoing().size()));
}

absl::Status DeviceStaging::FetchPayloads(const Stage& stage,
                                          int64_t ridden_bytes) {
  for (const auto& [peer, outgoing] : stage.outgoing()) {
    const Stream& stream = outgoing.stream;
    if (!stream.on_device() || stream.size() > ridden_bytes) continue;
    ridden_sends_.Announce(stream, stream.All());
    payloads_[peer] = nullptr;
  }
  for (auto& [peer, payload] : payloads_) {
    const Stream& stream = stage.outgoing().at(peer).stream;
    payload = ridden_sends_.Take(stream, stream.All());
  }
  return ridden_sends_.status();
}

void DeviceStaging::BeginStage(const Stage& stage, int64_t ridden_bytes) {
  // What rode with the agreement is reduced first, and in one message.
  for (const bool ridden : {true, false}) {
    for (const auto& [leader, incoming] : stage.incoming()) {
      const Stream& own = incoming.own;
      if ((own.size() <= ridden_bytes) != ridden) continue;
      addends_.Announce(own, ridden ? own.All() : own.Next({}, chunk_bytes_));
    }
  }
  addends_.Refill();
  for (const auto& [from, to] : stage.device_copies()) copier_.Add(from, to);
}

void DeviceStaging::EndStage() {
  posted_receives_.WaitForAll();
  results_.WaitForAll();
  copied_.Update(copier_.Finish());
}

absl::Status DeviceStaging::status() const {
  for (const absl::Status& status :
       {posted_sends_.status(), shared_sends_.status(), addends_.status(),
        posted_receives_.status(), results_.status(), copied_}) {
    if (!status.ok()) return absl::InternalError(status.message());
  }
  return absl::OkStatus();
}

}  // namespace shardkit::internal
