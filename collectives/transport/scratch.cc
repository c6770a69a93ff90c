#include "shardkit/collectives/transport/scratch.h"

#include <algorithm>

#include "absl/numeric/bits.h"
#include "shardkit/base/status_macros.h"

namespace shardkit::internal {

absl::StatusOr<ScratchPool::Share> ScratchPool::Get(int64_t bytes) {
  const std::lock_guard lock(mutex_);
  Block block = latest_.lock();
  if (block == nullptr || latest_bytes_ < bytes) {
    SHARDKIT_ASSIGN_OR_RETURN(block, Allocate(bytes));
    latest_ = block;
    latest_bytes_ = bytes;
  }
  return Share{block, latest_bytes_};
}

void Scratch::Clear(int64_t chunk_bytes) {
  chunk_bytes_ = chunk_bytes;
  for (const auto& slots : queues_) *slots = {};
}

ScratchSlots& Scratch::Require(int queue, int count, int64_t slot_bytes) {
  while (queues_.size() <= static_cast<size_t>(queue)) {
    queues_.push_back(std::make_unique<ScratchSlots>());
  }
  ScratchSlots& slots = *queues_[queue];
  if (count == 0) return slots;
  // Few distinct sizes, so that calls of many sizes share few blocks.
  const auto rounded = static_cast<int64_t>(
      absl::bit_ceil<uint64_t>(std::max(slot_bytes, kBlockAlignment)));
  slots.count_ = std::max(slots.count_, count);
  slots.slot_bytes_ =
      std::max(slots.slot_bytes_, std::min(rounded, chunk_bytes_));
  return slots;
}

absl::Status Scratch::Allocate() {
  int64_t bytes = 0;
  for (const auto& slots : queues_) bytes += slots->count_ * slots->slot_bytes_;
  if (bytes > share_.bytes) {
    share_ = {};
    SHARDKIT_ASSIGN_OR_RETURN(share_, pool_.Get(bytes));
  }
  std::byte* next = share_.block.get();
  for (const auto& slots : queues_) {
    slots->first_ = next;
    next += slots->count_ * slots->slot_bytes_;
  }
  return absl::OkStatus();
}

bool Scratch::Trim(int64_t bytes_to_keep) {
  if (share_.bytes <= bytes_to_keep) return false;
  share_ = {};
  return true;
}

}  // namespace shardkit::internal
