#include "shardkit/collectives/call/recent_calls.h"

#include <algorithm>
#include <new>
#include <utility>

#include "shardkit/base/catch_exceptions.h"

namespace shardkit::internal {
namespace {

// An entry is a range or a local copy, and takes about 256 bytes.
constexpr size_t kMostEntries = 32 << 10;
constexpr size_t kArgumentWordsPerEntry = 32;

}  // namespace

RecentCalls::Slot& RecentCalls::Choose(const Operation& operation) {
  arguments_.Clear();
  if (!operation.ListArguments(arguments_)) return unlisted_;
  arguments_.Add(reinterpret_cast<intptr_t>(operation.name().data()));
  Slot* oldest = slots_.data();
  for (Slot& slot : slots_) {
    if (slot.repeatable && slot.arguments == arguments_) return slot;
    if (slot.last_use < oldest->last_use) oldest = &slot;
  }
  oldest->repeatable = false;
  oldest->arguments = arguments_;
  return *oldest;
}

Call& RecentCalls::Prepare(Operation& operation) {
  bool out_of_memory = false;
  try {
    current_ = &Choose(operation);
  } catch (const std::bad_alloc&) {
    current_ = &unlisted_;
    out_of_memory = true;
  }
  Slot& slot = *current_;
  slot.last_use = ++uses_;
  if (!slot.call) slot.call.emplace(context_, /*repeated=*/false);
  if (out_of_memory) {
    slot.call->Refuse(operation, OutOfMemory());
  } else if (slot.repeatable) {
    slot.call->Reuse(operation);
  } else {
    slot.call->Prepare(operation);
  }
  return *slot.call;
}

void RecentCalls::Finish() {
  if (current_ == nullptr) return;
  Slot& slot = *std::exchange(current_, nullptr);
  const size_t entries =
      slot.call->totals().entries + arguments_.size() / kArgumentWordsPerEntry;
  // A call that failed may have stopped before it counted its entries.
  if (slot.call->failed() || entries > kMostEntries) {
    arguments_ = {};
    return Empty(slot);
  }
  slot.repeatable = slot.call->Trim() && &slot != &unlisted_;
  if (entries <= slot.entries) return;
  entries_ += entries - std::exchange(slot.entries, entries);
  for (Slot& other : slots_) {
    if (entries_ > kMostEntries && &other != &slot) Empty(other);
  }
  if (entries_ > kMostEntries) Empty(unlisted_);
}

void RecentCalls::Empty(Slot& slot) {
  entries_ -= std::exchange(slot.entries, 0);
  slot.arguments = {};
  slot.call.reset();
  slot.repeatable = false;
  slot.last_use = 0;
}

}  // namespace shardkit::internal
